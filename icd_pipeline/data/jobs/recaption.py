"""The job of `icd caption`: a shard again, with new prompts and nothing else changed."""

from contextlib import closing
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icd_pipeline.core.captions import caption_row
from icd_pipeline.data.jobs.from_dataset import RewriteJob
from icd_pipeline.data.shards.counts import ShardCounter, count_row
from icd_pipeline.data.shards.dataset import read_image, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.privacy import make_public
from icd_pipeline.data.shards.sidecar import SCHEMA
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.records import SUCCESS, Detection, Mark, Row

_NEEDED = ("split", "status", "width", "height", "caption", "injected", "reviewed")


class Boxes(TypedDict):
    """The part of a row that corrected labels replace."""

    detections: list[Detection]
    injected: list[Mark]
    reviewed: list[str]


class CaptionJob(RewriteJob):
    def rewrite(
        self, old: Shard, extra: dict[str, Boxes] | None, writer: ShardWriter, tally: ShardCounter
    ) -> None:
        for split, name in old.sidecars().items():
            table = read_sidecar(self.dataset, name)
            if extra:
                names = tuple(Boxes.__annotations__)
                rows = table.select(["key", *names]).to_pylist()
                table = _replace(table, [extra.get(row["key"], row) for row in rows], names)
            if self.built:
                self._with_images(table, writer, tally)
            else:
                writer.add_table(self._columns_alone(table, tally), split)

    def _caption(self, row: Row, tally: ShardCounter) -> None:
        caption_row(row, self.captions)
        count_row(tally, row, self.captions, self.scored)

    def _with_images(self, table: pa.Table, writer: ShardWriter, tally: ShardCounter) -> None:
        with closing(SpanReader(self.dataset)) as reader:
            for batch in table.to_batches(1024):
                for row in batch.to_pylist():
                    self._caption(row, tally)
                    make_public(row)  # the first release did not
                    writer.add(row, read_image(reader, row) if row["status"] == SUCCESS else None)

    def _columns_alone(self, table: pa.Table, tally: ShardCounter) -> pa.Table:
        """Only what decides a prompt becomes Python objects, which is where the time goes."""
        least = min([self.captions.threshold, *self.captions.thresholds.values()])
        sure = _at_least(table["detections"].combine_chunks(), least)
        rows: list[Any] = table.select(_NEEDED).append_column("detections", sure).to_pylist()
        for row in rows:
            row["cells"], row["prompt"] = [], ""
            self._caption(row, tally)
        return _replace(table, rows, ("cells", "prompt")).cast(SCHEMA)


def _replace(table: pa.Table, rows: list[Any], names: tuple[str, ...]) -> pa.Table:
    for name in names:
        column = pa.array([row[name] for row in rows], SCHEMA.field(name).type)
        table = table.set_column(SCHEMA.get_field_index(name), name, column)
    return table


def _at_least(detections: pa.ListArray, confidence: float) -> pa.ListArray:
    flat = detections.flatten()
    keep = pc.greater_equal(flat.field("confidence"), confidence)
    kept_before = np.concatenate([[0], np.cumsum(keep.to_numpy(zero_copy_only=False))])
    offsets = kept_before[detections.offsets.to_numpy()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, flat.filter(keep))
