"""Cut a source into pieces, each of which becomes one shard."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from icd_pipeline.data.sources.entries import Entry, load
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Source, shard_entries
from icd_pipeline.errors import BadFile
from icd_pipeline.records import Sample
from icd_pipeline.system.storage import File

# A file is oversized if it is larger than `shard_size` samples of this size.
_LARGE_SAMPLE = 2 << 20
_MAX_CARRIED_BYTES = 128 << 20

T = TypeVar("T")


@dataclass(slots=True)
class Piece:
    file: str
    part: int | None  # None for the whole file, which planning then never opens
    version: str  # empty if the source has none
    entries: list[Entry] | None = None
    number: int | None = None  # if its shard must have a certain one
    payload: Any = None  # for a job that reads one of our shards

    def samples(self, root: Path, settings: SourceSettings) -> Iterator[Sample]:
        entries = shard_entries(root, self.file, settings) if self.entries is None else self.entries
        return load(entries, root, settings)


def cut(
    source: Source, shard_size: int, earlier: Collection[tuple[str, int | None]] = ()
) -> Iterator[Piece | BadFile]:
    """The pieces in order, made as they are asked for. A file stays cut as it was `earlier`."""
    was_cut = {file: part is not None for file, part in earlier}
    files = source.files()
    for file in files:
        too_much = file.name == REST or len(files) == 1 or file.size > shard_size * _LARGE_SAMPLE
        if not was_cut.get(file.name, too_much):
            yield Piece(file.name, None, file.version)
            continue
        try:
            yield from parts(file, source.entries(file.name), shard_size)
        except BadFile as error:
            yield error


def parts(file: File, entries: Iterable[Entry], shard_size: int) -> Iterator[Piece]:
    for part, run in enumerate(runs(entries, shard_size, Entry.carried_bytes, _MAX_CARRIED_BYTES)):
        yield Piece(file.name, part, file.version, run)


def runs(
    items: Iterable[T], length: int, weigh: Callable[[T], int], heaviest: int
) -> Iterator[list[T]]:
    """Lists of `length` items, ended early once they weigh more than `heaviest`."""
    run: list[T] = []
    weight = 0
    for item in items:
        run.append(item)
        weight += weigh(item)
        if len(run) == length or weight > heaviest:
            yield run
            run, weight = [], 0
    if run:
        yield run
