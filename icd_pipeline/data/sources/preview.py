"""A few samples from across a source, without reading all of a large one."""

import heapq
from collections.abc import Iterator
from itertools import groupby

from icd_pipeline.data.sources.entries import Entry, printable
from icd_pipeline.data.sources.pieces import Piece, parts
from icd_pipeline.data.sources.source import Source
from icd_pipeline.errors import BadFile
from icd_pipeline.records import derive_seed
from icd_pipeline.system.storage import File

_MOST_FILES = 32
_FILES_READ_WHOLE = 3  # with so few, their beginnings would not be "across the source"
_BYTES_READ = 256 << 20  # in all, and more for a large limit
_BYTES_A_SAMPLE = 1 << 20


def draw_across(
    source: Source, limit: int, seed: int, shard_size: int
) -> Iterator[Piece | BadFile]:
    files = source.files()
    step = max(len(files) / _MOST_FILES, 1)
    files = [files[int(index * step)] for index in range(min(len(files), _MOST_FILES))]
    head = None
    if len(files) > _FILES_READ_WHOLE or source.listing is None:
        head = max(_BYTES_READ, limit * _BYTES_A_SAMPLE) // len(files)
    faults: list[BadFile] = []

    def lots() -> Iterator[tuple[int, File, int, Entry]]:
        for file in files:
            carried = 0
            try:
                for index, entry in enumerate(source.entries(file.name, head)):
                    yield derive_seed(seed, printable(file.name), index), file, index, entry
                    carried += entry.carried_bytes()
                    if head and carried > head:
                        break
            except BadFile as error:
                faults.append(error)

    drawn = sorted(heapq.nsmallest(limit, lots(), key=lambda lot: lot[0]), key=lambda lot: lot[1:3])
    yield from faults
    for file, own in groupby(drawn, lambda lot: lot[1]):
        yield from parts(file, (entry for *_, entry in own), shard_size)
