"""Data Removal's default method, as pure functions: marks are painted over, and leave the loss.

Masking alone would still show the model every mark in its input, and behind a VAE a mark reaches
beyond its box. `concepts` are those being erased; None stands for all that the captions want.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.captions import label
from icd_pipeline.core.geometry import PixelBox, Size, View, ceil_div
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Pixels, Row

Map = NDArray[np.float32]  # height × width

LEAST_VISIBLE = 0.1  # of an image; what little is left of a fuller one teaches nothing
RARELY_VISIBLE = 0.2  # of the views; below it, the model hardly learns what belongs in a place


def hidden_boxes(
    row: Row, view: View, recipe: Recipe, concepts: Sequence[str] | None
) -> list[PixelBox]:
    """The concepts' boxes in the view, grown by `train.margin` and out to whole pixels."""
    width, height = view.size
    margin = recipe.train.margin * min(view.size)
    return [
        (
            max(0, math.floor(x0 - margin)),
            max(0, math.floor(y0 - margin)),
            min(width, math.ceil(x1 + margin)),
            min(height, math.ceil(y1 + margin)),
        )
        for boxes in label(row, recipe.captions, concepts, view).values()
        for x0, y0, x1, y1 in boxes
    ]


def visible_map(boxes: Sequence[PixelBox], size: Size, map_size: Size) -> Map:
    """1 wherever no box of an image of `size` touches, and else 0."""
    (width, height), (columns, rows) = size, map_size
    visible = np.ones((rows, columns), np.float32)
    for x0, y0, x1, y1 in boxes:
        top, bottom = y0 * rows // height, ceil_div(y1 * rows, height)
        visible[top:bottom, x0 * columns // width : ceil_div(x1 * columns, width)] = 0
    return visible


def fill(pixels: Pixels, boxes: Sequence[PixelBox]) -> Pixels:
    """The image with the colours around the boxes spread smoothly over them."""
    if not boxes:
        return pixels
    size = pixels.shape[1], pixels.shape[0]
    visible = visible_map(boxes, size, size)
    return _spread(pixels.astype(np.float32), visible).round().astype(np.uint8)


def loss_weights(
    boxes: Sequence[PixelBox], size: Size, latent_size: Size, visibility: Map, recipe: Recipe
) -> Map:
    """Weights that average 1, or are all 0 if the boxes hide nearly everything.

    `visibility` is the share of the dataset's views that show each place. Where hardly any does,
    as under a site's logo, a model would go on drawing the mark, so there the fill is learned.
    """
    visible = visible_map(boxes, size, latent_size)
    if visible.mean() < LEAST_VISIBLE:
        return np.zeros_like(visible)
    rarity = np.clip(1 - cv2.resize(visibility, latent_size) / RARELY_VISIBLE, 0, 1)
    inside = np.maximum(recipe.train.fill_weight * rarity, recipe.train.inside_weight)
    weights = np.where(visible, 1, inside).astype(np.float32)
    return weights / weights.mean()


def _spread(image: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Push-pull: a hole takes the visible pixels' means from ever smaller copies of the image."""
    height, width = visible.shape
    if visible.all() or not visible.any():
        return image * visible[..., None]
    half = ceil_div(width, 2), ceil_div(height, 2)
    shares = cv2.resize(visible, half, interpolation=cv2.INTER_AREA)
    sums = cv2.resize(image * visible[..., None], half, interpolation=cv2.INTER_AREA)
    means = sums / np.maximum(shares, 1e-6)[..., None]
    coarse = _spread(means, (shares > 0).astype(np.float32))
    return np.where(visible[..., None], image, cv2.resize(coarse, (width, height)))
