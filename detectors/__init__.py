"""Detectors: each a small file behind `Detector`."""

from collections.abc import Sequence
from typing import Any

from icd_pipeline.core.geometry import Size, pixel_box
from icd_pipeline.detectors.base import Detector
from icd_pipeline.records import Detection, Finding
from icd_pipeline.system.plugins import find_class

NAMES = {
    "bundled": "icd_pipeline.detectors.heatmap.detector:BundledDetector",
    "fitted": "icd_pipeline.detectors.heatmap.detector:FittedDetector",
    "zxing": "icd_pipeline.detectors.zxing:ZxingDetector",
    "ppocr": "icd_pipeline.detectors.ppocr:PpOcrDetector",
    "easyocr": "icd_pipeline.detectors.easyocr:EasyOcrDetector",
    "yolo": "icd_pipeline.detectors.yolo:YoloDetector",
    "clip": "icd_pipeline.detectors.clip:ClipDetector",
    "classifier": "icd_pipeline.detectors.classifier:ClassifierDetector",
    "nudenet": "icd_pipeline.detectors.nudenet:NudeNetDetector",
}


def parse_detector(given: Any, context: Any = None) -> Detector:
    """An entry of a recipe's `detectors`: a name, a fitted detector's file, or settings."""
    if isinstance(given, Detector):
        return given
    if isinstance(given, str):
        given = {"name": "fitted", "weights": given} if given.endswith(".onnx") else {"name": given}
    if not isinstance(given, dict) or "name" not in given:
        raise ValueError("a detector is a name, or settings with a name, such as {name: zxing}")
    kind = find_class(str(given["name"]), NAMES, Detector)  # type: ignore[type-abstract]
    return kind.model_validate(given, context=context)


def as_detections(findings: Sequence[Finding], detector: str, size: Size) -> list[Detection]:
    """Findings as they are stored: whole pixels inside the image, four digits of confidence."""
    return [
        Detection(
            concept=concept,
            detector=detector,
            confidence=round(float(confidence), 4),
            box=list(inside),
        )
        for concept, confidence, box in findings
        if (inside := pixel_box([float(edge) for edge in box], size))
    ]
