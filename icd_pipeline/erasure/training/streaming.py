"""The items of `TorchDataset` as a `webdataset` pipeline, for data whose rows fit in no memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any, Self

import torch
import webdataset
from webdataset.compat import FluidInterface
from webdataset.utils import pytorch_worker_info

from icd_pipeline.core.geometry import Size
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.erasure.training.torch_dataset import Item, ItemMaker
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, RecipeLike
from icd_pipeline.records import TRAIN, Row, derive_seed

_READ_SAMPLES, _READ_BYTES = 256, 32 << 20
_Encoded = tuple[Row, bytes]


class StreamingDataset(webdataset.DataPipeline, FluidInterface):
    """Each node and worker reads its own shards, one at a time and from start to end."""

    def __init__(
        self,
        dataset: str | os.PathLike[str],
        split: str = TRAIN,
        *,
        size: int | Size | None = None,
        scale: int = 8,
        shuffle: int = 1000,
        recipe: RecipeLike | None = None,
        overrides: Overrides = (),
        concepts: Sequence[str] | None = None,
    ) -> None:
        """Each worker shuffles among `shuffle` encoded images; with 0, all come in stored order.

        The other arguments are `TorchDataset`'s.
        """
        data = Dataset(dataset, split)
        if not len(data):
            raise IcdError(f"the dataset has no {split!r} samples")
        self.items = ItemMaker(data, size, scale, recipe, overrides, concepts)
        self.location_tokens, self.samples = self.items.location_tokens, len(data)
        self._data, self._buffer = data, shuffle
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # for persistent workers
        super().__init__(
            self._shards,
            webdataset.split_by_node,
            webdataset.split_by_worker,
            self._read,
            self._shuffle,
            self._make,
        )

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has its own order, crops and flips. Give every rank the same."""
        self._epoch.fill_(epoch)

    def fit_prompts(self, *tokenizers: Any) -> Self:
        """Shorten prompts as `icd train` does, or the tokenizer cuts off their location tokens."""
        self.items.fit_prompts(*tokenizers)
        return self

    def _random(self, *parts: object) -> Random:
        return Random(derive_seed(self.items.recipe.seed, "stream", int(self._epoch), *parts))

    def _shards(self) -> Iterator[int]:
        shards, nodes = list(self._data.shards), pytorch_worker_info()[1]
        if len(shards) < nodes:  # a rank with nothing to do would leave the others waiting
            raise IcdError(f"{nodes} ranks cannot share {len(shards)} shards; use TorchDataset")
        if self._buffer:
            self._random().shuffle(shards)
        return iter(shards)

    def _read(self, shards: Iterable[int]) -> Iterator[_Encoded]:
        for shard in shards:
            rows = self._data.rows(shard)
            for some in batched(rows, _READ_SAMPLES, lambda row: row["length"] or 0, _READ_BYTES):
                yield from zip(some, self._data.images(some), strict=True)

    def _shuffle(self, samples: Iterator[_Encoded]) -> Iterator[_Encoded]:
        if not self._buffer:
            return samples
        random = self._random(*pytorch_worker_info())
        return webdataset.shuffle(self._buffer, initial=self._buffer, rng=random)(samples)

    def _make(self, samples: Iterator[_Encoded]) -> Iterator[Item]:
        epoch = int(self._epoch)
        return (self.items.make(row, encoded, epoch) for row, encoded in samples)
