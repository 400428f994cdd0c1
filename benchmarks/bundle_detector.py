"""Make the bundled detector of its first weights, by giving them a closer look and tiled marks.

    python benchmarks/bundle_detector.py first.onnx detectors/bundled.onnx

The weights and thresholds stay as they are.
"""

import sys
from pathlib import Path

from icd_pipeline.detector_training.fit.weights import with_info
from icd_pipeline.detectors.heatmap.model_file import read_info

CLOSER = 1056  # so that pictures of 1,024 px, which are common, need no second look

if __name__ == "__main__":
    first, bundled = map(Path, sys.argv[1:])
    info = read_info(first)
    info.concepts["watermark"] = info.concepts["watermark"].model_copy(update={"tiled": True})
    info = info.model_copy(update={"version": 2, "closer": CLOSER})
    bundled.write_bytes(with_info(first.read_bytes(), info))
