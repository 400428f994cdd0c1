"""Text, by the PP-OCR detection network that rapidocr's wheel holds."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.settings import Range, RecipePath
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.inputs import Floats, Normalisation, detect_by_size
from icd_pipeline.detectors.common.regions import Heat, find_regions, to_image
from icd_pipeline.detectors.common.runtime import existing, open_session, package_file
from icd_pipeline.records import Finding, Pixels

NORMALISATION = Normalisation([0.5] * 3, [0.5] * 3)
CORE_LEVEL = 0.3
# The network marks only the core of a line. The box is wider by GROWTH × the core's area over its
# perimeter, plus PADDING pixels: tighter than rapidocr's, which leaves room for the recogniser.
GROWTH, PADDING = 0.6, 2
LUMP_PIXELS, LUMP_ASPECT = 48, 4  # thicker than this, and less than this many times as long


class PpOcrDetector(Detector):
    name: str = "ppocr"
    weights: RecipePath | None = Field(default=None, description="another PP-OCR detector's ONNX")
    side: Range[Annotated[int, Field(ge=32, le=4096)]] = (512, 1024)

    packages: ClassVar = ("rapidocr", "onnxruntime")
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        return ["text"]

    def files(self) -> list[Path]:
        if self.weights:
            return [existing(self.weights, self.name)]
        return [package_file("rapidocr", "models/PP-OCRv*_det_*.onnx")]

    @cached_property
    def _session(self) -> Any:
        return open_session(self.files()[0])

    def longest_side(self) -> int:
        return 2 * self.side[1]

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        on_gpu = "CUDAExecutionProvider" in self._session.get_providers()
        return detect_by_size(self._run, partial(_lines, floor=floor), images, self.side, on_gpu)

    def _run(self, images: list[Pixels]) -> Floats:
        decoy = _decoy(images[0].shape[1])
        batch = NORMALISATION.batch([np.vstack([image, decoy]) for image in images])
        (heat,) = self._session.run(None, {self._session.get_inputs()[0].name: batch[:, ::-1]})
        return heat[:, 0, : -len(decoy)]


@cache
def _decoy(width: int) -> Pixels:
    """A line of print to put below an image.

    The network expects text in every image. Where there is none it boxes the main subject, with
    full confidence, in two photos out of three. With some real text in view, it does not.
    """
    strip = Image.new("RGB", (width, 32), "white")
    words = "The quick brown fox jumps over the lazy dog. " * 4
    ImageDraw.Draw(strip).text((8, 16), words, "black", ImageFont.load_default(18), anchor="lm")
    return np.array(strip)


def _lines(heat: Heat, size: Size, floor: float) -> list[Finding]:
    findings = []
    for (x0, y0, x1, y1), area, _, mean in find_regions(heat, CORE_LEVEL):
        length = math.hypot(x1 - x0, y1 - y0)  # so that a tilted line measures like a level one
        thickness = area / length
        # A large lump that is no line is far more often a product on white than a giant letter.
        is_lump = thickness > max(LUMP_PIXELS, length / LUMP_ASPECT)
        confidence = mean / 2 if is_lump else mean
        if confidence >= floor and min(x1 - x0, y1 - y0) >= 3:
            margin = PADDING + GROWTH * area / (2 * (length + thickness))
            box = x0 - margin, y0 - margin, x1 + margin, y1 + margin
            findings.append(Finding("text", confidence, to_image(box, heat, size)))
    return findings
