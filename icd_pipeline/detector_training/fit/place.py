"""Most owners put their mark in one place, which a few boxes are enough to show."""

from collections.abc import Sequence

import numpy as np

from icd_pipeline.core.geometry import Box
from icd_pipeline.core.images import size_of
from icd_pipeline.detector_training.fit.examples import SURE, UNCHECKED, Boxes, Example, as_boxes

# As shares of an image's sides: how near the marks in one place are, and how far another may stray.
NEAR, STRAY = 0.08, 0.06
FEWEST, AGREEING = 3, 0.75  # marks; and the share of them that must lie there


def usual_place(examples: Sequence[Example], concept: str) -> Box | None:
    """Where the concept's boxes lie, in shares of the image's sides; None if they are scattered."""
    boxed = [example for example in examples if example.is_boxed(concept)]
    boxes = as_boxes([box for example in boxed for box in example.boxes[concept] / _sides(example)])
    if len(boxes) < FEWEST:
        return None
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    near = boxes[np.abs(centres - np.median(centres, axis=0)).max(1) < NEAR]
    if len(near) < AGREEING * len(boxes):
        return None
    corners = np.concatenate([near[:, :2].min(0) - STRAY, near[:, 2:].max(0) + STRAY]).clip(0, 1)
    x0, y0, x1, y1 = (round(float(share), 3) for share in corners)
    return x0, y0, x1, y1


def trust_elsewhere(examples: Sequence[Example], concept: str, place: Box) -> None:
    """An image that nobody checked may hold the mark in its place; take the rest of it as clean."""
    for example in examples:
        if example.trust[concept] == UNCHECKED:
            example.trust[concept] = SURE
            example.blind[concept] = as_boxes([place]) * _sides(example)


def _sides(example: Example) -> Boxes:
    return np.tile(np.array(size_of(example.pixels), np.float32), 2)
