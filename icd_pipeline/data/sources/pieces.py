"""Cut a source into pieces, each of which becomes one shard."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from icd_pipeline.data.sources.entries import Entry, load
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Reader, Source
from icd_pipeline.errors import BadFile
from icd_pipeline.records import Sample
from icd_pipeline.system.storage import File

# A file is oversized if it is larger than `shard_size` samples of this size.
_LARGE_SAMPLE = 2 << 20
_MAX_CARRIED_BYTES = 128 << 20

T = TypeVar("T")
PieceId = tuple[str, int | None]  # its file and part


@dataclass(slots=True)
class Piece:
    file: str
    part: int | None  # None for the whole file, which planning then never opens
    version: str  # empty if the source has none
    entries: list[Entry] = field(default_factory=list)  # of a part
    reader: Reader | None = None  # of a whole file
    number: int | None = None  # if its shard must have a certain one
    payload: Any = None  # for a job that reads one of our shards

    def samples(self, root: Path, settings: SourceSettings) -> Iterator[Sample]:
        entries = self.reader.entries(root, self.file, settings) if self.reader else self.entries
        return load(entries, root, settings)


def cut(
    source: Source, shard_size: int, known: Collection[PieceId] = ()
) -> Iterator[Piece | BadFile]:
    """The pieces in order, made as they are asked for. A `known` file is cut as before."""
    was_cut = {file: part is not None for file, part in known}
    for file in source.files:
        oversized = file.size > shard_size * _LARGE_SAMPLE
        needs_cut = oversized or file.name == REST or len(source.files) == 1
        if not was_cut.get(file.name, needs_cut):
            yield Piece(file.name, None, file.version, reader=source.readers[file.name])
            continue
        try:
            yield from parts(file, source.entries(file.name), shard_size)
        except BadFile as error:
            yield error


def parts(file: File, entries: Iterable[Entry], shard_size: int) -> Iterator[Piece]:
    batches = batched(entries, shard_size, Entry.carried_bytes, _MAX_CARRIED_BYTES)
    for part, batch in enumerate(batches):
        yield Piece(file.name, part, file.version, batch)


def batched(
    items: Iterable[T], length: int, count_bytes: Callable[[T], int], max_bytes: int
) -> Iterator[list[T]]:
    """Lists of `length` items, ended early once they hold more than `max_bytes`."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += count_bytes(item)
        if len(batch) == length or size > max_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
