"""Cut a source into pieces, each of which becomes one shard."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from icd_pipeline.core.lots import Reservoir
from icd_pipeline.data.sources.entries import Entry, load, printable
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Reader, Source
from icd_pipeline.errors import BadFile
from icd_pipeline.records import Sample, derive_seed
from icd_pipeline.system.storage import File

# A file is oversized if it is larger than `shard_size` samples of this size.
_LARGE_SAMPLE = 2 << 20
_MAX_CARRIED_BYTES = 128 << 20
# A preview takes a few samples from across a source, without reading all of a large one.
_MOST_FILES = 32
_FILES_READ_WHOLE = 3  # with so few, their beginnings would not be "across the source"
_BYTES_READ = 256 << 20  # in all, and more for a large limit
_BYTES_A_SAMPLE = 1 << 20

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


def sample_across(
    source: Source, limit: int, seed: int, shard_size: int
) -> Iterator[Piece | BadFile]:
    """Pieces that hold `limit` samples in all, chosen by lot from evenly spaced files."""
    count = min(len(source.files), _MOST_FILES)
    files = [source.files[index * len(source.files) // count] for index in range(count)]
    head = None
    if count > _FILES_READ_WHOLE or source.is_stream:
        head = max(_BYTES_READ, limit * _BYTES_A_SAMPLE) // count
    reservoir: Reservoir[tuple[File, int, Entry]] = Reservoir(limit)
    for file in files:
        carried = 0
        try:
            for index, entry in enumerate(source.entries(file.name, head)):
                reservoir.add(-derive_seed(seed, printable(file.name), index), (file, index, entry))
                carried += entry.carried_bytes()
                if head and carried > head:
                    break
        except BadFile as error:
            yield error
    in_source_order = sorted(reservoir.items(), key=lambda item: item[:2])
    for file, items in groupby(in_source_order, lambda item: item[0]):
        yield from parts(file, (entry for _, _, entry in items), shard_size)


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
