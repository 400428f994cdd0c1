"""The pixels of training examples, from a dataset's tars or an annotation's source."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.core.geometry import View, ceil_div
from icd_pipeline.core.images import decode, render
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.data.plan import BatchPlan, Example
from icd_pipeline.erasure.training.geom_erasing import image_size
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.records import Pixels, Row


def render_view(encoded: bytes, row: Row, view: View) -> Pixels:
    """The view's pixels, decoded no larger than it needs."""
    left, _, right, _ = view.window
    shorter_side = ceil_div(min(image_size(row)) * view.size[0], right - left)
    try:
        pixels, size = decode(encoded, at_least=shorter_side)
    except BadSample as error:
        raise IcdError(f"sample {row['key']} cannot be read: {error}") from error
    if size != image_size(row):
        raise IcdError(f"sample {row['key']} is not of the size that its boxes refer to")
    return render(pixels, view, size)


class Spool:
    """Random access to a source that has none, such as a compressed tar.

    The images of `rows`, which come in stored order, are copied to a file that lasts as long as
    this object. Threads, and copies of it in other processes, may read side by side.
    """

    def __init__(self, dataset: Dataset, rows: Iterable[Row], folder: Path | None = None) -> None:
        keys, offsets, remaining = [], [], iter(rows)
        with tempfile.NamedTemporaryFile(suffix=".spool", dir=folder, delete=False) as file:
            self.path = Path(file.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            while chunk := list(islice(remaining, 16)):
                for row, encoded in zip(chunk, dataset.images(chunk), strict=True):
                    keys.append(row["key"])
                    offsets.append(file.tell())
                    file.write(encoded)
        order = np.argsort(keys)  # arrays, as each worker would copy a dict by reading it
        self._keys, self._offsets = np.array(keys)[order], np.array(offsets)[order]

    def read(self, row: Row) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._offsets[self._keys.searchsorted(row["key"])])
            return file.read(row["length"])


class ImageReader:
    """Reads a plan's examples. A shard that must be spooled goes to `folder` on first use."""

    def __init__(self, dataset: Dataset, plan: BatchPlan, folder: Path) -> None:
        self._dataset, self._plan, self._folder = dataset, plan, folder
        self._random_access = dataset.random_access
        self._spools: dict[int, Spool] = {}
        self._lock = threading.Lock()

    def read(self, examples: Sequence[Example]) -> Tensor:
        """Examples of one size, as uint8: batch × height × width × 3."""
        rows = [self._plan.row(example) for example in examples]
        if self._random_access:
            encoded = self._dataset.images(rows)
        else:
            encoded = [self._from_spool(example) for example in examples]
        views = [example.view for example in examples]
        return torch.from_numpy(np.stack(list(map(render_view, encoded, rows, views))))

    def _from_spool(self, example: Example) -> bytes:
        shard = self._plan.samples[example.sample].shard
        with self._lock:
            if shard not in self._spools:
                rows = [sample.row for sample in self._plan.samples if sample.shard == shard]
                rows.sort(key=lambda row: row["key"])
                self._spools[shard] = Spool(self._dataset, rows, self._folder)
        return self._spools[shard].read(self._plan.row(example))
