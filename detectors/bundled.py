"""QR codes, watermarks and text, by the fitted network in bundled.onnx."""

from icd_pipeline.detectors.heatmap.detector import HeatmapDetector
from icd_pipeline.detectors.heatmap.model_file import ModelInfo

CLOSER = 1056  # so that pictures of 1,024 px, which are common, need no second look


class BundledDetector(HeatmapDetector):
    name: str = "bundled"

    def _read_info(self) -> ModelInfo:
        # Set here and not in the file, whose checksum stored datasets compare when they resume.
        info = super()._read_info()
        info.concepts["watermark"] = info.concepts["watermark"].model_copy(update={"tiled": True})
        return info.model_copy(update={"closer": CLOSER})
