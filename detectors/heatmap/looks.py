"""A network looks at an image whole, and at a large one again more closely. This joins the two."""

from collections.abc import Sequence

import numpy as np

from icd_pipeline.core.geometry import Box, Size, shared_area
from icd_pipeline.detectors.common.regions import Heat, find_regions
from icd_pipeline.detectors.heatmap.boxes import find_boxes
from icd_pipeline.detectors.heatmap.model_file import STRIDE, Calibration, ModelInfo, input_size
from icd_pipeline.records import Finding

# The closer look is for what the first cannot make out: no thicker than this, in its own pixels.
THICKEST = 80
DOUBT = 1.0  # logits that it must add, as it has several times the area in which to err
OUT_OF_PLACE = 5.0  # logits that a mark must add where it has not been seen before
# A tiled mark: at least so many blobs away from the edges, in three quarters of the image.
FEWEST_TILES, RIM = 4, 0.1
FAINTER = 3.0  # logits under the threshold, at which a blob counts as a tile


def input_sizes(image: Size, info: ModelInfo) -> list[Size]:
    """The size of each look at the image."""
    is_large = 0 < info.closer**2 <= image[0] * image[1]
    return [input_size(image, size) for size in [info.size, info.closer][: 1 + is_large]]


def findings_in(
    looks: Sequence[Heat], concept: str, calibration: Calibration, size: Size, floor: float
) -> list[Finding]:
    """What one concept's maps of an image show; `looks` has one map for each of `input_sizes`."""
    whole, *closer = (doubted_elsewhere(logits, calibration.place) for logits in looks)
    findings = find_boxes(whole, concept, calibration, size, floor)
    if calibration.tiled and findings and _is_tiled(whole, calibration):
        confidence = max(finding.confidence for finding in findings)
        findings.append(Finding(concept, confidence, (0, 0, *size)))
    for logits in closer:
        strict = calibration.model_copy(update={"threshold": calibration.threshold + DOUBT})
        thickest = THICKEST * size[0] / (logits.shape[1] * STRIDE)
        added = [
            small
            for small in find_boxes(logits, concept, strict, size, floor)
            if _thickness(small.box) <= thickest and not _is_known(small, findings)
        ]
        findings = [coarse for coarse in findings if not _is_refined(coarse, added)] + added
    return findings


def doubted_elsewhere(logits: Heat, place: Box | None) -> Heat:
    """The map, lowered outside the mark's usual place if it has one."""
    if place is None:
        return logits
    x0, y0, x1, y1 = (np.tile(logits.shape[::-1], 2) * place).round().astype(int)
    doubted = logits - np.float32(OUT_OF_PLACE)
    doubted[y0:y1, x0:x1] = logits[y0:y1, x0:x1]
    return doubted


def _is_tiled(logits: Heat, calibration: Calibration) -> bool:
    """Most tiles of a stock preview are too faint to find, but a few give away the rest."""
    if logits.max() < calibration.threshold - FAINTER:
        return False
    blobs = find_regions(logits, calibration.outline)
    boxes = [blob.box for blob in blobs if blob.peak >= calibration.threshold - FAINTER]
    centres = np.reshape(boxes, (-1, 2, 2)).mean(1) / logits.shape[::-1]
    inner = centres[(np.abs(centres - 0.5) < 0.5 - RIM).all(1)]
    return len(inner) >= FEWEST_TILES and len(np.unique(inner > 0.5, axis=0)) >= 3


def _thickness(box: Box) -> float:
    return min(box[2] - box[0], box[3] - box[1])


def _is_refined(coarse: Finding, closer: Sequence[Finding]) -> bool:
    """Whether a surer finding of the closer look fills most of its box, and so is the same mark."""
    x0, y0, x1, y1 = coarse.box
    half = (x1 - x0) * (y1 - y0) / 2
    return any(
        confidence > coarse.confidence and shared_area(coarse.box, box) > half
        for _, confidence, box in closer
    )


def _is_known(small: Finding, findings: Sequence[Finding]) -> bool:
    """Whether a finding that is at least as confident holds its centre."""
    x, y = (small.box[0] + small.box[2]) / 2, (small.box[1] + small.box[3]) / 2
    return any(
        confidence >= small.confidence and x0 <= x <= x1 and y0 <= y <= y1
        for _, confidence, (x0, y0, x1, y1) in findings
    )
