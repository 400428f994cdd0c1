"""Run detectors over encoded images, and give what they find in each image's found pixels."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

from icd_pipeline.core import images
from icd_pipeline.core.geometry import Size, View
from icd_pipeline.detectors import Detector, as_detections
from icd_pipeline.errors import BadSample, memory_advice
from icd_pipeline.records import Detection, Finding, Pixels

MAX_DETECTIONS = 2000  # for one image; the most confident are kept
_ONE_AT_A_TIME = threading.Lock()


class ImageDetections(NamedTuple):
    size: Size  # of the upright image
    detections: list[Detection]


def detect_batch(
    encoded: Sequence[bytes], detectors: Sequence[Detector], floor: float
) -> list[ImageDetections | BadSample]:
    """For each encoded image, all detections of at least `floor`, or why it cannot be read."""
    batch = _Batch(encoded, detectors)
    if not detectors:
        batch.decode(range(len(encoded)))
    detections: list[list[Detection]] = [[] for _ in encoded]
    for detector in detectors:
        with (
            nullcontext() if detector.thread_safe else _ONE_AT_A_TIME,
            memory_advice("try fewer --workers"),
        ):
            by_image = batch.find(detector, floor)
        for index, findings in by_image.items():
            sure = [finding for finding in findings if finding[1] >= floor]
            detections[index] += as_detections(sure, detector.name, batch.sizes[index])
    return [
        batch.faults.get(index) or ImageDetections(batch.sizes[index], _capped(found))
        for index, found in enumerate(detections)
    ]


class _Batch:
    """Images stay encoded until a detector needs pixels: one on a GPU may decode them there."""

    def __init__(self, encoded: Sequence[bytes], detectors: Sequence[Detector]) -> None:
        self._encoded = encoded
        self._least = max((detector.least_side() for detector in detectors), default=16)
        self._longest = max((detector.longest_side() for detector in detectors), default=16)
        self._pixels: dict[int, Pixels] = {}
        sizes = enumerate(map(images.plain_jpeg_size, encoded))
        self.sizes = {index: size for index, size in sizes if size}
        self._plain = list(self.sizes)
        self.faults: dict[int, BadSample] = {}

    def decode(self, indices: Iterable[int]) -> dict[int, Pixels]:
        """Those of the images that can be decoded."""
        wanted = list(indices)
        for index in set(wanted) - self._pixels.keys() - self.faults.keys():
            try:
                decoded = _decode_within(self._encoded[index], self._least, self._longest)
                self._pixels[index], self.sizes[index] = decoded
            except BadSample as error:
                self.faults[index] = error
        return {index: self._pixels[index] for index in wanted if index in self._pixels}

    def find(self, detector: Detector, floor: float) -> dict[int, list[Finding]]:
        jpegs = [self._encoded[index] for index in self._plain]
        direct = detector.detect_jpegs(jpegs, floor) if jpegs else None
        found = dict(zip(self._plain, direct, strict=True)) if direct else {}
        rest = self.decode(index for index in range(len(self._encoded)) if index not in found)
        answers = detector.detect(list(rest.values()), floor) if rest else []
        for (index, pixels), findings in zip(rest.items(), answers, strict=True):
            back = View((0, 0, *images.size_of(pixels)), self.sizes[index])
            found[index] = [
                Finding(concept, confidence, moved)
                for concept, confidence, box in findings
                if (moved := back.move(box))
            ]
        return found


def _capped(detections: list[Detection]) -> list[Detection]:
    if len(detections) <= MAX_DETECTIONS:
        return detections
    return sorted(detections, key=lambda detection: -detection["confidence"])[:MAX_DETECTIONS]


def _decode_within(data: bytes, least: int, longest: int) -> tuple[Pixels, Size]:
    """No larger than the detectors can use, which also bounds a batch's memory."""
    pixels, size = images.decode(data, at_least=least)
    scale = longest / max(images.size_of(pixels))
    return images.rescale(pixels, scale) if scale < 0.5 else pixels, size
