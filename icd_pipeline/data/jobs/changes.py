"""How an annotation differs from the one that it was made from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from icd_pipeline.data.executors.summary import Changes
from icd_pipeline.data.jobs.stored_rows import StoredRows
from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import Shard, sidecars_of
from icd_pipeline.data.shards.set_aside import read_set_aside
from icd_pipeline.records import Row

_NAMES_SHOWN = 3


def compare(
    before: Dataset, replaced: Sequence[Shard], folder: Path, made: Sequence[Shard]
) -> tuple[Changes, list[Row]]:
    """What changed from the `replaced` shards to those `made` in `folder`, and what to set aside.

    The other shards of `before` stay.
    """
    numbers = {shard.number for shard in replaced}
    kept = [shard for shard in before.manifest.shards if shard.number not in numbers]
    old = StoredRows(before.path, sidecars_of(before.manifest.shards))
    still = StoredRows(before.path, sidecars_of(kept)), StoredRows(folder, sidecars_of(made))
    # A shard that read the same samples again has gained and lost nothing.
    contents = set(map(_content, replaced))
    same = {shard.number for shard in made if _content(shard) in contents}
    replaced, made = ([s for s in shards if s.number not in same] for shards in (replaced, made))

    def is_gone(row: Row) -> bool:
        return not any(rows.holds(row["checksum"] or "") for rows in still)

    changes = Changes()
    changes.new = sum(not old.holds(row["checksum"] or "") for row in _images(folder, made))
    waiting = read_set_aside(before.path)
    set_aside = {row["checksum"]: row for row in waiting if is_gone(row)}
    changes.restored = len(waiting) - len(set_aside)
    for row in filter(is_gone, _images(before.path, replaced)):
        changes.gone += 1
        if row["reviewed"] and row["checksum"] not in set_aside:
            row["metadata"] = "{}"
            set_aside[row["checksum"]] = row
            changes.set_aside += 1
            changes.set_aside_names = [*changes.set_aside_names, row["source_key"]][:_NAMES_SHOWN]
    return changes, list(set_aside.values())


def _content(shard: Shard) -> tuple[int, str, int]:
    return shard.number, shard.content, shard.tally.get("reviewed", 0)


def _images(folder: Path, shards: Sequence[Shard]) -> Iterator[Row]:
    for name in sidecars_of(shards):
        yield from (row for row in read_sidecar(folder, name).to_pylist() if row["checksum"])
