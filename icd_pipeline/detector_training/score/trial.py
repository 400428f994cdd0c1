"""Run detectors over labelled samples, timing each and tallying its answers."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.detector_training.score.labelled import Label, Labelled
from icd_pipeline.detector_training.score.tally import Score, Tally
from icd_pipeline.detectors import Detector
from icd_pipeline.detectors.batch import Inspected, inspect
from icd_pipeline.errors import BadSample
from icd_pipeline.records import SUCCESS

BATCH = 16


class Trial:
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
        uses = Counter(detector.name for detector in detectors)
        self.detectors = {
            one.name if uses[one.name] == 1 else f"{one.name} {number}": one
            for number, one in enumerate(detectors, 1)
            if set(one.concepts()) & set(concepts)
        }
        self.seconds = dict.fromkeys(self.detectors, 0.0)
        self.teams: dict[Tally, list[str]] = {}
        for concept in concepts:
            names = [name for name, one in self.detectors.items() if concept in one.concepts()]
            for team in [[name] for name in names] + ([names] if len(names) > 1 else []):
                threshold = captions.threshold_for(concept)
                self.teams[Tally(" + ".join(team), concept, captions.grid, threshold)] = team

    def run(self, samples: Iterable[Labelled]) -> None:
        usable = filter(self._is_usable, samples)
        while batch := list(islice(usable, BATCH)):
            encoded = [one.sample.image for one in batch]
            results = {name: self._inspect(name, encoded) for name in self.detectors}
            for index, (_, labels) in enumerate(batch):
                self._add({name: own[index] for name, own in results.items()}, labels)

    def scores(self) -> list[Score]:
        return [
            tally.score(self.images / sum(self.seconds[name] for name in team))
            for tally, team in self.teams.items()
            if tally.images
        ]

    def _is_usable(self, one: Labelled) -> bool:
        if one.sample.status == SUCCESS and one.labels:
            return True
        self.skipped["unlabelled" if one.sample.status == SUCCESS else one.sample.status] += 1
        return False

    def _inspect(self, name: str, encoded: list[bytes]) -> list[Inspected | BadSample]:
        detector = self.detectors[name]
        if not self.seconds[name]:  # loading the model is not part of its speed
            detector.detect([np.zeros((64, 64, 3), np.uint8)], self.floor)
        start = time.perf_counter()
        results = inspect(encoded, [detector], self.floor)
        self.seconds[name] += time.perf_counter() - start
        return results

    def _add(self, results: Mapping[str, Inspected | BadSample], labels: dict[str, Label]) -> None:
        found = {}
        for name, result in results.items():
            if isinstance(result, BadSample):
                self.skipped[result.status] += 1
                return
            size, found[name] = result
        self.images += 1
        for tally, team in self.teams.items():
            if label := labels.get(tally.concept):
                tally.add([one for name in team for one in found[name]], label, size)
