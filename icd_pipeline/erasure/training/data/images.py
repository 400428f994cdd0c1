"""The pixels of training examples, from a dataset's tars or an annotation's source."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.core.geometry import View, ceil_div
from icd_pipeline.core.images import decode, render
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.data.plan import BatchPlan, Example
from icd_pipeline.erasure.training.filling import fill
from icd_pipeline.erasure.training.geom_erasing import image_size
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.records import Pixels, Row


def render_view(encoded: bytes, row: Row, view: View) -> Pixels:
    """The view's pixels, decoded no larger than it needs."""
    left, _, right, _ = view.window
    shorter_side = ceil_div(min(image_size(row)) * view.size[0], right - left)
    try:
        pixels, size = decode(encoded, at_least=shorter_side, forgiving=True)
    except BadSample as error:
        raise IcdError(f"sample {row['key']} cannot be read: {error}") from error
    if size != image_size(row):
        raise IcdError(f"sample {row['key']} is not of the size that its boxes refer to")
    return render(pixels, view, size)


class Spool:
    """Random access to a source that has none, such as a compressed tar.

    Those images of `rows` that cannot be fetched alone are copied, in one pass over the source, to
    a file that lasts as long as this object. Threads, and copies of it in other processes, may
    read side by side.
    """

    def __init__(self, dataset: Dataset, rows: Iterable[Row], folder: Path | None = None) -> None:
        self._dataset = dataset
        keys, offsets = [], []
        with tempfile.NamedTemporaryFile(suffix=".spool", dir=folder, delete=False) as file:
            self.path = Path(file.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            for key, encoded in dataset.stream_images(filterfalse(dataset.has_place, rows)):
                keys.append(key)
                offsets.append(file.tell())
                file.write(encoded)
        order = np.argsort(keys)  # arrays, as each worker would copy a dict by reading it
        self._keys, self._offsets = np.array(keys, str)[order], np.array(offsets)[order]

    def read(self, row: Row) -> bytes:
        """The row's image, from the source itself if it was not copied."""
        index = self._keys.searchsorted(row["key"])
        if index == len(self._keys) or self._keys[index] != row["key"]:
            return self._dataset.images([row])[0]
        with self.path.open("rb") as file:
            file.seek(self._offsets[index])
            return file.read(row["length"])


class ImageReader:
    """Reads a plan's examples. What must be spooled goes to `folder` on first use."""

    def __init__(self, dataset: Dataset, plan: BatchPlan, folder: Path) -> None:
        self._dataset, self._plan, self._folder = dataset, plan, folder
        self._spool: Spool | None = None
        self._lock = threading.Lock()

    def read(self, examples: Sequence[Example]) -> Tensor:
        """Examples of one size, as uint8: batch × height × width × 3."""
        rows = [self._plan.row(example) for example in examples]
        if all(map(self._dataset.has_place, rows)):
            encoded = self._dataset.images(rows)
        else:
            encoded = list(map(self._filled_spool().read, rows))
        views = [example.view for example in examples]
        rendered = map(render_view, encoded, rows, views)
        filled = map(fill, rendered, map(self._plan.filled_boxes, examples))
        return torch.from_numpy(np.stack(list(filled)))

    def _filled_spool(self) -> Spool:
        plan = self._plan
        with self._lock:
            if self._spool is None:
                rows = (sample.row for sample in plan.samples)
                if plan.steps < plan.steps_per_epoch:  # a short run needs little of the disk
                    rows = (plan.row(example) for example in plan.examples())
                self._spool = Spool(self._dataset, rows, self._folder)
        return self._spool
