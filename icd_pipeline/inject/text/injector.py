"""Legible text: headlines, subtitles, labels, paragraphs and meme captions, with a box a line."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple, get_args

import cv2
import numpy as np

from icd_pipeline.core.geometry import PixelBox, Size
from icd_pipeline.core.images import size_of
from icd_pipeline.core.settings import Range, Share
from icd_pipeline.inject.base import Injector
from icd_pipeline.inject.drawing import colours, placement
from icd_pipeline.inject.drawing.colours import BLACK, CLEAR, WHITE, Backdrop, deep, pale, vivid
from icd_pipeline.inject.drawing.overlay import (
    Ink,
    Mask,
    Overlay,
    Point,
    Stencil,
    first_ink_box,
    rotated,
    rotated_size,
)
from icd_pipeline.inject.drawing.placement import BoxAround, Choices, Degrees, Portion, overlap_area
from icd_pipeline.inject.drawing.shapes import blurred, dilated, plate, shifted
from icd_pipeline.inject.fonts import FontKind
from icd_pipeline.inject.text.blocks import (
    SMALLEST_EM,
    STYLES,
    THIN_BELOW,
    Backing,
    Block,
    TextStyle,
    typeset,
)
from icd_pipeline.records import Pixels

LEGIBLE = 80  # levels of brightness between the letters and nearly all that surrounds them
ATTEMPTS = 8


class PlacedBlock(NamedTuple):
    style: TextStyle
    block: Block
    degrees: float
    at: Point
    size: Size  # of the block once it is rotated


class TextInjector(Injector):
    kind: str = "text"
    styles: Choices[TextStyle] = get_args(TextStyle)
    backings: Choices[Backing] = get_args(Backing)
    fonts: Choices[FontKind] = get_args(FontKind)
    size: Range[Portion] = (0.025, 0.16)
    rotation: Range[Degrees] = (-15, 15)
    second_block: Share = 0.15
    box_around: BoxAround = "all"

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        candidates = []
        for _ in range(ATTEMPTS):
            if placed := self._place(size_of(image), rng, taken):
                covered = overlap_area(placed.at, placed.size, taken)
                candidates.append((covered, placed))
                if not covered:
                    break
        if not candidates:
            return []
        placed = min(candidates, key=lambda entry: entry[0])[1]
        boxes = self._paint(image, placed, rng)
        if rng.random() < self.second_block:
            (x, y), (width, height) = placed.at, placed.size
            taken = [*taken, (x, y, x + width, y + height)]
            second = self._place(size_of(image), rng, taken)
            if second and not overlap_area(second.at, second.size, taken):
                boxes += self._paint(image, second, rng)
        return boxes

    def _place(self, image: Size, rng: Random, taken: Sequence[PixelBox]) -> PlacedBlock | None:
        style = rng.choices(self.styles, [STYLES[style].weight for style in self.styles])[0]
        spec = STYLES[style]
        em = max(placement.log_uniform(self.size, spec.size, rng) * min(image), SMALLEST_EM)
        if not (block := typeset(style, em, image, self.fonts, rng)):
            return None
        degrees = placement.pick_rotation(self.rotation, spec.tilted, rng)
        size = rotated_size(block.size, degrees)
        if size[0] > image[0] or size[1] > image[1]:
            degrees, size = 0, block.size
        margin = min(image) * rng.uniform(0.01, 0.06)
        anchors = (spec.position(rng) for _ in range(placement.TRIES))
        spots = (placement.top_left(size, image, x, y, margin) for x, y in anchors)
        at = placement.least_overlapping(spots, size, taken)
        return PlacedBlock(style, block, degrees, at, size)

    def _paint(self, image: Pixels, placed: PlacedBlock, rng: Random) -> list[PixelBox]:
        backing, inks = self._legible_inks(placed, Backdrop(image, placed.at, placed.size), rng)
        block = placed.block
        roundness = rng.choice((0, 0, 0.3, 1 if placed.style == "label" else 0))
        stroke = max(1, round(block.em * rng.uniform(0.035, 0.065)))
        cos, sin = math.cos(math.radians(placed.degrees)), math.sin(math.radians(placed.degrees))
        boxes = []
        for letters, (x, y) in block.rows(full_width=backing == "panel"):
            stencil = rotated(_backed(letters, backing, stroke, roundness), placed.degrees)
            # From the middle of the block to the middle of the line, which rotates with the block.
            across = x + (letters.shape[1] - block.size[0]) / 2
            down = y + (letters.shape[0] - block.size[1]) / 2
            left = (placed.size[0] - stencil.shape[1]) / 2 + across * cos + down * sin
            top = (placed.size[1] - stencil.shape[0]) / 2 - across * sin + down * cos
            at = placed.at[0] + round(left), placed.at[1] + round(top)
            if box := Overlay.inked(stencil, inks).paint(image, at):
                boxes.append(box if self.box_around == "all" else first_ink_box(stencil, at, box))
        return boxes

    def _legible_inks(
        self, placed: PlacedBlock, backdrop: Backdrop, rng: Random
    ) -> tuple[Backing, list[Ink]]:
        suited = [backing for backing in STYLES[placed.style].backings if backing in self.backings]
        backing = rng.choice(suited or self.backings)
        palette = [WHITE, WHITE, colours.grey(rng.choice((0, 30, 50))), vivid(rng), vivid(rng)]
        palette += [deep(rng), pale(rng)]
        if placed.style in ("subtitle", "meme"):
            palette = [WHITE, WHITE, WHITE, (255, 232, 40)]
        colour = rng.choice(palette)
        if backing in ("none", "shadow"):
            for ink in (colour, rng.choice(palette), WHITE, BLACK):
                if backdrop.contrast(ink, except_for=0.04) >= LEGIBLE:
                    shadow = Ink(BLACK, 0.7 if colours.luma(ink) > 100 else 0.25)
                    return backing, [Ink(ink), shadow, CLEAR]
            # Legibility comes before the recipe's wish for bare letters.
            rescues: list[Backing] = ["plate", "panel"]
            if placed.block.em >= THIN_BELOW:  # an outline clogs smaller letters
                rescues += ["outline", "outline"]
            backing = rng.choice([b for b in rescues if b in self.backings] or ["outline"])
        behind = Ink(colours.opposite(colour))
        if backing != "outline":
            tint = rng.choice((vivid, vivid, deep, pale))(rng)
            fancy = Ink(behind.colour, rng.uniform(0.6, 0.9)) if rng.random() < 0.3 else Ink(tint)
            if backdrop.contrast(colour, fancy, except_for=0) >= LEGIBLE + 20:
                behind = fancy
        return backing, [Ink(colour), behind, CLEAR]


def _backed(letters: Mask, backing: Backing, stroke: int, roundness: float) -> Stencil:
    behind = nothing = np.zeros_like(letters)
    match backing:
        case "outline":
            behind = dilated(letters, stroke)
        case "shadow":
            behind = blurred(shifted(letters, stroke), stroke // 2)
        case "plate" | "panel":
            behind = plate(size_of(letters), roundness if backing == "plate" else 0)
    return cv2.merge([letters, cv2.subtract(behind, letters), nothing])
