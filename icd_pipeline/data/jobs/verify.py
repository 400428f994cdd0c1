"""The job of `icd verify`: one shard against its sidecar and the manifest."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from pydantic_core import from_json

from icd_pipeline.core import images
from icd_pipeline.core.captions import CaptionSettings, caption_row
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.dataset import read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import sidecar_name, tar_name
from icd_pipeline.data.sources.entries import SpanReader
from icd_pipeline.data.sources.tars import tar_entries
from icd_pipeline.errors import BadFile, BadSample
from icd_pipeline.records import SUCCESS, TEST, TRAIN, Row, checksum, checksum_files


@dataclass
class CheckJob:
    dataset: Path
    captions: CaptionSettings
    built: bool

    def run(self, task: Task, tick: Tick) -> Shard:
        """Raises BadFile with the shard's first fault."""
        shard: Shard = task.piece.payload
        for name, stored in shard.files.items():
            if not (self.dataset / name).is_file():
                raise BadFile(f"{name} is missing")
            if checksum_files([self.dataset / name]) != stored.checksum:
                raise BadFile(f"{name} does not have the checksum that the manifest records")
        counted: Counter[str] = Counter()
        for split in (TRAIN, TEST):
            if (name := sidecar_name(shard.number, split)) in shard.files:
                rows = self._rows(name, counted)
                if self.built and (tar := tar_name(shard.number, split)) in shard.files:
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
                for x0, y0, x1, y1 in (one["box"] for one in row["detections"] + row["injected"]):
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
        with closing(SpanReader(self.dataset)) as reader:
            for row, entry in zip_longest(rows, tar_entries(self.dataset, tar)):
                if not (row and entry and entry.key == row["key"]):
                    raise BadFile(f"{tar} does not hold the samples that its sidecar lists")
                try:
                    image, prompt, fields = (
                        reader.read(part or b"")
                        for part in (entry.image, entry.caption, entry.json)
                    )
                    size = images.decode(image, at_least=1)[1]
                    alike = (prompt, from_json(fields)) == (row["prompt"].encode(), row)
                except (BadSample, ValueError) as error:
                    raise BadFile(f"{tar}: {row['key']} cannot be read: {error}") from None
                stored = (row["width"], row["height"]), row["checksum"]
                if not alike or (size, checksum(image)) != stored:
                    raise BadFile(f"{tar}: {row['key']} is not as its sidecar describes it")
                yield row
