"""The images that a fit learns from, decoded, with what is known of each concept in them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from icd_pipeline.core.geometry import Box, pixel_box, scaled_size
from icd_pipeline.core.images import decode, resize, size_of
from icd_pipeline.detector_training.fit.settings import FitSettings, FitSource
from icd_pipeline.detector_training.score.labelled import Label, read_labelled, reviewed_concepts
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
SURE, GUESSED, UNCHECKED, UNSURE, UNKNOWN = 1.0, 0.7, 0.3, 0.1, 0.0
# A teacher misses some of many, and boxes loosely, but is mostly right that there is none.
TAUGHT_ABSENT, TAUGHT = 0.5, 0.15
OTHER = "other marks!"  # no concept can have this name
SCARCE = 16  # marked images in a source, below which none can be spared from training


@dataclass
class Example:
    pixels: Pixels
    role: Role
    boxes: dict[str, Boxes]
    trust: dict[str, float]  # UNKNOWN: the concept may well be there, but nobody said where
    injected: dict[str, Boxes] = field(default_factory=dict)
    # Concepts that it is said to hold, with no word of where. Their boxes are the network's guess.
    unboxed: set[str] = field(default_factory=set)
    blind: dict[str, Boxes] = field(default_factory=dict)  # places of which nothing is known

    def is_marked(self) -> bool:
        """Whether it surely holds a concept of its own."""
        return any(map(self.is_boxed, self.boxes)) or bool(self.unboxed)

    def is_boxed(self, concept: str) -> bool:
        """Whether it surely holds the concept, and somebody said where."""
        return len(self.boxes[concept]) > 0 and self.trust[concept] == SURE

    def with_marks(self, injectors: Mapping[str, Injector], rng: Random) -> "Example":
        """A copy in which each injector has drawn, clear of the labelled boxes.

        One that goes by the name OTHER draws marks of no concept.
        """
        pixels, injected = self.pixels.copy(), {}
        known = [box for boxes in self.boxes.values() for box in boxes.tolist()]
        taken = [inside for box in known if (inside := pixel_box(box, size_of(pixels)))]
        for concept, injector in injectors.items():
            drawn = injector.draw(pixels, rng, taken)
            injected[concept], taken = as_boxes(drawn), taken + drawn
        return replace(self, pixels=pixels, injected=injected)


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
    parts = _read_parts(source.parts) if source.parts else None
    unused = dict.fromkeys(given, source.boxes) | dict.fromkeys(parts or {}, source.parts)
    is_default_split = not source.model_fields_set & {"parts", "score_every", "calibrate_every"}
    labelled_concepts = [source.concept] if source.concept else concepts
    labelled = read_labelled(source.path, labelled_concepts, recipe.source, limit=source.limit)
    # A person corrects a detector because it misses marks: their other images hold some too.
    doubted = reviewed_concepts(source.path)
    progress = progress_bar("images", iterable=labelled, desc="reading")
    for number, (sample, labels) in enumerate(progress):
        try:
            pixels, full = decode(sample.image if sample.status == SUCCESS else b"", size)
        except BadSample:
            skipped += 1
            continue
        name = Path(sample.source_key).stem
        unused.pop(name, None)
        if source.concept and name in given:
            labels[source.concept] = Label(bool(given[name]), given[name])
        pixels = resize(pixels, scaled_size(full, min(1, zoom(full, size))))
        scale = np.tile(np.divide(size_of(pixels), full), 2).astype(np.float32)
        role = _role(number, source) if parts is None else parts.get(name, "train")
        example = Example(pixels, role, {}, {})
        for concept in concepts:
            boxes = labels[concept].boxes if concept in labels else _unlabelled(sample, concept)
            example.boxes[concept] = as_boxes(boxes or []) * scale
            if boxes is None and concept in labels and labels[concept].present:
                example.trust[concept] = GUESSED
                example.unboxed.add(concept)
            elif boxes is None:
                example.trust[concept] = UNKNOWN
            elif concept in doubted and concept not in labels and not sample.built:
                example.trust[concept] = UNCHECKED
            else:
                example.trust[concept] = UNSURE if concept in source.unsure and not boxes else SURE
        for teacher in recipe.fit.teachers:
            unlabelled = {*teacher.concepts()} & {*concepts} - {*labels}
            _teach(example, teacher, unlabelled, recipe.fit)
        examples.append(example)
    for concept in concepts:
        boxed = [example for example in examples if example.is_boxed(concept)]
        for example in boxed if len(boxed) < SCARCE and is_default_split else []:
            example.role = "train"
    if unused:
        name = min(unused)
        raise IcdError(f"{unused[name]} names {name}, which was not read from {source.path}")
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


def _read_parts(path: Path) -> dict[str, Role]:
    with loading(path):
        by_role = TypeAdapter(dict[Role, list[str]]).validate_json(decode_text(path.read_bytes()))
    return {Path(name).stem: role for role, names in by_role.items() for name in names}


def _role(number: int, source: FitSource) -> Role:
    if source.score_every and (number + 1) % source.score_every == 0:
        return "score"
    if source.calibrate_every and number % source.calibrate_every == 1:
        return "calibrate"
    return "train"


def _teach(example: Example, teacher: Detector, concepts: set[str], settings: FitSettings) -> None:
    """A teacher's word is good enough to learn from, and never to calibrate or score by."""
    is_asked = concepts and example.role == "train"
    findings = teacher.detect([example.pixels], settings.taught_from)[0] if is_asked else []
    for concept in concepts:
        boxes = as_boxes([finding.box for finding in findings if finding.concept == concept])
        thickness = (boxes[:, 2:] - boxes[:, :2]).min(1) / min(size_of(example.pixels))
        example.boxes[concept] = boxes[thickness <= settings.thickest_taught]
        example.trust[concept] = TAUGHT if len(example.boxes[concept]) else TAUGHT_ABSENT
