"""Detectors, which find concepts in images.

To add one, write one file here with a subclass of `Detector`; zxing.py is a short example.
The file's name is the detector's name in recipes, and it is imported only when a recipe names it.
This top-level folder installs as `icd_pipeline.detectors`, where a link stands for it.
"""

from collections.abc import Sequence
from typing import Any

from icd_pipeline.core.geometry import Size, pixel_box
from icd_pipeline.detectors.base import Detector
from icd_pipeline.records import Detection, Finding
from icd_pipeline.system.plugins import find_class, plugin_files

NAMES = plugin_files(__name__)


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
        Detection(concept=concept, detector=detector, confidence=round(float(score), 4), box=[*box])
        for concept, score, edges in findings
        if (box := pixel_box([float(edge) for edge in edges], size))
    ]
