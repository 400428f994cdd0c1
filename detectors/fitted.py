"""Any concept, by a file that `icd fit-detector` wrote."""

from pathlib import Path

from icd_pipeline.core.settings import RecipePath
from icd_pipeline.detectors.common.runtime import existing
from icd_pipeline.detectors.heatmap.detector import HeatmapDetector


class FittedDetector(HeatmapDetector):
    name: str = "fitted"
    weights: RecipePath

    def files(self) -> list[Path]:
        return [existing(self.weights, self.name)]
