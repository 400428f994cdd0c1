"""What a trained network sees in the images that it was not trained on."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

from icd_pipeline.core.geometry import Grid, Size
from icd_pipeline.core.images import decode, encode_jpeg, size_of
from icd_pipeline.detector_training.fit.examples import SURE, Example, Role, as_boxes
from icd_pipeline.detector_training.score.labelled import Label
from icd_pipeline.detector_training.score.predictions import Predictions
from icd_pipeline.detectors import as_detections
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.heatmap.boxes import find_boxes
from icd_pipeline.detectors.heatmap.model_file import Calibration, heat_maps
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed

INJECTED = "injected marks"
PLAIN_IMAGES, MARKED_IMAGES = 400, 150  # at most from each source; in all
FLOOR = 0.01


class Case(NamedTuple):
    logits: Heat
    label: Label
    size: Size


Groups = dict[str, list[Case]]  # of one concept: by source, and the injected marks apart


def held_out_cases(
    session: Any, sources: Sequence[Sequence[Example]], role: Role, recipe: Recipe
) -> dict[str, Groups]:
    """By concept, the network's maps of the examples with that role whose truth is known."""
    cases: dict[str, Groups] = {concept: {} for concept in sources[0][0].boxes}
    for group, example in _held_out(sources, role, recipe):
        maps = heat_maps(session, example.pixels, recipe.fit.size)
        for logits, (concept, groups) in zip(maps, cases.items(), strict=True):
            is_known = example.trust[concept] == SURE
            if group == INJECTED:
                is_known = concept in example.injected
            if is_known:
                injected = example.injected.get(concept, as_boxes([]))
                boxes = example.boxes[concept].tolist() + injected.tolist()
                case = Case(logits, Label(bool(boxes), boxes), size_of(example.pixels))
                groups.setdefault(group, []).append(case)
    return cases


def _held_out(
    sources: Sequence[Sequence[Example]], role: Role, recipe: Recipe
) -> Iterator[tuple[str, Example]]:
    photos = []
    for source, examples in zip(recipe.fit.sources, sources, strict=True):
        held_out = [example for example in examples if example.role == role][:PLAIN_IMAGES]
        yield from ((source.path, example) for example in held_out)
        photos += [example for example in held_out if not example.is_marked()]
    rng = Random(derive_seed(recipe.seed, "fit", role))
    rng.shuffle(photos)
    for concept, injector in recipe.inject.items():
        for photo in islice(cycle(photos), min(MARKED_IMAGES, 8 * len(photos))):
            marked = photo.with_marks({concept: injector}, rng)
            marked.pixels = decode(encode_jpeg(marked.pixels, recipe.jpeg_quality))[0]
            yield INJECTED, marked


def predict(cases: list[Case], concept: str, calibration: Calibration, grid: Grid) -> Predictions:
    """What a detector with this calibration would find in the cases, beside their truth."""
    predictions = Predictions(["fitted"], concept, grid, 0.5)
    for logits, label, size in cases:
        findings = find_boxes(logits, concept, calibration, size, FLOOR)
        predictions.add(as_detections(findings, "fitted", size), label, size)
    return predictions
