"""The job of `icd verify`: each shard against its sidecar and the manifest."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from pydantic_core import from_json

from icd_pipeline.core import images
from icd_pipeline.core.captions import CaptionSettings, caption_row
from icd_pipeline.data.executors.dispatch import dispatch
from icd_pipeline.data.executors.resume import DAMAGED, shard_files
from icd_pipeline.data.executors.run import ExecutorOptions, start_workers
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.card import CARD
from icd_pipeline.data.shards.counts import add_up
from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import LATER_COLUMNS, sidecar_name, tar_name
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.data.sources.readers.tars import TarReader
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.records import SUCCESS, Row, checksum, checksum_files
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import write_text


def find_faults(dataset: Dataset, executor: ExecutorOptions) -> tuple[dict[str, str], list[str]]:
    """The first fault of each bad shard, by its padded number, and the faults of the whole.

    The bad shards' numbers are left in the dataset, so that its command makes them again.
    """
    manifest = dataset.manifest
    job = CheckJob(dataset.path, dataset.captions)
    tasks: Iterator[Task] = (
        Task(shard.number, Piece(shard.source, shard.part, "", payload=shard))
        for shard in manifest.shards
    )
    with ExitStack() as stack:
        workers, tasks = start_workers(job, tasks, executor, light=True, stack=stack)
        bar = stack.enter_context(progress_bar("samples", manifest.counts.samples))
        outcomes = dispatch(tasks, workers, bar.update)
        bad = {task.number: str(fault) for task, fault in outcomes if isinstance(fault, BadFile)}
    with suppress(IcdError, OSError):  # a read-only dataset can still be checked
        if bad:
            write_text(dataset.path / DAMAGED, json.dumps(sorted(bad)))
        elif (dataset.path / DAMAGED).is_file():
            (dataset.path / DAMAGED).unlink()
    return {f"{number:05d}": bad[number] for number in sorted(bad)}, _faults_of_the_whole(dataset)


def _faults_of_the_whole(dataset: Dataset) -> list[str]:
    manifest = dataset.manifest
    listed = {name for shard in manifest.shards for name in shard.files}
    strays = sorted(shard_files(dataset.path).keys() - listed)
    faults = [
        f"{name} is not in the manifest, but readers of the folder will load it" for name in strays
    ]
    if add_up((shard.tally for shard in manifest.shards), manifest.concepts) != manifest.counts:
        faults.append("the counts in manifest.json are not the sum of its shards'")
    if not (dataset.path / CARD).is_file():
        faults.append(f"the card, {CARD}, is missing")
    return faults


@dataclass
class CheckJob:
    dataset: Path
    captions: CaptionSettings

    def run(self, task: Task, tick: Tick) -> Shard:
        """Raises BadFile with the shard's first fault."""
        shard: Shard = task.piece.payload
        for name, stored in shard.files.items():
            if not (self.dataset / name).is_file():
                raise BadFile(f"{name} is missing")
            if checksum_files([self.dataset / name]) != stored.checksum:
                raise BadFile(f"{name} does not have the checksum that the manifest records")
        counted: Counter[str] = Counter()
        for split, name in shard.sidecars().items():
            rows = self._rows(name, counted)
            if (tar := tar_name(shard.number, split)) in shard.files:
                rows = self._against_tar(tar, rows)
            for _ in rows:
                tick(1)
        listed = {k: n for k, n in shard.tally.items() if k.startswith(("samples/", "skipped/"))}
        if counted != listed:
            raise BadFile(
                f"{sidecar_name(shard.number)} counts {dict(counted)}, the manifest {listed}"
            )
        return shard

    def _rows(self, name: str, counted: Counter[str]) -> Iterator[Row]:
        """The rows that came through, each checked in itself."""
        for batch in read_sidecar(self.dataset, name).to_batches(1024):
            for row in batch.to_pylist():
                if row["status"] != SUCCESS:
                    counted[f"skipped/{row['status']}"] += 1
                    continue
                counted[f"samples/{row['split']}"] += 1
                for x0, y0, x1, y1 in (mark["box"] for mark in row["detections"] + row["injected"]):
                    if not (0 <= x0 < x1 <= row["width"] and 0 <= y0 < y1 <= row["height"]):
                        raise BadFile(f"{name}: a box of {row['key']} is not inside its image")
                derived = row.copy()
                caption_row(derived, self.captions)
                if derived != row:
                    raise BadFile(
                        f"{name}: the prompt of {row['key']} does not follow from its boxes"
                    )
                yield row

    def _against_tar(self, tar: str, rows: Iterator[Row]) -> Iterator[Row]:
        entries = TarReader().entries(self.dataset, tar, SourceSettings())
        with closing(SpanReader(self.dataset)) as reader:
            for row, entry in zip_longest(rows, entries):
                if not (row and entry and entry.key == row["key"]):
                    raise BadFile(f"{tar} does not hold the samples that its sidecar lists")
                try:
                    image, prompt, fields = (
                        reader.read(part or b"")
                        for part in (entry.image, entry.caption, entry.json)
                    )
                    size = images.decode(image, at_least=1)[1]
                    later = {name: value for name, value in row.items() if name in LATER_COLUMNS}
                    in_tar = later | from_json(fields)
                    alike = (prompt, in_tar) == (row["prompt"].encode(), row)
                except (BadSample, ValueError) as error:
                    raise BadFile(f"{tar}: {row['key']} cannot be read: {error}") from None
                stored = (row["width"], row["height"]), row["checksum"]
                if not alike or (size, checksum(image)) != stored:
                    raise BadFile(f"{tar}: {row['key']} is not as its sidecar describes it")
                yield row
