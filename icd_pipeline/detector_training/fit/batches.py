"""Training batches: windows on the examples, with marks drawn in, and the maps to learn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from icd_pipeline.core.images import encode_jpeg, resize, size_of
from icd_pipeline.detector_training.fit.cutouts import CutoutInjector
from icd_pipeline.detector_training.fit.examples import (
    OTHER,
    SURE,
    Boxes,
    Example,
    HardNegative,
    as_boxes,
)
from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detectors.heatmap.model_file import MULTIPLE, STRIDE, zoom
from icd_pipeline.inject import Injector
from icd_pipeline.inject.stamp import StampInjector
from icd_pipeline.records import Pixels, derive_seed

Maps = NDArray[np.float32]
WINDOW = 256
WIDE = 1.75  # times a window's side: most of an image
# The weight of saying that one concept's drawn mark is not another's too. Most marks hold text.
OVERLAP, OVERLAP_WITH_TEXT = 0.2, 0.03
RING = 9  # map pixels across the square by which a guessed box is grown
HARD_SHARE = 0.2  # of the windows show a hard negative, once there are HARD_ENOUGH of those
HARD_ENOUGH = 200
SCARCE_SHARE = 0.2  # of the windows show a marked image, where there are few
MAX_SHARE = 0.9  # an injector that marks every image would leave no clean ones to learn from


@dataclass
class WindowBatches:
    """Batch `step` is a function of the seed, the step and the hard negatives."""

    sources: Sequence[Sequence[Example]]
    injectors: Mapping[str, Injector]
    settings: FitSettings
    seed: int
    hard_negatives: Sequence[HardNegative] = ()

    def __post_init__(self) -> None:
        self._marked = [
            example for source in self.sources for example in source if example.is_marked()
        ]
        self._is_scarce = any(
            isinstance(drawn, CutoutInjector) for drawn in self.injectors.values()
        )
        # One owner's mark is never mirrored, and its colours help to tell it from others.
        has_logos = any(isinstance(drawn, StampInjector) for drawn in self.injectors.values())
        self._variety = 0 if has_logos or self._is_scarce else 1

    def __getitem__(self, step: int) -> list[np.ndarray]:
        """Pixels, and for each concept the share of each map pixel under a box, and its weight."""
        rng = Random(derive_seed(self.seed, "fit", step))
        # Small windows hold more marks for their cost. Wide ones show where an image ends and what
        # else it holds, which is how a credit differs from a caption.
        usual, every = min(WINDOW, self.settings.size), self.settings.wide_every
        side = min(usual * WIDE, self.settings.size) if step % every == every - 1 else usual
        count = max(1, round(self.settings.batch_size * (usual / side) ** 2))
        windows = [
            self._window(*self._subject(rng), int(side) // MULTIPLE * MULTIPLE, rng)
            for _ in range(count)
        ]
        return [np.stack(part) for part in zip(*windows, strict=True)]

    def _subject(self, rng: Random) -> tuple[Example, Sequence[float]]:
        """An example, perhaps with marks drawn in, and the box that a window is to show."""
        if rng.random() < HARD_SHARE * min(1, len(self.hard_negatives) / HARD_ENOUGH):
            odds = [negative.strength + 0.1 for negative in self.hard_negatives]
            [negative] = rng.choices(self.hard_negatives, odds)
            return negative.example, negative.box
        [source] = rng.choices(self.sources, [source.weight for source in self.settings.sources])
        is_picked = self._is_scarce and rng.random() < SCARCE_SHARE
        example = rng.choice(self._marked if is_picked else source)
        damping = 0.3 if example.is_marked() else 1
        injectors = {
            concept: injector
            for concept, injector in self.injectors.items()
            if rng.random() < min(injector.share, MAX_SHARE) * damping
        }
        if injectors:
            bare, example = example.pixels, example.with_marks(injectors, rng)
            # Injectors see to it that a mark shows; the web does not.
            if not self._is_scarce and rng.random() < 0.3:
                strength = rng.uniform(0.45, 1)
                cv2.addWeighted(example.pixels, strength, bare, 1 - strength, 0, example.pixels)
        return example, _focus(example, rng)

    def _window(
        self, example: Example, focus: Sequence[float], side: int, rng: Random
    ) -> tuple[Pixels, Maps, Maps]:
        scale = zoom(size_of(example.pixels), self.settings.size)
        matrix = _choose_view(example.pixels, focus, scale, side, self._variety, rng)
        pixels = _render(example.pixels, matrix, side, self._variety, rng)

        real = np.stack([_cover(boxes, matrix, side) for boxes in example.boxes.values()])
        injected = map(example.injected.get, example.boxes)
        drawn = np.stack([_cover(boxes, matrix, side) for boxes in injected])
        weights = np.stack([np.full_like(real[0], trust) for trust in example.trust.values()])
        for index, concept in enumerate(example.boxes):
            # A guess says nothing of the rest of the image, but a clean ring holds its outline.
            if concept in example.unboxed:
                weights[index] *= cv2.dilate(real[index], np.ones((RING, RING))) > 0.5
            weights[index] *= 1 - _cover(example.blind.get(concept), matrix, side)
        targets = np.maximum(real, drawn)
        under_another = (drawn.max(0) > 0) & (targets == 0)
        for index, concept in enumerate(example.boxes):
            overlap = OVERLAP_WITH_TEXT if concept == "text" else OVERLAP
            weights[index, under_another[index]] *= overlap
        other = _cover(example.injected.get(OTHER), matrix, side)
        return pixels, targets, np.where((drawn > 0) | (other > 0), np.float32(SURE), weights)


def _focus(example: Example, rng: Random) -> list[float]:
    """What the window is to show part of: mostly a box, and a real one before a drawn one."""
    groups = [(boxes, 6 * example.trust[name] ** 2) for name, boxes in example.boxes.items()]
    groups += [(boxes, 2) for boxes in example.injected.values()]
    groups += [(as_boxes([(0, 0, *size_of(example.pixels))]), 0.5)]
    candidates, odds = zip(*[(boxes, odds) for boxes, odds in groups if len(boxes)], strict=True)
    [chosen] = rng.choices(candidates, odds)
    return rng.choice(chosen.tolist())


def _choose_view(
    pixels: Pixels, focus: Sequence[float], scale: float, side: int, variety: int, rng: Random
) -> NDArray[np.float64]:
    """The affine map from the image to a window, turned, mirrored and scaled at random."""
    if scale > 1 and rng.random() < 0.3:  # a small image also stands in for large, sharp ones
        scale **= 0.3
    scale *= math.exp(rng.triangular(-0.45, 0.35, 0))
    if side > WINDOW and rng.random() < 0.75:  # so that the window's edges are the image's
        scale = max(scale, min(1.03 * side / min(size_of(pixels)), 1.5 * scale))
    stretch = math.exp(rng.gauss(0, 0.08))
    scales = np.array([scale * stretch, scale / stretch])
    size, half = np.array(size_of(pixels)), side / 2 / scales
    x0, y0, x1, y1 = focus
    centre = np.array([rng.uniform(x0, x1), rng.uniform(y0, y1)])
    centre += half * [rng.uniform(-0.7, 0.7), rng.uniform(-0.7, 0.7)]
    centre = centre.clip(np.minimum(half, size - half), np.maximum(half, size - half))

    angle = math.radians(rng.uniform(-7, 7) if rng.random() < 0.25 else 0)
    angle += math.pi / 2 * (rng.randrange(4) if rng.random() < 0.12 * variety else 0)
    cos, sin = math.cos(angle), math.sin(angle)
    mirror = -1 if rng.random() < 0.25 * variety else 1
    linear = np.array([[cos, -sin], [sin, cos]]) * scales * [mirror, 1]
    return np.column_stack([linear, side / 2 - linear @ centre])


def _render(
    pixels: Pixels, matrix: NDArray[np.float64], side: int, variety: int, rng: Random
) -> Pixels:
    """The window, as if it had been saved at a lower resolution and then enlarged."""
    scale = math.sqrt(abs(np.linalg.det(matrix[:, :2])))
    shrink = max(1, scale * rng.uniform(0.7, 1.05))
    if rng.random() < 0.15:
        shrink *= rng.uniform(1, 1.6)
    stored = round(side / shrink)
    matrix = matrix * stored / side
    matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV counts from the pixels' centres
    border = [rng.choice([0, 255, rng.randrange(256)])] * 3
    window: np.ndarray = cv2.warpAffine(pixels, matrix, (stored, stored), borderValue=border)
    if rng.random() < 0.65:
        window = _recolour(window, variety, rng)
    if rng.random() < 0.8:
        window = simplejpeg.decode_jpeg(encode_jpeg(window, round(rng.triangular(45, 98, 90))))
    return resize(window, (side, side))


def _recolour(window: np.ndarray, variety: int, rng: Random) -> np.ndarray:
    curve = np.linspace(0, 1, 256)[:, None] ** math.exp(rng.gauss(0, 0.22))
    gains = [rng.gauss(1, 0.04) for _ in range(3)]
    curve = (curve * rng.triangular(0.55, 1.25, 1) + rng.gauss(0, 0.04)) * gains
    window = cv2.LUT(window, (curve.clip(0, 1) * 255).round().astype(np.uint8)[None])
    if rng.random() < 0.15 * variety:  # so that a mark is not known by its colours alone
        window = cv2.transform(window, np.eye(3)[rng.choices(range(3), k=3)])
    return window


def _cover(boxes: Boxes | None, matrix: NDArray[np.float64], side: int) -> Maps:
    """The share of each pixel of the window's heat map that lies under a box."""
    if boxes is None or not len(boxes):
        return np.zeros((side // STRIDE, side // STRIDE), np.float32)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ matrix[:, :2].T + matrix[:, 2]
    # A turned box's corners overstate what it holds, and its inner ellipse understates it.
    reach = np.abs(matrix[:, :2]) * (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
    halves = (reach.sum(2) + np.linalg.norm(reach, axis=2)) / 2
    starts = np.arange(side // STRIDE)
    low, high = (centres - halves)[..., None] / STRIDE, (centres + halves)[..., None] / STRIDE
    share = ((high - starts).clip(0, 1) - (low - starts).clip(0, 1)).astype(np.float32)
    return np.minimum(share[:, 1].T @ share[:, 0], 1)
