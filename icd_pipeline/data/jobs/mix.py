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
from icd_pipeline.data.shards.counts import ShardCounter, count_row
from icd_pipeline.data.shards.dataset import Dataset, read_image, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import skip_row, tar_name
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.errors import IcdError
from icd_pipeline.records import LEFT_OUT, SUCCESS, TEST, TRAIN, Row, derive_seed

NOBODY = -(2**63)  # a cut-off below every lot
Pool = Literal["marked", "clean"]


@dataclass
class Mixture:
    concepts: list[str]
    dropped: list[str]
    seed: int
    cutoffs: dict[str, int] = field(default_factory=dict)  # the highest lot, by pool and "test"

    def pool_and_lot(self, row: Row) -> tuple[Pool | None, int]:
        """The pool is None for a sample that cannot be chosen."""
        present = {cells["concept"] for cells in row["cells"]}
        lot, held_out = derive_seed(self.seed, "mix", row["key"]), row["split"] == TEST
        if present.intersection(self.dropped):
            return None, lot
        if present.intersection(self.concepts):
            return (None if held_out else "marked"), lot
        # A negative lot fills the test split first, and never trains.
        return "clean", (-1 - lot // 2 if held_out else lot)

    def split(self, row: Row) -> str | None:
        """Where the sample goes; None if it is left out."""
        pool, lot = self.pool_and_lot(row)
        if pool == "clean" and lot <= self.cutoffs[TEST]:
            return TEST
        return TRAIN if pool and 0 <= lot <= self.cutoffs[pool] else None

    def find_cutoffs(self, path: Path, share: float, total: int | None, test: int | None) -> None:
        """Find the cut-offs for `total` training samples, `share` marked, and `test` held out."""
        lots = {"marked": array("q"), "clean": array("q")}
        for split in (TRAIN, TEST):
            for row in Dataset(path, split).rows(columns=["key", "split", "cells"]):
                pool, lot = self.pool_and_lot(row)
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
        chosen = {TEST: tested, "marked": marked[:count], "clean": clean[: total - count]}
        self.cutoffs = {name: int(pool.max(initial=NOBODY)) for name, pool in chosen.items()}


class MixJob(RewriteJob):
    def __init__(self, dataset: Dataset, out: Path, mixture: Mixture) -> None:
        super().__init__(dataset, out, dataset.captions)
        self.mixture = mixture

    def rewrite(self, old: Shard, extra: None, writer: ShardWriter, tally: ShardCounter) -> None:
        tables = [read_sidecar(self.dataset, name) for name in old.sidecars().values()]
        rows: list[Row] = [row for table in tables for row in table.to_pylist()]
        with closing(SpanReader(self.dataset)) as tars:
            for row in sorted(rows, key=lambda row: row["key"]):
                image = None
                if row["status"] == SUCCESS and (split := self.mixture.split(row)):
                    if tar_name(old.number, row["split"]) in old.files:
                        image = read_image(tars, row)
                    row["split"] = split
                elif row["status"] == SUCCESS:
                    skip_row(row, LEFT_OUT, "not drawn by icd mix")
                count_row(tally, row, self.captions, self.scored)
                writer.add(row, image)
