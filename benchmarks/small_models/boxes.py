"""Detectors made worse on purpose, to measure how exact and complete boxes need to be."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from icd_pipeline.core.geometry import Box, Size
from icd_pipeline.core.images import decode, size_of
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.records import Finding, Pixels, checksum


class LooseBoxes(Detector):
    """Another detector's boxes, each moved until it has this IoU with where it was."""

    name: str = "small_models.boxes:LooseBoxes"
    detector: SerializeAsAny[Detector]
    iou: float = Field(default=0.4, gt=0, le=1)

    @field_validator("detector", mode="before")
    @classmethod
    def _parsed(cls, given: Any, info: ValidationInfo) -> Detector:
        return parse_detector(given, info.context)

    def concepts(self) -> list[str]:
        return self.detector.concepts()

    def files(self) -> list[Path]:
        return self.detector.files()

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        results = []
        for image, findings in zip(images, self.detector.detect(images, floor), strict=True):
            rng, size = Random(checksum(image.tobytes())), size_of(image)
            moved = [found._replace(box=self._moved(found.box, size, rng)) for found in findings]
            results.append(moved)
        return results

    def _moved(self, box: Box, size: Size, rng: Random) -> Box:
        """Towards the middle, so that the border cuts none of it off."""
        shared, split = 2 * self.iou / (1 + self.iou), rng.random()
        x0, y0, x1, y1 = box
        across = math.copysign((1 - shared**split) * (x1 - x0), size[0] - x0 - x1)
        down = math.copysign((1 - shared ** (1 - split)) * (y1 - y0), size[1] - y0 - y1)
        return x0 + across, y0 + down, x1 + across, y1 + down


class WholeImage(LooseBoxes):
    """Boxes as a classifier would give them, so that a mark covers every cell."""

    def _moved(self, box: Box, size: Size, rng: Random) -> Box:
        return 0, 0, *size


class Forgetful(Detector):
    """Finds the marks injected into a dataset, but overlooks a share of its images altogether."""

    name: str = "small_models.boxes:Forgetful"
    dataset: Path
    missed: float

    def concepts(self) -> list[str]:
        return Dataset(self.dataset).manifest.concepts

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        keys = [checksum(image.tobytes()) for image in images]
        return [self._truth[key] if Random(key).random() >= self.missed else [] for key in keys]

    @cached_property
    def _truth(self) -> dict[str, list[Finding]]:
        dataset = Dataset(self.dataset)
        rows = list(dataset.rows())
        return {
            checksum(decode(encoded)[0].tobytes()): [
                Finding(mark["concept"], 1, tuple(mark["box"])) for mark in row["injected"]
            ]
            for row, encoded in zip(rows, dataset.images(rows), strict=True)
        }
