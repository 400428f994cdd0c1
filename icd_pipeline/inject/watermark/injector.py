"""Watermarks like the web's: a design, with a finish, in a layout."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar, get_args

from pydantic import Field, model_validator

from icd_pipeline.core.geometry import PixelBox, Size
from icd_pipeline.core.images import rescale, size_of
from icd_pipeline.core.settings import Range, Share
from icd_pipeline.inject.base import Injector
from icd_pipeline.inject.drawing import placement
from icd_pipeline.inject.drawing.colours import Backdrop
from icd_pipeline.inject.drawing.overlay import Overlay, Point, Stencil, rotated, rotated_size
from icd_pipeline.inject.drawing.placement import Choices, Degrees, Portion, overlap_area
from icd_pipeline.inject.fonts import FontKind
from icd_pipeline.inject.stamp import read_stamp
from icd_pipeline.inject.watermark import names
from icd_pipeline.inject.watermark.designs import SMALLEST_EM, Designer, Style, UsualStyle
from icd_pipeline.inject.watermark.finishes import Finish, Palette, apply_finish, visible_inks
from icd_pipeline.inject.watermark.layouts import (
    LAYOUT_SPECS,
    Layout,
    UsualLayout,
    bar,
    positions,
    tiles,
)
from icd_pipeline.inject.watermark.logo_files import LONGEST, LogoFiles
from icd_pipeline.records import Pixels

T = TypeVar("T")
# How often each is picked, among those that the recipe allows.
_FINISHES: dict[Finish, float] = {
    "plain": 52,
    "shadow": 16,
    "outline": 9,
    "hollow": 3,
    "emboss": 5,
    "frame": 3,
    "plate": 9,
    "cutout": 3,
}
_PALETTES: dict[Palette, float] = {"white": 5, "grey": 1, "black": 1, "colour": 3}
ATTEMPTS = 8
OWN_COLOURS = 0.5  # of the logos from files keep theirs


class PlacedMark(NamedTuple):
    layout: Layout
    finish: Finish
    em: float
    stencil: Stencil  # or a logo in its own colours, as premultiplied RGBA
    spots: list[Point]


class WatermarkInjector(Injector):
    kind: str = "watermark"
    styles: Choices[Style] = get_args(UsualStyle)
    layouts: Choices[Layout] = get_args(UsualLayout)
    finishes: Choices[Finish] = get_args(Finish)
    colours: Choices[Palette] = get_args(Palette)
    fonts: Choices[FontKind] = get_args(FontKind)
    size: Range[Portion] = (0.015, 0.16)
    opacity: Range[Portion] = (0.15, 1)
    rotation: Range[Degrees] = (-45, 45)
    second_mark: Share = 0.1
    # What the style `file` draws. Stored only when given, so that earlier work is still the same.
    logos: LogoFiles | None = Field(default=None, exclude_if=lambda logos: logos is None)

    @model_validator(mode="after")
    def _files_have_logos(self) -> "WatermarkInjector":
        if ("file" in self.styles) != (self.logos is not None):
            raise ValueError("`logos` and the style `file` go together: give both, or neither")
        return self

    def files(self) -> list[Path]:
        paths = self.logos.paths if self.logos else []
        for path in paths:
            read_stamp(path, LONGEST)
        return paths

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        owner = names.brand(rng)
        boxes = self._draw_mark(image, owner, rng, taken, ATTEMPTS)
        if rng.random() < self.second_mark:
            boxes += self._draw_mark(image, owner, rng, [*taken, *boxes], 2, needs_room=True)
        return boxes

    def _draw_mark(
        self,
        image: Pixels,
        owner: names.Brand,
        rng: Random,
        taken: Sequence[PixelBox],
        attempts: int,
        needs_room: bool = False,
    ) -> list[PixelBox]:
        crowded = []
        for _ in range(attempts):
            if placed := self._place(size_of(image), owner, rng, taken):
                if covered := overlap_area(placed.spots[0], size_of(placed.stencil), taken):
                    crowded.append((covered, placed))
                elif boxes := self._paint(image, placed, rng):
                    return boxes
        if needs_room or not crowded:
            return []
        return self._paint(image, min(crowded, key=lambda entry: entry[0])[1], rng)

    def _place(
        self, image: Size, owner: names.Brand, rng: Random, taken: Sequence[PixelBox]
    ) -> PlacedMark | None:
        layout = rng.choices(self.layouts, [LAYOUT_SPECS[name].weight for name in self.layouts])[0]
        spec = LAYOUT_SPECS[layout]
        em = max(placement.log_uniform(self.size, spec.size, rng) * min(image), SMALLEST_EM + 1)
        degrees = 0 if layout == "bar" else placement.pick_rotation(self.rotation, spec.tilted, rng)
        may_turn = self.rotation[0] < 0 < self.rotation[1]
        sideways = layout in ("edge", "bar") and may_turn and rng.random() < 0.15
        degrees, length = (90, image[1]) if sideways else (degrees, image[0])
        room = length * (0.6 if layout == "tiled" else 0.95)
        designer = Designer(rng, owner, self.fonts, em, room, layout == "bar", self.logos)
        finish, stencil = self._design(designer, layout, length)
        across, down = rotated_size(size_of(stencil), degrees)
        scale = min(1, image[0] / across, image[1] / down)
        if em * scale < SMALLEST_EM:
            return None
        stencil = rotated(rescale(stencil, scale), degrees)
        if layout == "tiled":
            stencil, spots = tiles(stencil, image, em, rng)
            tile = size_of(stencil)
            spots = [at for at in spots if not overlap_area(at, tile, taken)] or spots[:1]
            if overlap_area(spots[0], tile, [(0, 0, *image)]) < tile[0] * tile[1] / 2:
                return None  # only the fringes of tiles are left
        else:
            margin = 0 if layout == "bar" else min(image) * rng.uniform(0, spec.margin)
            anchors = positions(layout, sideways, rng)
            places = (placement.top_left(size_of(stencil), image, x, y, margin) for x, y in anchors)
            spots = [placement.least_overlapping(places, size_of(stencil), taken)]
        return PlacedMark(layout, finish, em * scale, stencil, spots)

    def _design(self, designer: Designer, layout: Layout, length: int) -> tuple[Finish, Stencil]:
        rng = designer.rng
        style = _pick(LAYOUT_SPECS[layout].styles, self.styles, rng)
        if layout == "bar":
            return "plate", bar(designer.design(style), designer, length)
        if style == "file" and layout != "tiled" and rng.random() < OWN_COLOURS:
            return "plain", designer.logo_file()
        art = designer.design(style)
        finish = "plain" if style in ("sparkle", "scrawl") else _pick(_FINISHES, self.finishes, rng)
        return finish, apply_finish(art, finish, designer.em, rng)

    def _paint(self, image: Pixels, placed: PlacedMark, rng: Random) -> list[PixelBox]:
        min_opacity = placement.log_uniform(self.opacity, LAYOUT_SPECS[placed.layout].opacity, rng)
        if placed.stencil.shape[2] == 4:
            opacity = min(2 * min_opacity, self.opacity[1])
            box = Overlay.premultiplied(placed.stencil, opacity).paint(image, placed.spots[0], 0.4)
            return [box] if box else []
        backdrop = Backdrop(image, placed.spots[0], size_of(placed.stencil))
        first = _pick(_PALETTES, self.colours, rng)
        if min_opacity < 0.5 and "white" in self.colours and rng.random() < 0.6:
            first = "white"  # as most faint marks are
        palettes = [first, first, *rng.sample(self.colours, len(self.colours))]
        opacities = min_opacity, self.opacity[1]
        inks, opacity = visible_inks(backdrop, placed.finish, palettes, opacities, placed.em, rng)
        overlay = Overlay.inked(placed.stencil, inks, opacity)
        must_show = 0.01 if placed.finish == "plate" else 0.1
        return [box for at in placed.spots if (box := overlay.paint(image, at, must_show))]


def _pick(weights: Mapping[T, float], allowed: Sequence[T], rng: Random) -> T:
    return rng.choices(allowed, [weights[choice] for choice in allowed])[0]
