"""The images to measure, from any SOURCE or from one split of a dataset."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from icd_pipeline.core.images import decode, resize
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import MANIFEST, read_manifest
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadSample
from icd_pipeline.records import SUCCESS, TEST, Pixels, Sample
from icd_pipeline.system.storage import as_path

Location = str | os.PathLike[str]
BATCH, BATCH_PIXELS = 32, 16_000_000


class Picture(NamedTuple):
    sample: Sample
    pixels: Pixels


def as_dataset(source: Location, prefer_test: bool = False) -> Dataset | None:
    """None for any other kind of source."""
    if "{" in str(source) or str(source).startswith("hf:"):
        return None
    folder = as_path(source)
    if not ((folder / MANIFEST).is_file() and read_manifest(folder)):
        return None
    if prefer_test and (test := Dataset(source, TEST)).shards:
        return test
    return Dataset(source)


class Pictures:
    """Batches of decoded images. Those that cannot be read are counted in `skipped`."""

    def __init__(
        self, source: Location, settings: SourceSettings, side: int | None, prefer_test: bool
    ) -> None:
        self.dataset = as_dataset(source, prefer_test)
        self.skipped: Counter[str] = Counter()
        self._source, self._settings, self._side = source, settings, side

    def __iter__(self) -> Iterator[list[Picture]]:
        batch: list[Picture] = []
        for sample in self._samples():
            try:
                batch.append(Picture(sample, self._pixels(sample)))
            except BadSample as error:
                self.skipped[error.status] += 1
            if len(batch) == BATCH or sum(one.pixels.size for one in batch) > 3 * BATCH_PIXELS:
                yield batch
                batch = []
        if batch:
            yield batch

    def _pixels(self, sample: Sample) -> Pixels:
        if sample.status != SUCCESS:
            raise BadSample(sample.status, sample.error_message or "")
        pixels, (width, height) = decode(sample.image)
        if self._side and (scale := self._side / min(width, height)) < 1:
            return resize(pixels, (round(width * scale), round(height * scale)))
        return pixels

    def _samples(self) -> Iterator[Sample]:
        if self.dataset is None:
            yield from read_samples(self._source, self._settings)
            return
        rows = self.dataset.rows()
        while some := list(islice(rows, BATCH)):
            for row, image in zip(some, self.dataset.images(some), strict=True):
                metadata = json.loads(row["metadata"] or "{}")
                yield Sample(
                    row["source"], row["source_key"], row["caption"], image, None, metadata
                )
