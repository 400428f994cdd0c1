"""One detector's answers for one concept, gathered image by image beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from icd_pipeline.core.geometry import Grid, Size
from icd_pipeline.detector_training.score.labelled import Label
from icd_pipeline.detector_training.score.metrics import Rates, cell_scores, cell_truth, rates
from icd_pipeline.records import Detection

Level = Literal["cell", "image"]


class Score(BaseModel):
    detector: str
    concept: str
    threshold: float
    cell: Rates | None  # None where the labels do not say where the concept is
    image: Rates
    images_per_second: float


@dataclass
class Predictions:
    detectors: Sequence[str]  # by name; of several, the union of their detections is scored
    concept: str
    grid: Grid
    threshold: float

    def __post_init__(self) -> None:
        self.name = " + ".join(self.detectors)
        self._scores: dict[Level, list[np.ndarray]] = {"cell": [], "image": []}
        self._truth: dict[Level, list[np.ndarray]] = {"cell": [], "image": []}

    def add(self, detections: Sequence[Detection], label: Label, size: Size) -> None:
        found = [(d["confidence"], d["box"]) for d in detections if d["concept"] == self.concept]
        scores = cell_scores(found, size, self.grid)
        self._scores["image"].append(scores.max(keepdims=True))
        self._truth["image"].append(np.array([label.present]))
        if label.boxes is not None:
            self._scores["cell"].append(scores)
            self._truth["cell"].append(cell_truth(label.boxes, size, self.grid))

    def cases(self, level: Level) -> tuple[np.ndarray, np.ndarray]:
        """Scores and truth. Cells are pooled over all images."""
        scores, truth = self._scores[level], self._truth[level]
        return np.concatenate([np.zeros(0), *scores]), np.concatenate([np.zeros(0, bool), *truth])

    def score(self, images_per_second: float) -> Score:
        cell, image = (rates(*self.cases(level), self.threshold) for level in self._scores)
        return Score(
            detector=self.name,
            concept=self.concept,
            threshold=self.threshold,
            cell=cell if cell.positives else None,
            image=image,
            images_per_second=images_per_second,
        )
