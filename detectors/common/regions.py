"""From a heat map that spans the whole image to boxes in that image's pixels."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.geometry import Box, Size
from icd_pipeline.records import Finding

Heat = NDArray[np.float32]  # rows × columns


class Region(NamedTuple):
    """Connected pixels of a heat map, in the map's own coordinates."""

    box: Box
    area: int
    peak: float
    mean: float


def find_regions(heat: Heat, level: float) -> list[Region]:
    """The 8-connected regions where the heat is at least `level`."""
    hot = heat >= level
    if not hot.any():
        return []
    count, labels, stats, _ = cv2.connectedComponentsWithStats(hot.view(np.uint8))
    owners, values = labels[hot].astype(np.intp), heat[hot]
    sums, peaks = np.bincount(owners, values, count), np.full(count, level, heat.dtype)
    np.maximum.at(peaks, owners, values)
    regions = zip(stats[1:].tolist(), peaks[1:].tolist(), sums[1:].tolist(), strict=True)
    return [
        Region((x, y, x + width, y + height), area, peak, total / area)
        for (x, y, width, height, area), peak, total in regions
    ]


def to_image(box: Box, scaled: np.ndarray, size: Size) -> Box:
    """A box on a map or a scaled copy of an image, as a box inside the image itself."""
    rows, columns = scaled.shape[:2]
    x0, y0, x1, y1 = max(box[0], 0), max(box[1], 0), min(box[2], columns), min(box[3], rows)
    width, height = size
    return x0 * width / columns, y0 * height / rows, x1 * width / columns, y1 * height / rows


def relevance_findings(
    relevance: Heat, concept: str, confidence: float, size: Size, extent: float
) -> list[Finding]:
    """Where a whole-image classifier found its evidence: above `extent` of the map's peak.

    The strongest region gets the classifier's confidence, and the others their share of it.
    """
    peak = float(relevance.max())
    if peak <= 0:  # nothing stands out, so the verdict is about the image as a whole
        return [Finding(concept, confidence, (0, 0, *size))]
    rows, columns = relevance.shape
    smooth = cv2.resize(relevance, (columns * 8, rows * 8), interpolation=cv2.INTER_LINEAR)
    smooth = np.asarray(smooth / smooth.max(), np.float32)
    return [
        Finding(concept, confidence * region.peak, to_image(region.box, smooth, size))
        for region in find_regions(smooth, extent)
    ]
