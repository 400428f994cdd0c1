"""Inks, and how well they show against what lies beneath."""

import colorsys
from random import Random

import cv2
import numpy as np

from icd_pipeline.core.geometry import Size
from icd_pipeline.inject.drawing.overlay import Colour, Ink, Point
from icd_pipeline.records import Pixels

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
CLEAR = Ink(BLACK, 0)
# A slanted grid, since a square one can fall in step with stripes or a fence.
_ROWS, _COLUMNS = np.mgrid[:12, :48]
_SAMPLE_X, _SAMPLE_Y = (_COLUMNS + _ROWS / 12) / 48, (_ROWS + _COLUMNS / 48) / 12


def luma(colour: Colour) -> float:
    return 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]


def grey(level: int) -> Colour:
    return level, level, level


def opposite(colour: Colour) -> Colour:
    """Black or white, whichever stands out against the colour."""
    return BLACK if luma(colour) > 135 else WHITE


def hue(rng: Random, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    """A random colour, with its saturation and value from these ranges."""
    # Brands favour red, orange, gold and blue.
    angle = rng.choice((0, 0.97, 0.07, 0.13, 0.56, 0.61, rng.random(), rng.random(), rng.random()))
    red, green, blue = colorsys.hsv_to_rgb(angle, rng.uniform(*saturation), rng.uniform(*value))
    return round(255 * red), round(255 * green), round(255 * blue)


def vivid(rng: Random) -> Colour:
    return hue(rng, (0.7, 1), (0.65, 1))


def deep(rng: Random) -> Colour:
    return hue(rng, (0.4, 1), (0.15, 0.45))


def pale(rng: Random) -> Colour:
    return hue(rng, (0.04, 0.25), (0.95, 1))


class Backdrop:
    """The brightness of the pixels under a mark, from a sample of them."""

    def __init__(self, image: Pixels, at: Point, size: Size) -> None:
        x, y = max(at[0], 0), max(at[1], 0)
        region = image[y : y + size[1], x : x + size[0]]
        height, width, _ = region.shape
        sample = region[(_SAMPLE_Y * height).astype(int), (_SAMPLE_X * width).astype(int)]
        self.levels = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY).astype(np.float32)

    @property
    def busyness(self) -> float:
        """The mean step between neighbouring samples. Texture hides a faint mark."""
        return cv2.norm(self.levels[1:], self.levels[:-1], cv2.NORM_L1) / self.levels[1:].size

    def contrast(self, colour: Colour, backing: Ink = CLEAR, *, except_for: float) -> float:
        """The difference in brightness that the colour has from all but a share of the backdrop."""
        offset = backing.alpha * luma(backing.colour) - luma(colour)
        differences = np.abs(self.levels.ravel() * (1 - backing.alpha) + offset)
        rank = int(except_for * differences.size)
        differences.partition(rank)
        return float(differences[rank])
