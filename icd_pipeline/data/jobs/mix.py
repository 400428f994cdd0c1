"""The job of `icd mix`: marked and clean samples in a set share, drawn by lot.

The lowest lots are drawn, so a first pass over the sidecars only has to find three cut-offs, and
each shard is then done on its own. For the test split, all rows of an image have one lot.
"""

from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from icd_pipeline.data.jobs.from_dataset import RewriteJob
from icd_pipeline.data.shards.counts import ShardCounter, count_row
from icd_pipeline.data.shards.dataset import Dataset, read_image, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.privacy import make_public
from icd_pipeline.data.shards.sidecar import leave_out, tar_name
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.errors import IcdError
from icd_pipeline.records import SUCCESS, TEST, TRAIN, Row, derive_seed, image_identity

NOBODY = -(2**63)  # a cut-off below every lot
NEVER = 2**63 - 1  # a lot above every cut-off
Pool = Literal["marked", "clean"]


@dataclass
class Mixture:
    concepts: list[str]
    dropped: list[str]
    seed: int
    cutoffs: dict[str, int] = field(default_factory=dict)  # the highest lot, by pool and "test"
    # Images whose rows differ, by lot: those that are held out too, and those that are not clean.
    also_held_out: set[int] = field(default_factory=set)
    also_marked: set[int] = field(default_factory=set)

    def pool(self, row: Row) -> Pool | None:
        """None for a sample that cannot be chosen."""
        present = {cells["concept"] for cells in row["cells"]}
        if present.intersection(self.dropped):
            return None
        return "marked" if present.intersection(self.concepts) else "clean"

    def split(self, row: Row) -> str | None:
        """Where the sample goes; None if it is left out."""
        pool, test_lot = self.pool(row), self._test_lot(row)
        if test_lot is not None and test_lot <= self.cutoffs[TEST]:
            return TEST
        trains = pool and self._may_train(row) and self._train_lot(row) <= self.cutoffs[pool]
        return TRAIN if trains else None

    def find_cutoffs(self, path: Path, share: float, total: int | None, test: int | None) -> None:
        """Find the cut-offs for `total` training samples, `share` marked, and `test` held out."""
        self._find_images_whose_rows_differ(path)
        testable = array("q")
        lots = {"marked": array("q"), "clean": array("q")}
        test_lots_of_clean = array("q")
        for row in _rows(path):
            pool, test_lot = self.pool(row), self._test_lot(row)
            if test_lot is not None:
                testable.append(test_lot)
            if pool and self._may_train(row):
                lots[pool].append(self._train_lot(row))
                if pool == "clean":
                    test_lots_of_clean.append(NEVER if test_lot is None else test_lot)
        candidates = np.sort(testable)
        test = int((candidates < 0).sum()) if test is None else test
        if test > len(candidates):
            raise IcdError(f"--test {test:,} is more than the {len(candidates):,} clean samples")
        tested = candidates[:test]
        untested = np.asarray(test_lots_of_clean) > tested.max(initial=NOBODY)
        marked, clean = np.sort(lots["marked"]), np.sort(np.asarray(lots["clean"])[untested])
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

    def _image_lot(self, row: Row) -> int:
        return derive_seed(self.seed, "mix", image_identity(row))

    def _train_lot(self, row: Row) -> int:
        return derive_seed(self.seed, "mix", row["key"])

    def _test_lot(self, row: Row) -> int | None:
        """Negative for a sample that is held out already, which so fills the test split first."""
        if self.pool(row) != "clean":
            return None
        lot = self._image_lot(row)
        if row["split"] == TEST:
            return -1 - lot
        return None if lot in self.also_marked or lot in self.also_held_out else lot

    def _may_train(self, row: Row) -> bool:
        if row["split"] == TEST:
            return False
        return not self.also_held_out or self._image_lot(row) not in self.also_held_out

    def _find_images_whose_rows_differ(self, path: Path) -> None:
        held_out, clean, others = array("q"), array("q"), array("q")
        for row in _rows(path):
            if row["split"] == TEST:
                held_out.append(self._image_lot(row))
            else:
                (clean if self.pool(row) == "clean" else others).append(self._image_lot(row))
        self.also_held_out = set(np.intersect1d(held_out, clean + others).tolist())
        self.also_marked = set(np.intersect1d(clean, others).tolist())


def _rows(path: Path) -> Iterator[Row]:
    for split in (TRAIN, TEST):
        yield from Dataset(path, split).rows(
            columns=["key", "split", "cells", "checksum", "source_checksum"]
        )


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
                    leave_out(row, "not drawn by icd mix")
                if self.built:
                    make_public(row)  # the first release did not
                count_row(tally, row, self.captions, self.scored)
                writer.add(row, image)
