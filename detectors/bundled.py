"""QR codes, watermarks and text, by the fitted network in bundled.onnx."""

from icd_pipeline.detectors.heatmap.detector import HeatmapDetector


class BundledDetector(HeatmapDetector):
    name: str = "bundled"
