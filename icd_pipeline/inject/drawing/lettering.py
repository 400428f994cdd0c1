"""Set a line of text as a mask.

Glyphs are rendered once, at a few sizes, and the line is scaled: FreeType would take longer over
one line than the rest of the pipeline takes over the image.
"""

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from icd_pipeline.core.images import rescale
from icd_pipeline.inject.drawing.overlay import Mask
from icd_pipeline.inject.fonts import Face, face_with, load_font


class Glyph(NamedTuple):
    mask: Mask
    left: int  # from the pen
    top: int  # from the baseline, downwards
    advance: float


class Line(NamedTuple):
    mask: Mask
    baseline: int
    last_run: int  # the column at which it starts


def set_line(*runs: tuple[str, Face], em: float, tracking: float = 0) -> Line:
    """Runs of text side by side. `em` is the font size in pixels; `tracking` is in ems."""
    size = _rendered_size(em)
    placed = []
    pen = last_run = 0.0
    left = right = top = bottom = 0
    for text, face in runs:
        last_run = pen
        for character in text:
            mask, x, y, advance = _glyph(face, size, character)
            if mask.size:
                x += round(pen)
                x1, y1 = x + mask.shape[1], y + mask.shape[0]
                placed.append((mask, x, y, x1, y1))
                left, right = min(left, x), max(right, x1)
                top, bottom = min(top, y), max(bottom, y1)
            pen += advance + tracking * size
    line = np.zeros((max(bottom - top, 1), max(right - left, 1)), np.uint8)
    inked = left
    for mask, x, y, x1, y1 in placed:
        window = line[y - top : y1 - top, x - left : x1 - left]
        if x < inked:
            np.maximum(window, mask, out=window)
        else:
            window[:] = mask
        inked = max(inked, x1)
    scale = em / size
    return Line(rescale(line, scale), round(-top * scale), round((last_run - left) * scale))


def text_width(text: str, face: Face, em: float) -> float:
    """In pixels, at a font size of `em` pixels, without setting the line."""
    size = _rendered_size(em)
    return sum([_glyph(face, size, character).advance for character in text]) * em / size


def _rendered_size(em: float) -> int:
    return (32, 64, 128, 256)[bisect_left((38, 80, 160), em)]


@lru_cache(maxsize=8192)
def _glyph(face: Face, size: int, character: str) -> Glyph:
    font = load_font(face_with(character, face), size)
    rendered, (left, top) = font.getmask2(character, "L", anchor="ls")
    width, height = rendered.size
    mask = np.frombuffer(bytes(rendered), np.uint8).reshape(height, width)
    return Glyph(mask, left, top, font.getlength(character))
