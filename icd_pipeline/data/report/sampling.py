"""Choose the gallery's samples, so that rare concepts and doubtful detections are among them."""

import math
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.lots import Reservoir
from icd_pipeline.data.report.batches import Batch
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.records import Row

NEAR = 0.05  # of a threshold
# Where images cannot be fetched one by one, each shard costs a pass over its part of the source.
STREAMED_SHARDS = 8

_BANDS = list(pairwise([*(np.arange(10) / 10), math.inf]))


class Stratum(NamedTuple):
    members: NDArray[np.bool_]
    weight: float  # how often it gets a turn
    max_share: float  # of the gallery


class GallerySampler:
    """Keeps the rows with the lowest lots of each stratum; the strata then take turns."""

    def __init__(self, size: int, thresholds: list[float]) -> None:
        self._size, self._thresholds = size, thresholds
        self._kept: dict[tuple[int, float], Reservoir[Row]] = {}  # by stratum's number and weight

    def add(self, batch: Batch) -> None:
        lots = batch.table["lot"].to_numpy()
        order = lots.argsort()
        for number, stratum in enumerate(self._strata(batch) if self._size else ()):
            quota = math.ceil(self._size * stratum.max_share)
            kept = self._kept.setdefault((number, stratum.weight), Reservoir(quota))
            lowest = order[stratum.members[order]][:quota]
            # Only rows that will be kept leave Arrow, since that is the slow step.
            if accepted := len(list(takewhile(kept.accepts, -lots[lowest]))):
                for row in batch.table.take(lowest[:accepted]).drop_columns("metadata").to_pylist():
                    kept.add(-row["lot"], row)

    def _strata(self, batch: Batch) -> Iterator[Stratum]:
        for labelled, injected, best, threshold in zip(
            batch.labelled, batch.injected, batch.best, self._thresholds, strict=True
        ):
            near, accepted = abs(best - threshold) <= NEAR, best >= threshold
            yield Stratum(labelled, 4, 0.5)
            yield Stratum(near & accepted, 1, 0.1)
            yield Stratum(near & ~accepted, 1, 0.1)
            yield Stratum(injected & ~accepted, 1, 0.1)  # what the detectors missed
            for low, high in _BANDS:  # so that the slider has cases to show wherever it stands
                yield Stratum((low <= best) & (best < high), 0.75, 0.05)
        yield Stratum(batch.labelled.sum(axis=0) == 0, 4, 0.5)
        yield Stratum(np.ones(len(batch.table), bool), 0.001, 1)  # fills what the others leave

    def rows(self, random_access: bool) -> list[Row]:
        """In the order of their turns, so that any first few are a fair gallery too."""
        turns = [
            ((rank + 1) / weight, row)
            for (_, weight), kept in self._kept.items()
            for rank, row in enumerate(kept.items())
        ]
        chosen: dict[str, Row] = {}
        shards: set[int] = set()
        for _, row in sorted(turns, key=lambda turn: turn[0]):
            if random_access or len(shards) < STREAMED_SHARDS:
                shards.add(shard_of(row["key"]))
            if shard_of(row["key"]) in shards and len(chosen) < self._size:
                chosen[row["key"]] = row
        return list(chosen.values())
