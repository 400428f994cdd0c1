"""From one concept's map of logits to calibrated boxes."""

import math

import cv2
import numpy as np

from icd_pipeline.core.geometry import Box, Size
from icd_pipeline.detectors.common.regions import Heat, Region, find_regions, to_image
from icd_pipeline.detectors.heatmap.model_file import Calibration
from icd_pipeline.records import Finding

# Confidence rises more slowly than the network's own odds, so that faint evidence stays above a
# recipe's floor, and images can still be ranked by it.
SLOPE = 0.6
WEAKER = 1.5  # logits under the outline, at which blobs that do not reach it are boxed
# A blob that fills less of its box than this, such as a ragged paragraph, is cut into pieces.
FULL, CUTS, SMALLEST_CUT = 0.8, 4, 8


def find_boxes(
    logits: Heat, concept: str, calibration: Calibration, size: Size, floor: float
) -> list[Finding]:
    """A box for each blob, or for each piece of one; its peak gives the confidence."""
    top, outline = float(logits.max()), calibration.outline
    if _confidence(top, calibration) < floor:
        return []
    strong = find_regions(logits, outline)
    peaked = [(blob.peak, box) for blob in strong for box in _blob_boxes(logits, blob, outline)]
    weak = [blob for blob in find_regions(logits, outline - WEAKER) if blob.peak < outline]
    if not strong and not weak:  # all that is left is noise, whose height still ranks the image
        weak = [max(find_regions(logits, top - WEAKER), key=lambda blob: blob.peak)]
    peaked += [(blob.peak, blob.box) for blob in weak]
    return [
        Finding(concept, confidence, _rounded_inwards(to_image(box, logits, size)))
        for peak, box in peaked
        if (confidence := _confidence(peak, calibration)) >= floor
    ]


def _rounded_inwards(box: Box) -> Box:
    """The map's pixels end on the borders of cells, and rounding must not spill over those."""
    x0, y0, x1, y1 = math.ceil(box[0]), math.ceil(box[1]), int(box[2]), int(box[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else box


def _confidence(peak: float, calibration: Calibration) -> float:
    return 0.5 + math.tanh((peak - calibration.threshold) * SLOPE / 2) / 2


def _blob_boxes(logits: Heat, blob: Region, level: float) -> list[Box]:
    x0, y0, x1, y1 = map(int, blob.box)
    if blob.area >= FULL * (x1 - x0) * (y1 - y0) or max(x1 - x0, y1 - y0) < SMALLEST_CUT:
        return [blob.box]
    # Its neighbours may reach into its box.
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (logits[y0:y1, x0:x1] >= level).view(np.uint8)
    )
    widest = (stats[1:, cv2.CC_STAT_WIDTH] * stats[1:, cv2.CC_STAT_HEIGHT]).argmax()
    return _pieces(labels == 1 + widest, x0, y0, CUTS)


def _pieces(mask: np.ndarray, x: int, y: int, cuts: int) -> list[Box]:
    """Boxes that together cover the mask, whose corner is at (x, y), and little else."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    mask, x, y = mask[top : top + height, left : left + width], x + left, y + top
    is_large = min(width, height) > 1 and max(width, height) >= SMALLEST_CUT
    if cuts and is_large and mask.mean() < FULL:
        (by_row, row), (by_column, column) = _best_cut(mask), _best_cut(mask.T)
        if min(by_row, by_column) < 0.85 * mask.size:
            row, column = (row, 0) if by_row <= by_column else (0, column)
            first, second = mask[: row or None, : column or None], mask[row:, column:]
            return _pieces(first, x, y, cuts - 1) + _pieces(second, x + column, y + row, cuts - 1)
    return [(x, y, x + width, y + height)]


def _best_cut(mask: np.ndarray) -> tuple[int, int]:
    """The least area of two boxes, one over the other, that cover the mask; and where they meet."""
    rows, columns = mask.shape
    filled = mask.any(1)
    starts = np.where(filled, mask.argmax(1), columns)
    ends = np.where(filled, columns - mask[:, ::-1].argmax(1), 0)
    above, below = (
        (np.maximum.accumulate(ends[::way]) - np.minimum.accumulate(starts[::way]))
        * np.arange(1, rows + 1)
        for way in (1, -1)
    )
    areas = above[:-1] + below[::-1][1:]
    return int(areas.min()), int(areas.argmin()) + 1
