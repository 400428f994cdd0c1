"""A few boxed marks, cut from their images and drawn onto the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import cv2
import numpy as np
from pydantic import InstanceOf

from icd_pipeline.core.geometry import PixelBox, pixel_box
from icd_pipeline.core.images import rescale, size_of
from icd_pipeline.core.settings import Share
from icd_pipeline.detector_training.fit.examples import Example
from icd_pipeline.inject import Injector
from icd_pipeline.inject.drawing.overlay import Overlay
from icd_pipeline.inject.drawing.placement import Position, top_left
from icd_pipeline.records import Pixels

AROUND = 4  # pixels beside a box, from which the picture behind the mark is guessed
IN_PLACE, SOLID = 0.5, 0.25  # shares: drawn where it was; drawn with the picture behind it
SHOWS = 0.55  # of its contrast must be left on its new background


@dataclass
class Cutout:
    image: Pixels
    box: PixelBox

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> PixelBox | None:
        (x0, y0, x1, y1), (width, height) = self.box, size_of(self.image)
        layer = self.solid() if rng.random() < SOLID else self.lifted()
        scale = (image.size / self.image.size) ** 0.5 * 1.5 ** rng.triangular(-1, 1)
        layer = rescale(layer, min(scale, *np.divide(size_of(image), size_of(layer))))
        if rng.random() < IN_PLACE and not taken:
            x, y = x0 / max(width - (x1 - x0), 1), y0 / max(height - (y1 - y0), 1)
            at = top_left(size_of(layer), size_of(image), x, y)
        else:
            at = Position().find(size_of(layer), size_of(image), rng, taken)
        overlay = Overlay.premultiplied(layer, rng.uniform(0.8, 1))
        behind = image[at[1] : at[1] + len(layer), at[0] : at[0] + layer.shape[1]]
        if not self._shows(overlay, behind):
            return None
        return overlay.paint(image, at)

    def _shows(self, overlay: Overlay, behind: Pixels) -> bool:
        """On white, all that is left of a white mark is the litter that was cut out with it."""
        painted = behind.copy()
        overlay.paint(painted, (0, 0))
        now = np.abs(painted.astype(np.float32) - behind).max(2)
        before = cv2.resize(np.abs(self._seen - self._behind).max(2), size_of(behind))
        return bool((np.minimum(now, before) * before).sum() > SHOWS * np.square(before).sum())

    def solid(self) -> np.ndarray:
        """All of the box as premultiplied RGBA, with soft edges."""
        alpha = cv2.blur(np.ones_like(self._seen[..., 0]), (3, 3), borderType=cv2.BORDER_CONSTANT)
        return np.dstack([self._seen * alpha[..., None], 255 * alpha]).round().astype(np.uint8)

    def lifted(self) -> np.ndarray:
        """The most transparent layer that turns the picture behind the mark into what is seen."""
        seen, behind = self._seen, self._behind
        room = np.where(seen > behind, 255 - behind, behind).clip(32)
        alpha = (np.abs(seen - behind) / room).max(2, keepdims=True).clip(0, 1)
        colour = (seen - behind * (1 - alpha)).clip(0, 255 * alpha)
        return np.dstack([colour, 255 * alpha]).round().astype(np.uint8)

    @cached_property
    def _seen(self) -> np.ndarray:
        x0, y0, x1, y1 = self.box
        return self.image[y0:y1, x0:x1].astype(np.float32)

    @cached_property
    def _behind(self) -> np.ndarray:
        """A guess at the picture behind the mark: the colours around its box, spread inwards."""
        x0, y0, x1, y1 = self.box
        left, top = max(x0 - AROUND, 0), max(y0 - AROUND, 0)
        around = self.image[top : y1 + AROUND, left : x1 + AROUND].astype(np.float32)
        inside = np.s_[y0 - top : y1 - top, x0 - left : x1 - left]
        known = np.ones_like(around)
        known[inside] = 1e-4  # not 0, for a box that fills its image
        reach = (min(x1 - x0, y1 - y0) + 2 * AROUND) | 1
        spread, weight = (
            cv2.GaussianBlur(part, (reach, reach), reach / 4) for part in (around * known, known)
        )
        return (spread / weight)[inside]

    def decoy(self, rng: Random) -> "Cutout | None":
        """A piece of the same size from elsewhere in the image, if there is room for one."""
        x0, y0, x1, y1 = self.box
        size = x1 - x0, y1 - y0
        x, y = Position().find(size, size_of(self.image), rng, [self.box])
        is_clear = abs(x - x0) >= size[0] or abs(y - y0) >= size[1]
        return Cutout(self.image, (x, y, x + size[0], y + size[1])) if is_clear else None


class CutoutInjector(Injector):
    """Draws decoys too, or a network would learn the traces of cutting, and not the mark."""

    kind: str = "cutouts"
    share: Share = 0.75
    marks: list[InstanceOf[Cutout]]
    lone_marks: list[InstanceOf[Cutout]]  # whose images hold no other, and so can give decoys

    @classmethod
    def of(cls, examples: Sequence[Example], concept: str) -> "CutoutInjector":
        by_image = [
            [
                Cutout(example.pixels, inside)
                for box in example.boxes[concept].tolist()
                if (inside := pixel_box(box, size_of(example.pixels)))
            ]
            for example in examples
        ]
        lone_marks = [marks[0] for marks in by_image if len(marks) == 1]
        return cls(marks=[mark for marks in by_image for mark in marks], lone_marks=lone_marks)

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        if self.lone_marks and (decoy := rng.choice(self.lone_marks).decoy(rng)):
            decoy.draw(image, rng, taken)
        boxes: list[PixelBox] = []
        for mark in rng.choices(self.marks, k=rng.randint(2, 4)):
            if box := mark.draw(image, rng, [*taken, *boxes]):
                boxes.append(box)
        return boxes
