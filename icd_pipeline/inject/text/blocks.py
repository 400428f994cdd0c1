"""The styles of text, and how each is worded and broken into lines."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Literal, NamedTuple

import cv2

from icd_pipeline.core.geometry import Size
from icd_pipeline.inject.drawing.lettering import set_line, text_width
from icd_pipeline.inject.drawing.overlay import Mask, Point
from icd_pipeline.inject.drawing.shapes import padded
from icd_pipeline.inject.fonts import FACES, POSTER, Face, FontKind, pick_face
from icd_pipeline.inject.text import prose

TextStyle = Literal["headline", "subtitle", "label", "paragraph", "meme"]
Backing = Literal["none", "shadow", "outline", "plate", "panel"]
SMALLEST_EM = 11  # pixels
THIN_BELOW = 22  # pixels: smaller letters need a plain, sturdy face to be read


class StyleSpec(NamedTuple):
    weight: float
    words: Callable[[Random], str]
    size: tuple[float, float]  # a stretch of the recipe's range
    max_lines: int
    fonts: list[FontKind]
    backings: list[Backing]
    position: Callable[[Random], tuple[float, float]]
    centred: float = 1
    tilted: float = 0


def _anywhere(rng: Random) -> tuple[float, float]:
    return rng.choice((0, 0.5, 1, rng.random())), rng.choice((0, 1, rng.random(), rng.random()))


STYLES: dict[TextStyle, StyleSpec] = {
    "headline": StyleSpec(
        weight=35,
        words=prose.headline,
        size=(0.45, 1),
        max_lines=3,
        fonts=["heavy", "heavy", "heavy", "sans", "serif", "serif", "script", "display", "light"],
        backings=["none", "none", "none", "shadow", "outline", "panel"],
        position=_anywhere,
        centred=0.5,
        tilted=0.1,
    ),
    "subtitle": StyleSpec(
        weight=17,
        words=prose.sentence,
        size=(0.15, 0.45),
        max_lines=2,
        fonts=["sans", "sans", "heavy"],
        backings=["outline", "outline", "shadow", "plate"],
        position=lambda rng: (0.5, rng.uniform(0.9, 1)),
    ),
    "label": StyleSpec(
        weight=24,
        words=prose.label,
        size=(0.1, 0.7),
        max_lines=1,
        fonts=["heavy", "heavy", "heavy", "sans", "sans", "serif", "display", "mono"],
        backings=["plate", "plate", "plate", "none"],
        position=_anywhere,
        tilted=0.2,
    ),
    "paragraph": StyleSpec(
        weight=15,
        words=lambda rng: " ".join(prose.sentence(rng) for _ in range(rng.randint(2, 3))),
        size=(0, 0.35),
        max_lines=6,
        fonts=["sans", "sans", "sans", "serif", "serif", "mono"],
        backings=["none", "none", "panel"],
        position=_anywhere,
        centred=0.25,
    ),
    "meme": StyleSpec(
        weight=9,
        words=lambda rng: prose.sentence(rng).split(",")[0].rstrip(".").upper(),
        size=(0.5, 0.8),
        max_lines=2,
        fonts=["heavy"],
        backings=["outline"],
        position=lambda rng: (0.5, rng.randint(0, 1)),
    ),
}


class Block(NamedTuple):
    lines: list[Mask]  # each with the margin that a backing needs; stacked, they touch
    em: float
    align: float
    size: Size

    def rows(self, full_width: bool) -> Iterator[tuple[Mask, Point]]:
        """Each line, with its place in the block."""
        y = 0
        for line in self.lines:
            height, width = line.shape
            x = round((self.size[0] - width) * self.align)
            if full_width:
                right = self.size[0] - width - x
                yield cv2.copyMakeBorder(line, 0, 0, x, right, cv2.BORDER_CONSTANT), (0, y)
            else:
                yield line, (x, y)
            y += height


def typeset(
    style: TextStyle, em: float, image: Size, fonts: Sequence[FontKind], rng: Random
) -> Block | None:
    """As much of some text as fits in the image, or None if not even a short word does."""
    spec = STYLES[style]
    kinds = spec.fonts
    if em < THIN_BELOW:
        kinds = [kind for kind in kinds if kind not in ("script", "light", "display")]
    face = pick_face(rng, kinds, fonts)
    if style == "meme" and "heavy" in fonts and rng.random() < 0.7:
        face = POSTER
    text = spec.words(rng)
    if rng.random() < 0.06 and em >= 16:
        text = prose.translated(text, rng)
    if face in FACES["script"] and text.isupper():  # swash capitals run into each other
        text = text.title()
    across = max(2, round(em * (rng.uniform(0.35, 0.7) if style == "label" else 0.25)))
    down = max(1, round(em * (rng.uniform(0.2, 0.35) if style == "label" else 0.13)))
    room = image[0] - 2 * across
    measure = min(room, max(8 * em, room * rng.uniform(0.45 if spec.centred < 1 else 0.8, 1)))
    rows = _wrapped(text, face, em, measure, spec.max_lines) or [rng.choice(prose.SHORT_WORDS)]
    lines, height = [], 0
    for row in rows:
        letters, baseline, _ = set_line((row, face), em=em)
        line = padded(letters, across, down)
        if len(rows) > 1 and not text.isupper():
            line = _on_even_leading(line, baseline + down, em)
        if line.shape[1] > image[0] or height + len(line) > image[1]:
            break
        lines.append(line)
        height += len(line)
    if not lines:
        return typeset(style, em * 0.8, image, fonts, rng) if em * 0.8 >= SMALLEST_EM else None
    align = 0.5 if rng.random() < spec.centred else rng.choice((0, 0, 0, 0, 1))
    return Block(lines, em, align, (max(line.shape[1] for line in lines), height))


def _wrapped(text: str, face: Face, em: float, width: float, max_lines: int) -> list[str]:
    rows: list[str] = []
    space, left = text_width(" ", face, em), 0.0
    for word in text.split():
        length = text_width(word, face, em)
        if space + length <= left:
            rows[-1] += " " + word
            left -= space + length
        elif len(rows) == max_lines:
            break
        elif length <= width:
            rows.append(word)
            left = width - length
    return rows


def _on_even_leading(line: Mask, baseline: int, em: float) -> Mask:
    """A line with no tall or hanging letters still takes the room of one that has them."""
    above = max(round(0.88 * em) - baseline, 0)
    below = max(round(0.34 * em) - (len(line) - baseline), 0)
    return cv2.copyMakeBorder(line, above, below, 0, 0, cv2.BORDER_CONSTANT)
