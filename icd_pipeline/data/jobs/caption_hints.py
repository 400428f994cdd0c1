"""Where to look when a run finds captions missing or unreadable."""

from collections.abc import Iterator
from pathlib import Path

from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.shards.dataset import read_sidecar
from icd_pipeline.data.shards.manifest import read_manifest
from icd_pipeline.data.sources.entries import UNCLEAR_ENCODING, printable
from icd_pipeline.data.sources.source import Source
from icd_pipeline.records import SUCCESS, Row

_COLUMNS = ("source", "source_key", "status", "error_message", "caption")
_FILES_NAMED = 5


def with_caption_hints(summary: DatasetSummary, out: Path, source: Source) -> DatasetSummary:
    """The summary, with one example of each fault."""
    for row in _rows_of_shards_with("uncaptioned", out) if summary.uncaptioned else ():
        if row["status"] == SUCCESS and not row["caption"].strip():
            inside = "" if row["source"] == row["source_key"] else f"{row['source_key']} in "
            summary.uncaptioned_example = inside + row["source"]
            summary.passed_over = list(map(printable, source.passed_over[:_FILES_NAMED]))
            break
    if UNCLEAR_ENCODING in summary.skipped:
        rows = _rows_of_shards_with(f"skipped/{UNCLEAR_ENCODING}", out)
        faults = (row["error_message"] for row in rows if row["status"] == UNCLEAR_ENCODING)
        summary.unclear_example = next(faults, None)
    return summary


def _rows_of_shards_with(count: str, out: Path) -> Iterator[Row]:
    manifest = read_manifest(out)
    for shard in manifest.shards if manifest else ():
        for sidecar in shard.sidecars().values() if shard.tally.get(count) else ():
            yield from read_sidecar(out, sidecar, _COLUMNS).to_pylist()
