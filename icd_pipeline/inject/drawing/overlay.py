"""Blend a mark into an image, and find the pixels that it changed.

A stencil has one channel for each ink, which says how much of a pixel that ink covers. It is
scaled, rotated and placed first; the inks are chosen last, to suit what lies beneath.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from icd_pipeline.core.geometry import PixelBox, Size
from icd_pipeline.core.images import size_of
from icd_pipeline.records import Pixels

Mask = np.ndarray  # height × width, uint8
Stencil = np.ndarray  # height × width × 3 inks, uint8; a pixel's channels sum to 255 at most
Colour = tuple[int, int, int]
Point = tuple[int, int]

NOTICEABLE = 8  # levels of 255: a smaller change is lost in JPEG's noise


class Ink(NamedTuple):
    colour: Colour
    alpha: float = 1


class Overlay:
    """A mark that is ready to paint: a pixel becomes pixel × `keep` / 255 + `add`."""

    def __init__(self, keep: np.ndarray, add: np.ndarray) -> None:
        self.keep, self.add = keep, add

    @classmethod
    def inked(cls, stencil: Stencil, inks: Sequence[Ink], opacity: float = 1) -> "Overlay":
        alphas = [ink.alpha * opacity for ink in inks]
        keep = np.array([[-alpha for alpha in alphas] + [255]] * 3)
        add = np.array([ink.colour for ink in inks]).T * alphas / 255
        return cls(cv2.transform(stencil, keep), cv2.transform(stencil, add))

    @classmethod
    def premultiplied(cls, rgba: np.ndarray, opacity: float) -> "Overlay":
        faded = cv2.convertScaleAbs(rgba, alpha=opacity)
        keep = cv2.cvtColor(255 - faded[..., 3], cv2.COLOR_GRAY2RGB)
        return cls(keep, cv2.cvtColor(faded, cv2.COLOR_RGBA2RGB))

    @cached_property
    def _covered(self) -> int:
        return int(np.count_nonzero(self.keep < 255))

    def paint(self, image: Pixels, at: Point, must_show: float = 0) -> PixelBox | None:
        """Paint with the top left corner at `at`, and return the bounds of the changed pixels.

        Nothing is painted if less than the share `must_show` of the mark would be noticeable.
        """
        (x, y), (width, height) = at, size_of(self.keep)
        x0, y0 = max(x, 0), max(y, 0)
        x1, y1 = min(x + width, image.shape[1]), min(y + height, image.shape[0])
        if x1 <= x0 or y1 <= y0:
            return None
        region, part = image[y0:y1, x0:x1], np.s_[y0 - y : y1 - y, x0 - x : x1 - x]
        painted = cv2.multiply(region, self.keep[part], scale=1 / 255)
        cv2.add(painted, self.add[part], dst=painted)
        change = cv2.absdiff(painted, region).reshape(y1 - y0, -1)  # three columns a pixel
        left, top, across, down = cv2.boundingRect(change)
        if not across:
            return None
        if must_show and np.count_nonzero(change >= NOTICEABLE) < must_show * self._covered:
            return None
        region[:] = painted
        return x0 + left // 3, y0 + top, x0 + math.ceil((left + across) / 3), y0 + top + down


def first_ink_box(stencil: Stencil, at: Point, within: PixelBox) -> PixelBox:
    """The part of a painted box that holds the first ink: letters without their plate, say."""
    x, y, width, height = cv2.boundingRect(cv2.extractChannel(stencil, 0))
    x, y = x + at[0], y + at[1]
    x0, y0 = max(x, within[0]), max(y, within[1])
    x1, y1 = min(x + width, within[2]), min(y + height, within[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else within


def rotated_size(size: tuple[float, float], degrees: float) -> Size:
    """The size of the upright box around a rotated one."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    across, down = size[0] * cos + size[1] * sin, size[0] * sin + size[1] * cos
    return math.ceil(across - 1e-6), math.ceil(down - 1e-6)


def rotated(layer: np.ndarray, degrees: float) -> np.ndarray:
    """Rotated anticlockwise, on a canvas that has grown to hold it."""
    if degrees % 90 == 0:
        return np.ascontiguousarray(np.rot90(layer, int(degrees // 90))) if degrees else layer
    width, height = size_of(layer)
    across, down = rotated_size((width, height), degrees)
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    matrix[0, 2] += (across - width) / 2
    matrix[1, 2] += (down - height) / 2
    return cv2.warpAffine(layer, matrix, (across, down))
