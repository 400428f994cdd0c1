"""Masks to put behind or around lettering."""

import cv2
import numpy as np

from icd_pipeline.core.geometry import Size
from icd_pipeline.inject.drawing.overlay import Mask


def padded(layers: np.ndarray, across: int, down: int) -> np.ndarray:
    """A mask, or a stack of masks, with an empty margin."""
    *planes, height, width = layers.shape
    canvas = np.zeros((*planes, height + 2 * down, width + 2 * across), np.uint8)
    canvas[..., down : down + height, across : across + width] = layers
    return canvas


def plate(size: Size, roundness: float = 0) -> Mask:
    """A filled rectangle; at a roundness of 1 its ends are half circles."""
    mask = np.full(size[::-1], 255, np.uint8)
    if radius := int(min(size) * roundness / 2):
        steps = np.arange(radius, dtype=np.float32) + 0.5
        inside = radius + 0.5 - np.hypot(steps, steps[:, None])
        corner = (255 * inside.clip(0, 1)).astype(np.uint8)
        mask[-radius:, -radius:], mask[:radius, -radius:] = corner, corner[::-1]
        mask[:, :radius] = mask[:, : -radius - 1 : -1]
    return mask


def dilated(mask: Mask, pixels: int) -> Mask:
    if pixels > 6:  # dilation's time grows with the square of the radius
        distance = cv2.distanceTransform(np.less(mask, 128).view(np.uint8), cv2.DIST_L2, 5)
        return (255 * (pixels + 1 - distance).clip(0, 1)).astype(np.uint8)
    return cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * pixels + 1,) * 2))


def shifted(mask: Mask, pixels: int) -> Mask:
    """Moved down and to the right, as a shadow falls."""
    moved = np.zeros_like(mask)
    moved[pixels:, pixels:] = mask[: mask.shape[0] - pixels, : mask.shape[1] - pixels]
    return moved


def blurred(mask: Mask, pixels: int) -> Mask:
    return cv2.blur(mask, (2 * pixels + 1,) * 2)
