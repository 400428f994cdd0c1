"""Where on the image watermarks go, and what they tend to look like there."""

import math
from collections.abc import Iterator
from random import Random
from typing import Literal, NamedTuple, get_args

import cv2
import numpy as np

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import size_of
from icd_pipeline.inject.drawing.overlay import Point, Stencil
from icd_pipeline.inject.drawing.placement import TRIES, overlap_area, top_left
from icd_pipeline.inject.watermark import names
from icd_pipeline.inject.watermark.designs import Designer, Style, joined
from icd_pipeline.inject.watermark.emblems import Art

UsualLayout = Literal["corner", "edge", "centre", "anywhere", "tiled", "bar"]
Layout = Literal[UsualLayout, "flush", "margin"]


class LayoutSpec(NamedTuple):
    """How marks in one layout tend to look. Stretches are of the recipe's ranges."""

    weight: float  # how often it is picked, among those that the recipe allows
    size: tuple[float, float]
    opacity: tuple[float, float]  # the part past 1 is the top of the range
    styles: dict[Style, float]
    tilted: float = 0
    margin: float = 0.05  # the most that it keeps from the edges, as a share of the shorter side


def _mix(*weights: float) -> dict[Style, float]:
    return dict(zip(get_args(Style), weights, strict=True))


# wordmark, logo, icon, handle, credit, signature; byline, account, initials, sparkle, file, scrawl
_SMALL = _mix(4, 6, 4, 5, 4, 2, 6, 4, 2, 1.5, 9, 1.5)
_LARGE = _mix(8, 7, 1, 1, 3, 1, 2, 1, 0.5, 0.01, 5, 0.01)
_AGENCY = _mix(8, 5, 0.3, 1, 4, 0.5, 1, 0.5, 0.3, 0.01, 3, 0.01)
_TINY = _mix(2, 3, 1, 1, 4, 2, 9, 4, 4, 0.5, 5, 0.5)
LAYOUT_SPECS: dict[Layout, LayoutSpec] = {
    "corner": LayoutSpec(34, (0.03, 0.66), (0.5, 1.5), _SMALL),
    "edge": LayoutSpec(11, (0, 0.6), (0.45, 1.4), _SMALL),
    "centre": LayoutSpec(24, (0.5, 1), (0, 0.75), _LARGE, tilted=0.2),
    "anywhere": LayoutSpec(11, (0.25, 0.8), (0.1, 1.15), _LARGE, tilted=0.15),
    "tiled": LayoutSpec(11, (0.25, 0.65), (0, 0.65), _AGENCY, tilted=0.8),
    "bar": LayoutSpec(9, (0.15, 0.5), (0.75, 1.5), _AGENCY),
    "flush": LayoutSpec(26, (0.05, 0.5), (0.55, 1.5), _TINY, margin=0.015),
    "margin": LayoutSpec(12, (0.1, 0.55), (0.5, 1.4), _SMALL, margin=0.18),
}


def positions(layout: Layout, sideways: bool, rng: Random) -> Iterator[tuple[float, float]]:
    """Random anchors to try, as (x, y) from 0 to 1. A `sideways` mark runs along a side."""
    for _ in range(TRIES):
        end = rng.choice((0, 1, 1))
        match layout:
            case "corner" | "flush" | "margin":
                yield rng.choice((0, 0, 1, 1, 1)), end
            case "edge" | "bar":
                along = rng.choice((0.5, rng.random()))
                yield (end, along) if sideways else (along, end)
            case "centre":
                yield 0.5, rng.choice((0.5, rng.uniform(0.35, 0.7)))
            case _:
                yield rng.random(), rng.random()


def bar(art: Art, designer: Designer, length: int) -> Stencil:
    """A strip as long as the edge, with the design and, if there is room, the picture's number."""
    rng, inset = designer.rng, round(designer.em * 0.6)
    number = designer.small_print(names.serial(rng))
    spare = length - 2 * inset - art.shape[2] - number.shape[2]
    if spare > inset and rng.random() < 0.75:
        art = joined([art, number], rng.choice((spare, spare, inset)))
    _, height, width = art.shape
    length, margin = max(length, width), round(designer.em * rng.uniform(0.15, 0.45))
    strip = np.zeros((2, height + 2 * margin, length), np.uint8)
    x, _ = top_left((width, 0), (length, 0), rng.choice((0, 0.5, 0.5, 1)), 0, inset)
    strip[:, margin : margin + height, x : x + width] = art
    return cv2.merge([*strip, 255 - cv2.add(*strip)])


def tiles(stencil: Stencil, image: Size, em: float, rng: Random) -> tuple[Stencil, list[Point]]:
    """Staggered rows of tiles, the most central first; some with lines that join into a mesh."""
    width, height = size_of(stencil)
    least = max(min(image) / 4, max(image) / 16)
    across = round(max(width * rng.uniform(1.15, 1.9), least))
    down = round(max(height + em * rng.uniform(0.5, 3), least * rng.uniform(0.7, 1.4)))
    stagger = across // 2
    mesh = max(across, down, round(1.5 * least))
    if rng.random() < 0.2 and mesh <= min(image):
        across = down = mesh
        stencil, stagger = _crossed(stencil, across), 0
        width, height = size_of(stencil)
    x, y = top_left((width, height), image, 0.5, 0.5)
    x, y = x + round(rng.uniform(-0.2, 0.2) * width), y + round(rng.uniform(-0.2, 0.2) * height)
    columns, rows = math.ceil(image[0] / across / 2) + 1, math.ceil(image[1] / down / 2) + 1
    spots = [
        (x + column * across + row % 2 * stagger, y + row * down)
        for row in sorted(range(-rows, rows + 1), key=abs)
        for column in sorted(range(-columns, columns + 1), key=abs)
    ]
    return stencil, [at for at in spots if overlap_area(at, (width, height), [(0, 0, *image)])]


def _crossed(stencil: Stencil, side: int) -> Stencil:
    """In the middle of a square, with a thin line towards it from each corner."""
    tile = np.zeros((side, side, 3), np.uint8)
    for start in ((0, 0), (0, side - 1)):
        end = side - 1 - start[0], side - 1 - start[1]
        cv2.line(tile, start, end, (200, 0, 0), 1 + side // 400, cv2.LINE_AA)
    width, height = size_of(stencil)
    x, y = top_left((width, height), (side, side), 0.5, 0.5)
    tile[y : y + height, x : x + width] = stencil
    return tile
