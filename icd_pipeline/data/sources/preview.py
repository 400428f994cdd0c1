"""A few samples from across a source, without reading all of a large one."""

from collections.abc import Iterator
from itertools import groupby

from icd_pipeline.core.lots import Reservoir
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
