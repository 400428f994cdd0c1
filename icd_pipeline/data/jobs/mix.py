"""The job of `icd mix`: marked and clean samples in a set share, drawn by lot.

A sample's lot depends on the seed and its key alone, and the lowest are drawn. So a first pass
over the sidecars only has to find three cut-offs, and each shard is then done on its own.
"""

from array import array
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from icd_pipeline.data.jobs.from_dataset import RewriteJob
from icd_pipeline.data.shards.counts import Tally, count_row
from icd_pipeline.data.shards.dataset import Dataset, read_image, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import sidecar_name, tar_name
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.errors import IcdError
from icd_pipeline.records import LEFT_OUT, SUCCESS, TEST, TRAIN, Row, derive_seed

NOBODY = -(2**63)  # a cut-off below every lot
Pool = Literal["marked", "clean"]


@dataclass
class Draw:
    concepts: list[str]
    dropped: list[str]
    seed: int
    last: dict[str, int] = field(default_factory=dict)  # the highest lot drawn, by pool and "test"

    def ticket(self, row: Row) -> tuple[Pool | None, int]:
        """Held-out samples get negative lots: they fill the test split first, and never train."""
        held = {one["concept"] for one in row["cells"]}
        lot, is_marked = derive_seed(self.seed, "mix", row["key"]), bool(held & {*self.concepts})
        if held & {*self.dropped} or (is_marked and row["split"] == TEST):
            return None, lot
        return "marked" if is_marked else "clean", -1 - lot // 2 if row["split"] == TEST else lot

    def split(self, row: Row) -> str | None:
        pool, lot = self.ticket(row)
        if pool == "clean" and lot <= self.last[TEST]:
            return TEST
        return TRAIN if pool and 0 <= lot <= self.last[pool] else None

    def settle(self, path: Path, share: float, total: int | None, test: int | None) -> None:
        lots = {"marked": array("q"), "clean": array("q")}
        for split in (TRAIN, TEST):
            for row in Dataset(path, split).rows(columns=["key", "split", "cells"]):
                pool, lot = self.ticket(row)
                if pool:
                    lots[pool].append(lot)
        marked, clean = np.sort(lots["marked"]), np.sort(lots["clean"])
        held_out = int((clean < 0).sum())
        test = held_out if test is None else test
        if test > len(clean):
            raise IcdError(f"--test {test:,} is more than the {len(clean):,} clean samples")
        tested, clean = clean[:test], clean[max(test, held_out) :]
        pools = ((marked, share), (clean, 1 - share))
        most = min(int(len(pool) / part + 1e-6) for pool, part in pools if part)
        if not 0 < (total or most) <= most:
            raise IcdError(
                f"{len(marked):,} marked and {len(clean):,} clean samples make at most {most:,} "
                f"at a share of {share:g}" + (f", not {total:,}" if total else "")
            )
        total = total or most
        count = round(total * share)
        drawn = {TEST: tested, "marked": marked[:count], "clean": clean[: total - count]}
        self.last = {name: int(own.max(initial=NOBODY)) for name, own in drawn.items()}


class MixJob(RewriteJob):
    def __init__(self, dataset: Dataset, out: Path, draw: Draw) -> None:
        super().__init__(dataset, out, dataset.captions)
        self.draw = draw

    def rewrite(self, old: Shard, extra: None, writer: ShardWriter, tally: Tally) -> None:
        names = [sidecar_name(old.number, split) for split in (TRAIN, TEST)]
        tables = [read_sidecar(self.dataset, name) for name in names if name in old.files]
        rows: list[Row] = [row for table in tables for row in table.to_pylist()]
        with closing(SpanReader(self.dataset)) as tars:
            for row in sorted(rows, key=lambda row: row["key"]):
                image = None
                if row["status"] == SUCCESS:
                    if split := self.draw.split(row):
                        has_tar = tar_name(old.number, row["split"]) in old.files
                        image, row["split"] = read_image(tars, row) if has_tar else None, split
                    else:
                        _leave_out(row)
                count_row(tally, row, self.captions, self.scored)
                writer.add(row, image)


def _leave_out(row: Row) -> None:
    """It keeps its row, as every source sample does."""
    row["status"], row["error_message"], row["split"] = LEFT_OUT, "not drawn by icd mix", TRAIN
    row["width"] = row["height"] = row["offset"] = row["length"] = row["checksum"] = None
    row["detections"], row["injected"], row["cells"], row["prompt"] = [], [], [], ""
