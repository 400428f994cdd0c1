"""What a trained network sees in the images that it was not trained on."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any, NamedTuple

from icd_pipeline.core.geometry import Grid, Size
from icd_pipeline.core.images import decode, encode_jpeg, size_of
from icd_pipeline.detector_training.fit.examples import SURE, Example, Role
from icd_pipeline.detector_training.score.labelled import Label
from icd_pipeline.detector_training.score.tally import Tally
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
    cases: dict[str, Groups] = {concept: {} for concept in sources[0][0].boxes}
    for group, example in _held_out(sources, role, recipe):
        maps = heat_maps(session, example.pixels, recipe.fit.size)
        for logits, (concept, groups) in zip(maps, cases.items(), strict=True):
            boxes, trust = example.all_boxes(concept).tolist(), example.trust[concept]
            if concept in example.injected if group == INJECTED else trust == SURE:
                case = Case(logits, Label(bool(boxes), boxes), size_of(example.pixels))
                groups.setdefault(group, []).append(case)
    return cases


def _held_out(
    sources: Sequence[Sequence[Example]], role: Role, recipe: Recipe
) -> Iterator[tuple[str, Example]]:
    photos = []
    for source, examples in zip(recipe.fit.sources, sources, strict=True):
        for example in [one for one in examples if one.role == role][:PLAIN_IMAGES]:
            yield source.path, example
            photos += [] if example.is_marked() else [example]
    rng = Random(derive_seed(recipe.seed, "fit", role))
    rng.shuffle(photos)
    for concept, injector in recipe.inject.items():
        for photo in islice(cycle(photos), min(MARKED_IMAGES, 8 * len(photos))):
            marked = photo.with_marks({concept: injector}, rng)
            marked.pixels = decode(encode_jpeg(marked.pixels, recipe.jpeg_quality))[0]
            yield INJECTED, marked


def tally(cases: Sequence[Case], concept: str, calibration: Calibration, grid: Grid) -> Tally:
    counted = Tally("fitted", concept, grid, 0.5)
    for logits, label, size in cases:
        findings = find_boxes(logits, concept, calibration, size, FLOOR)
        counted.add(as_detections(findings, "fitted", size), label, size)
    return counted
