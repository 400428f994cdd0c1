"""Detectors as judges of whether an image holds a concept."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from icd_pipeline.data.shards.manifest import Manifest
from icd_pipeline.detectors import Detector
from icd_pipeline.detectors.batch import ImageDetections, detect_batch
from icd_pipeline.detectors.common.runtime import existing
from icd_pipeline.detectors.heatmap.detector import HeatmapDetector
from icd_pipeline.detectors.heatmap.model_file import read_info
from icd_pipeline.records import checksum_files


class BundledJudge(HeatmapDetector):
    """A second fitted network, which shares neither backbone nor photos with the labeller."""

    name: str = "judge"

    def files(self) -> list[Path]:
        return [existing(Path(str(files(__package__))) / "judge.onnx", "judge")]


class Judge:
    """Making one loads its network, so IcdError says at once that the weights cannot be had."""

    def __init__(self, detector: Detector, thresholds: Mapping[str, float]) -> None:
        self.detector, self.thresholds = detector, thresholds
        detector.detect([np.zeros((64, 64, 3), np.uint8)], 1)
        self.name = title(detector)

    def verdicts(self, encoded: Sequence[bytes]) -> list[set[str]]:
        """The concepts in each image."""
        results = detect_batch(encoded, [self.detector], min(self.thresholds.values()))
        return [self._found(result) for result in results]

    def _found(self, result: object) -> set[str]:
        return {
            detection["concept"]
            for detection in (result.detections if isinstance(result, ImageDetections) else ())
            if detection["confidence"] >= self.thresholds.get(detection["concept"], np.inf)
        }

    def labelled(self, manifest: Manifest) -> bool:
        """Whether it made that dataset's labels, so that their blind spots are its own too."""
        if manifest.recipe["captions"]["labels"] == "injected":
            return False
        if weights := self.detector.files():
            return checksum_files(weights) in manifest.fingerprints.values()
        return self.detector.name in manifest.detectors


def title(detector: Detector) -> str:
    """The detector's name, with that of its network."""
    if isinstance(detector, HeatmapDetector):
        (path,) = detector.files()
        return f"{path.name}, a fitted {read_info(path).backbone}"
    parts = [getattr(detector, "model", None), *(path.name for path in detector.files()[:1])]
    network = ", ".join(str(part).removeprefix("hf-hub:") for part in parts if part)
    return f"{detector.name} ({network})" if network else detector.name
