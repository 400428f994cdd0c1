"""Turn a watermark's design into a stencil, and choose inks in which it can be seen."""

from collections.abc import Sequence
from random import Random
from typing import Literal

import cv2
import numpy as np

from icd_pipeline.core.images import size_of
from icd_pipeline.inject.drawing.colours import BLACK, WHITE, Backdrop, deep, grey, opposite, vivid
from icd_pipeline.inject.drawing.overlay import Ink, Stencil
from icd_pipeline.inject.drawing.shapes import blurred, dilated, padded, plate, shifted
from icd_pipeline.inject.watermark.emblems import Art

Finish = Literal["plain", "shadow", "outline", "hollow", "emboss", "frame", "plate", "cutout"]
Palette = Literal["white", "grey", "black", "colour"]

# How much of the letters' surroundings the third ink takes up.
_BACKING: dict[Finish, float] = {"shadow": 0.3, "outline": 0.6, "emboss": 0.3, "plate": 1}


def apply_finish(art: Art, finish: Finish, em: float, rng: Random) -> Stencil:
    """The inks are the main one, the accent, and one for whatever lies behind the letters."""
    stroke = max(1, round(em * rng.uniform(0.02, 0.06)))
    if finish in ("frame", "plate", "cutout"):
        art = padded(art, round(em * rng.uniform(0.3, 0.7)), round(em * rng.uniform(0.2, 0.4)))
    elif finish != "plain":
        art = padded(art, 2 * stroke, 2 * stroke)
    main, accent = art
    letters, nothing = cv2.add(main, accent), np.zeros_like(main)
    (width, height), roundness = size_of(main), rng.choice((0, 0, 0.3, 0.5, 1))
    roundness *= min(1, 2 * em / height)  # or the corners would cut into a tall design
    behind = nothing
    match finish:
        case "shadow":
            behind = shifted(letters, stroke)
            if rng.random() < 0.6:
                behind = blurred(behind, stroke)
        case "outline":
            behind = dilated(letters, stroke)
        case "hollow":
            main, accent = cv2.subtract(dilated(letters, stroke), letters), nothing
        case "emboss":  # a lit edge and a shaded one, with little between them
            behind = shifted(letters, stroke)
            main = cv2.addWeighted(letters, 1, behind, -rng.uniform(0.5, 1), 0)
            accent = nothing
        case "frame":
            border = plate((width, height), roundness)
            if min(width, height) > 2 * stroke:
                hole = plate((width - 2 * stroke, height - 2 * stroke), roundness)
                border[stroke:-stroke, stroke:-stroke] &= ~hole
            accent = cv2.max(accent, cv2.subtract(border, main))
        case "plate":
            behind = plate((width, height), roundness)
        case "cutout":
            main, accent = cv2.subtract(plate((width, height), roundness), letters), nothing
    return cv2.merge([main, accent, cv2.subtract(behind, letters)])


def visible_inks(
    backdrop: Backdrop,
    finish: Finish,
    palettes: Sequence[Palette],
    opacity: tuple[float, float],
    em: float,
    rng: Random,
) -> tuple[list[Ink], float]:
    """The first palette that shows, and the least opacity in the range at which it does.

    If none shows even at the top of the range, the one that comes nearest.
    """
    # Thin strokes and busy backgrounds both call for more contrast, in levels of 255.
    needed = (16 + backdrop.busyness) * (1 + 12 / em)
    if finish in ("hollow", "emboss"):
        needed *= 1.4
    tried = []
    for palette in palettes:
        main, accent, behind = _inks(palette, finish, rng)
        around = Ink(behind.colour, behind.alpha * _BACKING.get(finish, 0))
        contrast = backdrop.contrast(main.colour, around, except_for=0.3)
        if accent != main and backdrop.contrast(accent.colour, around, except_for=0.5) < 25:
            accent = main
        tried.append((contrast, [main, accent, behind]))
        # A mark much the colour of its background needs near-full opacity, and then looks solid.
        if contrast * min(opacity[1], 2 * opacity[0]) >= needed:
            break
    contrast, inks = max(tried)
    return inks, min(max(opacity[0], needed / max(contrast, 1)), opacity[1])


def _inks(palette: Palette, finish: Finish, rng: Random) -> tuple[Ink, Ink, Ink]:
    match palette:
        case "white":
            main = accent = WHITE
        case "grey":
            main = accent = grey(rng.randint(90, 200))
        case "black":
            main = accent = grey(rng.choice((0, 0, 30, 60)))
        case "colour":
            accent = vivid(rng)
            main = rng.choice(
                (accent, accent, vivid(rng), deep(rng), WHITE, WHITE, grey(80), BLACK)
            )
    behind = Ink(opposite(main), rng.uniform(0.5, 1))
    if finish == "plate":
        colour = rng.choice((vivid(rng), deep(rng))) if palette == "colour" else grey(70)
        if opposite(colour) == main == WHITE and rng.random() < 0.6:
            behind, accent = Ink(colour), main
        elif rng.random() < 0.5:
            behind = Ink(behind.colour)
    return Ink(main), Ink(accent), behind
