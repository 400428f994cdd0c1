"""From images of any size to the arrays that a network takes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import resize, size_of
from icd_pipeline.records import Finding, Pixels

Floats = NDArray[np.float32]
LONGEST_SIDE = 4096


class Normalisation(NamedTuple):
    """Of RGB values from 0 to 1."""

    mean: Sequence[float]
    std: Sequence[float]

    def batch(self, images: Sequence[Pixels]) -> Floats:
        """Images of one size, as batch × 3 × height × width."""
        batch = np.empty((len(images), 3, *images[0].shape[:2]), np.float32)
        for planes, image in zip(batch, images, strict=True):
            planes[:] = cv2.split(image)
        batch -= np.array(self.mean, np.float32)[:, None, None] * 255
        batch *= 1 / (np.array(self.std, np.float32)[:, None, None] * 255)
        return batch


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def reading_size(size: Size, sides: tuple[int, int], stride: int = 32) -> Size:
    """The size at which a text network sees an image: about its shape, in whole strides.

    It is enlarged until its shorter side is `sides[0]`, but at most doubled, since networks find
    lettering in the blur of a tiny image. Its area stays within a square of `sides[1]`.
    """
    scale = min(max(sides[0] / min(size), 1), 2)
    scale = min(scale, sides[1] / math.sqrt(size[0] * size[1]), LONGEST_SIDE / max(size))
    width, height = (max(1, round(length * scale / stride)) * stride for length in size)
    return width, height


def detect_by_size(
    run: Callable[[list[Pixels]], Floats],
    to_findings: Callable[[Floats, Size], list[Finding]],
    images: Sequence[Pixels],
    sides: tuple[int, int],
    on_gpu: bool,
) -> list[list[Finding]]:
    """Run a network on each image at its reading size; `to_findings` gets the output and true size.

    Only images of one size share a batch, as padding would make a result depend on its
    neighbours. On a CPU each goes alone, which stays in the cache and is faster.
    """
    groups: dict[Size, list[int]] = {}
    for index, image in enumerate(images):
        groups.setdefault(reading_size(size_of(image), sides), []).append(index)
    found: list[list[Finding]] = [[] for _ in images]
    for size, indices in groups.items():
        step = max(1, 16 * 512**2 // (size[0] * size[1])) if on_gpu else 1
        for start in range(0, len(indices), step):
            batch = indices[start : start + step]
            outputs = run([resize(images[index], size) for index in batch])
            for index, output in zip(batch, outputs, strict=True):
                found[index] = to_findings(output, size_of(images[index]))
    return found
