"""Run detectors over labelled samples, timing each and gathering its predictions."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.detector_training.score.labelled import Labelled
from icd_pipeline.detector_training.score.predictions import Predictions, Score
from icd_pipeline.detectors import Detector
from icd_pipeline.detectors.batch import ImageDetections, detect_batch
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.records import SUCCESS

BATCH = 16


class Scorer:
    """Where several detectors serve a concept, their union, which a recipe uses, is scored too."""

    def __init__(
        self,
        detectors: Sequence[Detector],
        concepts: Sequence[str],
        captions: CaptionSettings,
        floor: float,
    ) -> None:
        self.floor, self.images = floor, 0
        self.skipped: Counter[str] = Counter()
        self._met_unreviewed = False
        uses = Counter(detector.name for detector in detectors)
        self.detectors = {
            detector.name if uses[detector.name] == 1 else f"{detector.name} {number}": detector
            for number, detector in enumerate(detectors, 1)
            if set(detector.concepts()) & set(concepts)
        }
        self.seconds = dict.fromkeys(self.detectors, 0.0)
        self.predictions: list[Predictions] = []
        for concept in concepts:
            names = [name for name in self.detectors if concept in self.detectors[name].concepts()]
            threshold = captions.threshold_for(concept)
            alone = [[name] for name in names]
            for group in [*alone, names] if len(names) > 1 else alone:
                self.predictions.append(Predictions(group, concept, captions.grid, threshold))

    def run(self, samples: Iterable[Labelled]) -> None:
        """Detect in the samples that have labels, and count the others in `skipped`."""
        usable = filter(self._is_usable, samples)
        while batch := list(islice(usable, BATCH)):
            encoded = [sample.image for sample, _ in batch]
            results = {name: self._detect(name, encoded) for name in self.detectors}
            for index, labelled in enumerate(batch):
                self._add({name: results[name][index] for name in results}, labelled)
        if self._met_unreviewed and not self.images:
            raise IcdError(
                "nothing to score against: the dataset's boxes are a detector's own output, which "
                "is not truth. Review them (`icd review`), give the source's metadata `boxes`, or "
                "use --clean for clean images"
            )

    def scores(self) -> list[Score]:
        """A score for each detector and concept that any image had a label for."""
        return [
            found.score(self.images / sum(self.seconds[name] for name in found.detectors))
            for found in self.predictions
            if len(found.cases("image")[0])
        ]

    def _is_usable(self, labelled: Labelled) -> bool:
        sample, labels = labelled
        if sample.status == SUCCESS and labels:
            return True
        self.skipped["unlabelled" if sample.status == SUCCESS else sample.status] += 1
        self._met_unreviewed |= bool(sample.detections)
        return False

    def _detect(self, name: str, encoded: list[bytes]) -> list[ImageDetections | BadSample]:
        detector = self.detectors[name]
        if not self.seconds[name]:  # loading the model is not part of its speed
            detector.detect([np.zeros((64, 64, 3), np.uint8)], self.floor)
        start = time.perf_counter()
        results = detect_batch(encoded, [detector], self.floor)
        self.seconds[name] += time.perf_counter() - start
        return results

    def _add(self, results: dict[str, ImageDetections | BadSample], labelled: Labelled) -> None:
        detections = {}
        for name, result in results.items():
            if isinstance(result, BadSample):
                self.skipped[result.status] += 1
                return
            size, detections[name] = result
        self.images += 1
        for found in self.predictions:
            if label := labelled.labels.get(found.concept):
                found.add([d for name in found.detectors for d in detections[name]], label, size)
