"""Annotations as a source: what they know of each image carries over, as a built dataset's does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.pieces import Piece, PieceId
from icd_pipeline.errors import BadFile
from icd_pipeline.records import LEFT_OUT, TEST, Sample, checksum

_COLUMNS = (
    *("source", "source_key", "checksum", "status", "error_message"),
    *("split", "injected", "detections"),
)


@dataclass
class Annotations:
    """The sidecars that describe one piece's samples."""

    folder: Path
    sidecars: list[str]

    def apply(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        known = {
            (row["source"], row["source_key"], row["checksum"]): row
            for name in self.sidecars
            for row in read_sidecar(self.folder, name, _COLUMNS).to_pylist()
        }
        for sample in samples:
            skipped = known.get((sample.source, sample.source_key, None))  # it has no checksum
            if row := known.get((sample.source, sample.source_key, checksum(sample.image))):
                sample.held_out = row["split"] == TEST
                sample.injected, sample.detections = row["injected"], row["detections"]
            elif skipped and skipped["status"] == LEFT_OUT:
                sample.status, sample.error_message = LEFT_OUT, skipped["error_message"]
            yield sample


def with_annotations(
    pieces: Iterable[Piece | BadFile], dataset: Dataset, cut_alike: bool
) -> Iterator[Piece | BadFile]:
    """Give each piece its `Annotations`: its own shard's if `cut_alike`, else its whole file's."""
    shards: dict[PieceId, list[Shard]] = defaultdict(list)
    for shard in dataset.manifest.shards:
        shards[shard.source, shard.part if cut_alike else None].append(shard)
    for piece in pieces:
        if isinstance(piece, Piece):
            matching = shards[printable(piece.file), piece.part if cut_alike else None]
            names = [name for shard in matching for name in shard.files]
            piece.payload = Annotations(dataset.path, names)
        yield piece
