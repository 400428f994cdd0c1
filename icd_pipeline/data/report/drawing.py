"""Draw the gallery's samples, so that rare concepts and doubtful detections are among them."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.data.report.batches import Batch
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.records import Row

NEAR = 0.05  # of a threshold
# Where images cannot be fetched one by one, each shard costs a pass over its part of the source.
STREAMED_SHARDS = 8

_BANDS = list(pairwise([*(np.arange(10) / 10), math.inf]))


class Kind(NamedTuple):
    members: NDArray[np.bool_]
    weight: float  # how often it gets a turn
    most: float  # the share of the gallery that it may fill


class Drawing:
    """Keeps the rows with the lowest lots of each kind; the kinds then take turns."""

    def __init__(self, size: int, thresholds: list[float]) -> None:
        self._size, self._thresholds = size, thresholds
        self._kept: dict[tuple[int, float], list[Any]] = {}  # by the kind's number and weight

    def add(self, batch: Batch) -> None:
        lots = batch.table["lot"].to_numpy()
        order = lots.argsort()
        for number, kind in enumerate(self._kinds(batch) if self._size else ()):
            kept = self._kept.setdefault((number, kind.weight), [])
            quota = math.ceil(self._size * kind.most)
            new = order[kind.members[order]][:quota]
            if len(kept) == quota:
                new = new[lots[new] < kept[-1]["lot"]]
            if len(new):
                kept += batch.table.take(new).drop_columns("metadata").to_pylist()
                kept[:] = sorted(kept, key=lambda row: row["lot"])[:quota]

    def _kinds(self, batch: Batch) -> Iterator[Kind]:
        for labelled, injected, best, threshold in zip(
            batch.labelled, batch.injected, batch.best, self._thresholds, strict=True
        ):
            near, sure = abs(best - threshold) <= NEAR, best >= threshold
            yield Kind(labelled, 4, 0.5)
            yield Kind(near & sure, 1, 0.1)
            yield Kind(near & ~sure, 1, 0.1)
            yield Kind(injected & ~sure, 1, 0.1)  # what the detectors missed
            for low, high in _BANDS:  # so that the slider has cases to show wherever it stands
                yield Kind((low <= best) & (best < high), 0.75, 0.05)
        yield Kind(batch.labelled.sum(axis=0) == 0, 4, 0.5)
        yield Kind(np.ones(len(batch.table), bool), 0.001, 1)  # fills what the others leave

    def rows(self, random_access: bool) -> list[Row]:
        """In the order of their turns, so that any first few are a fair gallery too."""
        turns = [
            ((rank + 1) / weight, row)
            for (_, weight), kept in self._kept.items()
            for rank, row in enumerate(kept)
        ]
        chosen: dict[str, Row] = {}
        shards: set[int] = set()
        for _, row in sorted(turns, key=lambda turn: turn[0]):
            if random_access or len(shards) < STREAMED_SHARDS:
                shards.add(shard_of(row["key"]))
            if shard_of(row["key"]) in shards and len(chosen) < self._size:
                chosen[row["key"]] = row
        return list(chosen.values())
