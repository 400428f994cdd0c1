"""The images to measure, decoded and in batches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from icd_pipeline.core.images import decode, rescale
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.errors import BadSample
from icd_pipeline.records import SUCCESS, Pixels, Sample

BATCH_IMAGES, BATCH_BYTES = 32, 48_000_000


class Decoded(NamedTuple):
    sample: Sample
    pixels: Pixels


class ImageBatches:
    """Images shrunk to a shorter side of `side`. The unreadable are counted in `skipped`."""

    def __init__(self, samples: Iterable[Sample], side: int | None) -> None:
        self._samples, self._side = samples, side
        self.skipped: Counter[str] = Counter()

    def __iter__(self) -> Iterator[list[Decoded]]:
        return batched(
            self._decoded(), BATCH_IMAGES, lambda image: image.pixels.nbytes, BATCH_BYTES
        )

    def _decoded(self) -> Iterator[Decoded]:
        for sample in self._samples:
            if sample.status != SUCCESS:
                self.skipped[sample.status] += 1
                continue
            try:
                pixels, size = decode(sample.image)
            except BadSample as error:
                self.skipped[error.status] += 1
                continue
            if self._side and self._side < min(size):
                pixels = rescale(pixels, self._side / min(size))
            yield Decoded(sample, pixels)
