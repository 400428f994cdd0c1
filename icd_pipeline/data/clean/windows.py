"""What is left of an image beside its marks, as pure functions of boxes in whole pixels."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from icd_pipeline.core.geometry import Grid, PixelBox, Size, cell_coverage, covered_cells

_TILES = 5  # one more than a mark in each corner makes


def widen(boxes: Iterable[Sequence[float]], size: Size, margin: float) -> list[PixelBox]:
    """The boxes, each side moved out by `margin` of the image's shorter side."""
    reach, (width, height) = math.ceil(margin * min(size)), size
    return [
        (max(x0 - reach, 0), max(y0 - reach, 0), min(x1 + reach, width), min(y1 + reach, height))
        for x0, y0, x1, y1 in (map(int, box) for box in boxes)
    ]


def free_share(boxes: Sequence[Sequence[float]], size: Size) -> float:
    """The share of the image that no box covers."""
    return 1 - float(cell_coverage(boxes, size, Grid(1, 1))[0])


def share_of(window: PixelBox, size: Size) -> float:
    return (window[2] - window[0]) * (window[3] - window[1]) / (size[0] * size[1])


def is_tiled(boxes: Sequence[PixelBox], size: Size) -> bool:
    """Whether a mark repeats all over the image, so that copies of it were likely missed."""
    ninths = covered_cells(boxes, size, Grid(3, 3))
    is_scattered = len(boxes) >= _TILES and len(ninths) >= _TILES
    return is_scattered and share_of(largest_window(boxes, size), size) < 0.5


def largest_window(boxes: Sequence[PixelBox], size: Size) -> PixelBox:
    """The window of the greatest area that overlaps no box; it is empty if they cover all."""
    x0, y0, x1, y1 = np.array(boxes).reshape(-1, 4).T
    # A largest window's sides each touch a box or the border, so only their edges can be sides.
    xs, ys = np.union1d([*x0, *x1], [0, size[0]]), np.union1d([*y0, *y1], [0, size[1]])
    blocked = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for box in boxes:
        (left, right), (top, bottom) = xs.searchsorted(box[0::2]), ys.searchsorted(box[1::2])
        blocked[top:bottom, left:right] = True
    best, best_area = (0, 0, 0, 0), 0
    for top in range(len(ys) - 1):
        # For each bottom edge: the columns that are blocked above it, and each free run's start.
        walls = np.logical_or.accumulate(blocked[top:])
        lefts = np.maximum.accumulate(np.where(walls, xs[1:], 0), axis=1)
        areas = (xs[1:] - lefts) * (ys[top + 1 :, None] - ys[top])
        row, column = np.unravel_index(areas.argmax(), areas.shape)
        if areas[row, column] > best_area:
            best_area = areas[row, column]
            left, right, bottom = lefts[row, column], xs[column + 1], ys[top + 1 + row]
            best = int(left), int(ys[top]), int(right), int(bottom)
    return best
