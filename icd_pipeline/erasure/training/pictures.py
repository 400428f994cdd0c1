"""The pixels of planned examples, from a dataset's tars or an annotation's source."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.core.images import decode, render
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.plan import Example, Plan, image_size
from icd_pipeline.errors import BadSample, IcdError


class Pictures:
    def __init__(self, dataset: Dataset, plan: Plan, folder: Path) -> None:
        self._dataset, self._plan = dataset, plan
        # A source that can only be read from its start, such as a compressed tar, is read once:
        # the planned images of each shard wait in a file that has no name and ends with the run.
        self._spool = None if dataset.random_access else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._spooled: dict[int, tuple[int, int]] = {}
        self._by_shard: dict[int, list[int]] = {}
        for sample, drawn in enumerate(plan.samples):
            self._by_shard.setdefault(drawn.shard, []).append(sample)
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def read(self, examples: Sequence[Example]) -> Tensor:
        """Examples of one size, as uint8: batch × height × width × 3."""
        encoded = self._encoded([one.sample for one in examples])
        return torch.from_numpy(np.stack(list(map(self._render, examples, encoded))))

    def _render(self, example: Example, data: bytes) -> np.ndarray:
        row = self._plan.samples[example.sample].row
        (left, _, right, _), (width, _), _ = example.view
        needed = -(-min(image_size(row)) * width // (right - left))
        try:
            pixels, size = decode(data, at_least=needed)
        except BadSample as error:
            raise IcdError(f"sample {row['key']} cannot be read: {error}") from error
        if size != image_size(row):
            raise IcdError(f"sample {row['key']} is not of the size that its boxes refer to")
        return render(pixels, example.view, size)

    def _encoded(self, samples: list[int]) -> list[bytes]:
        if self._spool is None:
            return self._fetch(samples)
        images = []
        with self._lock:
            for sample in samples:
                if sample not in self._spooled:
                    shard = self._by_shard[self._plan.samples[sample].shard]
                    for other, data in zip(shard, self._fetch(shard), strict=True):
                        self._spooled[other] = self._spool.seek(0, 2), self._spool.write(data)
                offset, length = self._spooled[sample]
                self._spool.seek(offset)
                images.append(self._spool.read(length))
        return images

    def _fetch(self, samples: list[int]) -> list[bytes]:
        return self._dataset.images([self._plan.samples[sample].row for sample in samples])
