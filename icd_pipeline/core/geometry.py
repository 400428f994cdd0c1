"""Boxes, cells and loss weights, as pure functions.

A box is (x0, y0, x1, y1) in pixels from the top left corner, with x1 and y1 just outside it.
A size is (width, height).
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.records import Box

PixelBox = tuple[int, int, int, int]
Size = tuple[int, int]


class Grid(NamedTuple):
    rows: int
    columns: int

    @property
    def cells(self) -> int:
        return self.rows * self.columns


class View(NamedTuple):
    """A window of an image, scaled to `size` and then perhaps mirrored."""

    window: PixelBox
    size: Size
    flip: bool = False

    def move(self, box: Sequence[float]) -> Box | None:
        """Where a box of the image lies in the view, or None if it lies outside."""
        left, top, right, bottom = self.window
        x0, x1 = max(box[0], left) - left, min(box[2], right) - left
        y0, y1 = max(box[1], top) - top, min(box[3], bottom) - top
        if x1 <= x0 or y1 <= y0:
            return None
        crop_width, crop_height = right - left, bottom - top
        if self.flip:
            x0, x1 = crop_width - x1, crop_width - x0
        width, height = self.size
        # Multiplying first keeps an edge that lies on a cell's border exactly on it.
        x0, x1 = x0 * width / crop_width, x1 * width / crop_width
        return x0, y0 * height / crop_height, x1, y1 * height / crop_height


def scaled_size(size: Size, scale: float) -> Size:
    """The size times `scale`, in whole pixels and with no side under 1."""
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def ceil_div(count: int, part: int) -> int:
    """How many parts it takes to hold `count`."""
    return (count + part - 1) // part


def crop_view(image: Size, size: Size, at: tuple[float, float] = (0.5, 0.5)) -> View:
    """The largest window of `size`'s shape; `at` slides it from 0 (left, top) to 1."""
    scale = min(image[0] / size[0], image[1] / size[1])
    width, height = scaled_size(size, scale)
    left, top = int((image[0] - width) * at[0]), int((image[1] - height) * at[1])
    return View((left, top, left + width, top + height), size)


def pixel_box(box: Sequence[float], size: Size) -> PixelBox | None:
    """The nearest box of whole pixels inside the image, or None if none of it is inside."""
    x0, y0, x1, y1 = max(box[0], 0), max(box[1], 0), min(box[2], size[0]), min(box[3], size[1])
    if not (x0 < x1 and y0 < y1):
        return None
    left, top = min(round(x0), size[0] - 1), min(round(y0), size[1] - 1)
    return left, top, max(round(x1), left + 1), max(round(y1), top + 1)


def shared_area(first: Box, second: Box) -> float:
    """The area that two boxes have in common."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    return max(width, 0) * max(height, 0)


def covered_cells(boxes: Iterable[Sequence[float]], size: Size, grid: Grid) -> list[int]:
    """Row-major indices of the cells that any box overlaps; touching an edge is not overlap."""
    (width, height), (rows, columns) = size, grid
    cells: set[int] = set()
    for x0, y0, x1, y1 in boxes:
        if x0 < x1 and y0 < y1:
            # Conditions and not `max` and `min`, whose calls are slow.
            left = math.floor(x0 * columns / width) if x0 > 0 else 0
            top = math.floor(y0 * rows / height) if y0 > 0 else 0
            right = math.ceil(x1 * columns / width) if x1 < width else columns
            bottom = math.ceil(y1 * rows / height) if y1 < height else rows
            for first in range(top * columns, bottom * columns, columns):
                cells.update(range(first + left, first + right))
    return sorted(cells)


def cell_coverage(boxes: Iterable[Sequence[float]], size: Size, grid: Grid) -> NDArray[np.float64]:
    """The share of each cell, row-major, that lies under the union of the boxes."""
    edges = np.clip(np.array(list(boxes), float).reshape(-1, 4), 0, size * 2)
    x_borders = np.arange(grid.columns + 1) * size[0] / grid.columns
    y_borders = np.arange(grid.rows + 1) * size[1] / grid.rows
    # Cut along every box edge and cell border: each patch is then covered wholly or not at all.
    xs, ys = np.union1d(x_borders, edges[:, 0::2]), np.union1d(y_borders, edges[:, 1::2])
    area = np.zeros((len(ys) - 1, len(xs) - 1))
    for (x0, x1), (y0, y1) in zip(
        xs.searchsorted(edges[:, 0::2]), ys.searchsorted(edges[:, 1::2]), strict=True
    ):
        area[y0:y1, x0:x1] = 1
    area *= np.outer(np.diff(ys), np.diff(xs))
    area = np.add.reduceat(area, ys.searchsorted(y_borders[:-1]), axis=0)
    area = np.add.reduceat(area, xs.searchsorted(x_borders[:-1]), axis=1)
    return area.ravel() * grid.cells / (size[0] * size[1])


def cell_weights(cells: Collection[int], grid: Grid, inside_weight: float) -> NDArray[np.float32]:
    """Loss weights, rows × columns, that average 1: `cells` weigh `inside_weight` × the others."""
    weights = np.ones(grid.cells)
    weights[list(cells)] = inside_weight
    if weights.any():  # a weight of 0 on every cell leaves nothing to learn from
        weights /= weights.mean()
    return weights.reshape(grid).astype(np.float32)


def weight_map(weights: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    """Cell weights spread over height × width pixels; one in several cells mixes them by area."""
    rows, columns = weights.shape
    return (_overlap(size[1], rows) @ weights @ _overlap(size[0], columns).T).astype(np.float32)


def _overlap(pixels: int, parts: int) -> NDArray[np.float64]:
    """How much of each pixel lies in each of `parts` equal stretches."""
    borders = np.arange(parts + 1) * pixels / parts
    return np.diff(np.clip(borders - np.arange(pixels)[:, None], 0, 1))
