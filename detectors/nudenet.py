"""Exposed body parts, by the network in NudeNet's wheel. It is AGPL, and so an extra."""

import ast
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import rescale, size_of
from icd_pipeline.core.settings import RecipePath
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.classes import ClassMap, class_indices
from icd_pipeline.detectors.common.inputs import Floats, Normalisation
from icd_pipeline.detectors.common.regions import to_image
from icd_pipeline.detectors.common.runtime import (
    existing,
    open_session,
    package_file,
    require_extra,
)
from icd_pipeline.records import Finding, Pixels

# Not faces, covered parts, or the bare feet, armpits, bellies and men's chests of any beach.
EXPLICIT = (
    "ANUS_EXPOSED",
    "BUTTOCKS_EXPOSED",
    "FEMALE_BREAST_EXPOSED",
    "FEMALE_GENITALIA_EXPOSED",
    "MALE_GENITALIA_EXPOSED",
)
MAX_OVERLAP = 0.45


class NudeNetDetector(Detector):
    name: str = "nudenet"
    classes: ClassMap = Field(default=dict.fromkeys(EXPLICIT, "unsafe"), min_length=1)
    weights: RecipePath | None = Field(default=None, description="another, such as 640m.onnx")
    side: int = Field(default=320, ge=32, le=2048, multiple_of=32)

    packages: ClassVar = ("nudenet", "onnxruntime")
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        return list(dict.fromkeys(self.classes.values()))

    def files(self) -> list[Path]:
        require_extra("nudenet", "nudenet")
        if self.weights:
            return [existing(self.weights, self.name)]
        return [package_file("nudenet", "320n.onnx")]

    @cached_property
    def _session(self) -> Any:
        return open_session(self.files()[0])

    @cached_property
    def _groups(self) -> dict[str, list[int]]:
        names = self._session.get_modelmeta().custom_metadata_map.get("names", "{}")
        return class_indices(self.classes, list(ast.literal_eval(names).values()))

    def longest_side(self) -> int:
        return self.side

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        if not images:
            return []
        scaled = [rescale(image, self.side / max(size_of(image))) for image in images]
        squares = np.zeros((len(images), self.side, self.side, 3), np.uint8)
        for square, image in zip(squares, scaled, strict=True):
            square[: image.shape[0], : image.shape[1]] = image
        # Blue first, as NudeNet's classes code feeds it, so that published thresholds carry over.
        batch = Normalisation([0] * 3, [1] * 3).batch(list(squares))[:, ::-1]
        (outputs,) = self._session.run(None, {self._session.get_inputs()[0].name: batch})
        return [
            self._findings(output.T, small, size_of(image), floor)
            for output, small, image in zip(outputs, scaled, images, strict=True)
        ]

    def _findings(self, anchors: Floats, small: Pixels, size: Size, floor: float) -> list[Finding]:
        """An anchor is a centre, a size and each class's score."""
        scores, best = anchors[:, 4:].max(1), anchors[:, 4:].argmax(1)
        findings = []
        for concept, classes in self._groups.items():
            chosen = np.isin(best, classes) & (scores >= floor)
            centres, sides = anchors[chosen, :2], anchors[chosen, 2:4]
            boxes = np.hstack([centres - sides / 2, sides]).tolist()
            confidences = scores[chosen].tolist()
            for index in cv2.dnn.NMSBoxes(boxes, confidences, 0, MAX_OVERLAP):
                x, y, width, height = boxes[index]
                box = to_image((x, y, x + width, y + height), small, size)
                if box[0] < box[2] and box[1] < box[3]:  # else it lies in the padding
                    findings.append(Finding(concept, confidences[index], box))
        return findings
