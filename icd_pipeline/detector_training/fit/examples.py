"""The images that a fit learns from, decoded, with what is known of each concept in them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from icd_pipeline.core.geometry import Box, pixel_box, scaled_size
from icd_pipeline.core.images import decode, resize, size_of
from icd_pipeline.detector_training.fit.settings import FitSource
from icd_pipeline.detector_training.score.labelled import Label, read_labelled
from icd_pipeline.detectors import Detector
from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.detectors.heatmap.model_file import zoom
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.inject import Injector
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import SUCCESS, Pixels, Sample
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.text import decode_text

log = logging.getLogger(__name__)

Boxes = NDArray[np.float32]  # count × 4
Role = Literal["train", "calibrate", "score"]

# How far an image's labels for a concept are believed: their weight in the loss.
SURE, TAUGHT, UNSURE, UNKNOWN = 1.0, 0.4, 0.1, 0.0


@dataclass
class Example:
    pixels: Pixels
    role: Role
    boxes: dict[str, Boxes]
    trust: dict[str, float]  # UNKNOWN: the concept may well be there, but nobody said where
    injected: dict[str, Boxes] = field(default_factory=dict)

    def is_marked(self) -> bool:
        """Whether it surely holds a concept of its own."""
        return any(len(boxes) and self.trust[name] == SURE for name, boxes in self.boxes.items())

    def with_marks(self, injectors: Mapping[str, Injector], rng: Random) -> "Example":
        """A copy in which each injector has drawn, clear of the labelled boxes."""
        pixels, injected = self.pixels.copy(), {}
        known = [box for boxes in self.boxes.values() for box in boxes.tolist()]
        taken = [inside for box in known if (inside := pixel_box(box, size_of(pixels)))]
        for concept, injector in injectors.items():
            drawn = injector.draw(pixels, rng, taken)
            injected[concept], taken = as_boxes(drawn), taken + drawn
        return Example(pixels, self.role, self.boxes, self.trust, injected)


class HardNegative(NamedTuple):
    """A false alarm in an example."""

    example: Example
    box: Box
    strength: float


def as_boxes(boxes: Sequence[Sequence[float]]) -> Boxes:
    return np.array(boxes, np.float32).reshape(-1, 4)


def read_examples(source: FitSource, concepts: list[str], recipe: Recipe) -> list[Example]:
    """The source's readable images, shrunk to the size at which the network sees them."""
    examples, skipped, size = [], 0, recipe.fit.size
    given = _read_boxes(source.boxes) if source.boxes else {}
    unused = set(given)
    labelled_concepts = [source.concept] if source.concept else concepts
    labelled = read_labelled(source.path, labelled_concepts, recipe.source)
    progress = progress_bar("images", iterable=islice(labelled, source.limit), desc="reading")
    for number, (sample, labels) in enumerate(progress):
        try:
            pixels, full = decode(sample.image if sample.status == SUCCESS else b"", size)
        except BadSample:
            skipped += 1
            continue
        if source.concept and (name := Path(sample.source_key).stem) in given:
            boxes = given[name]
            unused.discard(name)
            labels[source.concept] = Label(boxes != [], boxes)
        pixels = resize(pixels, scaled_size(full, min(1, zoom(full, size))))
        scale = np.tile(np.divide(size_of(pixels), full), 2).astype(np.float32)
        example = Example(pixels, _role(number, source), {}, {})
        for concept in concepts:
            boxes = labels[concept].boxes if concept in labels else _unlabelled(sample, concept)
            example.boxes[concept] = as_boxes(boxes or []) * scale
            if boxes is None:
                example.trust[concept] = UNKNOWN
            else:
                example.trust[concept] = UNSURE if concept in source.unsure and not boxes else SURE
        for teacher in recipe.fit.teachers:
            unlabelled = {*teacher.concepts()} & {*concepts} - {*labels}
            _teach(example, teacher, unlabelled, recipe.fit.thickest_taught)
        examples.append(example)
    if unused:
        raise IcdError(f"{source.boxes} names {min(unused)}, which was not read from {source.path}")
    if skipped:
        log.warning("%s: skipped %d images that could not be read", source.path, skipped)
    if not any(example.role == "train" for example in examples):
        raise IcdError(f"{source.path} holds no readable image to train on")
    return examples


def _unlabelled(sample: Sample, concept: str) -> list[Box] | None:
    """No boxes; but where an annotation's detector saw the concept, nothing is known."""
    detected = {found["concept"] for found in sample.detections if found["confidence"] >= 0.5}
    return None if concept in detected and not sample.built else []


def _read_boxes(path: Path) -> dict[str, list[Box] | None]:
    with loading(path):
        text = decode_text(path.read_bytes())
        by_file = TypeAdapter(dict[str, list[Box] | None]).validate_json(text)
    return {Path(name).stem: boxes for name, boxes in by_file.items()}


def _role(number: int, source: FitSource) -> Role:
    if source.score_every and (number + 1) % source.score_every == 0:
        return "score"
    if source.calibrate_every and number % source.calibrate_every == 1:
        return "calibrate"
    return "train"


def _teach(example: Example, teacher: Detector, concepts: set[str], thickest: float) -> None:
    """A teacher's word is good enough to learn from, and never to calibrate or score by."""
    is_asked = concepts and example.role == "train"
    findings = teacher.detect([example.pixels], 0.5)[0] if is_asked else []
    for concept in concepts:
        boxes = as_boxes([finding.box for finding in findings if finding.concept == concept])
        thickness = (boxes[:, 2:] - boxes[:, :2]).min(1) / min(size_of(example.pixels))
        example.boxes[concept] = boxes[thickness <= thickest]
        example.trust[concept] = TAUGHT
