"""What a trained network sees in the images that it was not trained on."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

import numpy as np

from icd_pipeline.core.geometry import Grid, Size
from icd_pipeline.core.images import decode, encode_jpeg, size_of
from icd_pipeline.detector_training.fit.examples import OTHER, SURE, Example, Role
from icd_pipeline.detector_training.score.labelled import Label
from icd_pipeline.detector_training.score.predictions import Predictions
from icd_pipeline.detectors import as_detections
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.heatmap.looks import findings_in
from icd_pipeline.detectors.heatmap.model_file import Calibration, heat_maps, input_size
from icd_pipeline.inject import Injector
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed

INJECTED, OTHER_MARKS = "injected marks", "other marks"
PLAIN_IMAGES, MARKED_IMAGES = 400, 150  # at most from each source; in all
FLOOR = 0.01


class Case(NamedTuple):
    logits: Heat
    label: Label
    size: Size


Groups = dict[str, list[Case]]  # of one concept: by source, and the injected marks apart


def held_out_cases(
    session: Any,
    sources: Sequence[Sequence[Example]],
    role: Role,
    recipe: Recipe,
    other_marks: Injector | None,
) -> dict[str, Groups]:
    """By concept, the network's maps of the examples with that role whose truth is known."""
    cases: dict[str, Groups] = {concept: {} for concept in sources[0][0].boxes}
    for group, example in _held_out(sources, role, recipe, other_marks):
        maps = heat_maps(
            session, example.pixels, input_size(size_of(example.pixels), recipe.fit.size)
        )
        for logits, (concept, groups) in zip(maps, cases.items(), strict=True):
            if label := _label(example, concept):
                _blank(logits, example, concept)
                groups.setdefault(group, []).append(Case(logits, label, size_of(example.pixels)))
    return cases


def _blank(logits: Heat, example: Example, concept: str) -> None:
    """What the network sees where nothing is known is no false alarm."""
    scale = np.tile(np.divide(logits.shape[::-1], size_of(example.pixels)), 2)
    for box in example.blind.get(concept, []):
        x0, y0, x1, y1 = (box * scale).round().astype(int)
        logits[y0:y1, x0:x1] = logits.min()


def _label(example: Example, concept: str) -> Label | None:
    """An example with a mark drawn in is a test of that mark's concept alone."""
    if concept in example.injected:
        boxes = example.boxes[concept].tolist() + example.injected[concept].tolist()
        return Label(bool(boxes), boxes)
    if example.injected.keys() - {OTHER}:
        return None
    if concept in example.unboxed:
        return Label(True, None)
    boxes = example.boxes[concept].tolist()
    return Label(bool(boxes), boxes) if example.trust[concept] == SURE else None


def _held_out(
    sources: Sequence[Sequence[Example]], role: Role, recipe: Recipe, other_marks: Injector | None
) -> Iterator[tuple[str, Example]]:
    photos = []
    for source, examples in zip(recipe.fit.sources, sources, strict=True):
        held_out = [example for example in examples if example.role == role][:PLAIN_IMAGES]
        yield from ((source.path, example) for example in held_out)
        photos += [example for example in held_out if not example.is_marked()]
    rng = Random(derive_seed(recipe.seed, "fit", role))
    rng.shuffle(photos)
    injectors = recipe.inject | ({OTHER: other_marks} if other_marks else {})
    for concept, injector in injectors.items():
        for photo in islice(cycle(photos), min(MARKED_IMAGES, 8 * len(photos))):
            marked = photo.with_marks({concept: injector}, rng)
            marked.pixels = decode(encode_jpeg(marked.pixels, recipe.jpeg_quality))[0]
            yield OTHER_MARKS if concept == OTHER else INJECTED, marked


def predict(cases: list[Case], concept: str, calibration: Calibration, grid: Grid) -> Predictions:
    """What a detector with this calibration would find in the cases, beside their truth."""
    predictions = Predictions(["fitted"], concept, grid, 0.5)
    for logits, label, size in cases:
        findings = findings_in([logits], concept, calibration, size, FLOOR)
        predictions.add(as_detections(findings, "fitted", size), label, size)
    return predictions
