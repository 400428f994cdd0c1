"""QR codes that a reader can find, by zxing-cpp."""

from collections.abc import Sequence
from typing import ClassVar

import cv2
from pydantic import Field

from icd_pipeline.core.images import shrink_to, size_of
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.regions import to_image
from icd_pipeline.records import Finding, Pixels

# A code that decodes is certain. One that is found but fails its checksum is nearly so.
DECODED, UNREADABLE = 1.0, 0.8


class ZxingDetector(Detector):
    name: str = "zxing"
    max_side: int = Field(default=2048, ge=32, description="larger images are shrunk to this")

    packages: ClassVar = ("zxing-cpp",)
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        return ["qr"]

    def longest_side(self) -> int:
        return self.max_side

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        return [self._read(image, floor) for image in images]

    def _read(self, image: Pixels, floor: float) -> list[Finding]:
        import zxingcpp

        grey = cv2.cvtColor(shrink_to(image, self.max_side), cv2.COLOR_RGB2GRAY)
        findings = []
        formats = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCode)
        for code in zxingcpp.read_barcodes(grey, formats, return_errors=True):
            at = code.position
            corners = at.top_left, at.top_right, at.bottom_right, at.bottom_left
            xs, ys = [corner.x for corner in corners], [corner.y for corner in corners]
            box = to_image((min(xs), min(ys), max(xs), max(ys)), grey, size_of(image))
            findings.append(Finding("qr", DECODED if code.valid else UNREADABLE, box))
        return [finding for finding in findings if finding.confidence >= floor]
