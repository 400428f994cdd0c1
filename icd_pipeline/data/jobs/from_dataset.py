"""Make a dataset from another, shard for shard: the part that `caption` and `mix` share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.executors.run import ExecutorOptions, RunSpec, run
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.jobs.detector_runs import stored_runs
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import BEFORE, Manifest, Shard
from icd_pipeline.data.shards.set_aside import read_set_aside, write_set_aside
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.records import checksum


class RewriteJob(ABC):
    def __init__(self, dataset: Dataset, out: Path, captions: CaptionSettings) -> None:
        self.dataset, self.out, self.captions = dataset.path, out, captions
        self.built = dataset.manifest.kind == "build"
        agreements = dataset.manifest.counts.detectors
        self.scored = [(agreement.detector, agreement.concept) for agreement in agreements]

    @abstractmethod
    def rewrite(self, old: Shard, extra: Any, writer: ShardWriter, tally: ShardCounter) -> None:
        """Write the shard's new rows, and count them."""

    def run(self, task: Task, tick: Tick) -> Shard:
        if task.existing:  # from this very dataset, or OUT's fingerprints would have differed
            return task.existing
        old, extra = task.piece.payload
        tally: ShardCounter = Counter()
        if "sequential" in old.tally:
            tally["sequential"] = old.tally["sequential"]
        with ShardWriter(self.out, old.number) as writer:
            self.rewrite(old, extra, writer, tally)
            tick(old.rows())
            shard = task.shard(old.content, tally)
            shard.reviews, shard.next_index = _checksum_of(extra), old.next_index
            return writer.finish(shard)


def run_rewrite(
    job: RewriteJob,
    stored: Manifest,
    fingerprints: Mapping[str, str],
    executor: ExecutorOptions,
    extras: Mapping[int, Any] | None = None,
    replace: bool = False,
) -> DatasetSummary:
    """Rewrite every shard. `fingerprints` name what else decides it; `extras` go by shard.

    With `replace`, the shards that OUT holds with other extras are made again.
    """
    extras = extras or {}
    inherited = {**stored.fingerprints, BEFORE: stored.fingerprint}
    manifest = Manifest(
        kind=stored.kind,
        seed=stored.seed,
        source=stored.source,
        recipe=stored.recipe | {"captions": job.captions.model_dump(mode="json")},
        concepts=list(filter(job.captions.wants, stored.concepts)),
        detectors=stored.detectors,
        runs=stored_runs(stored),
        next_shard=stored.next_shard,
        split_by_name=0,
        fingerprints={**inherited, **fingerprints},
    )
    pieces = []
    for shard in stored.shards:
        piece = Piece(shard.source, shard.part, shard.version, number=shard.number)
        piece.payload = shard, extras.get(shard.number)
        pieces.append(piece)
    spec = RunSpec(
        job=job,
        manifest=manifest,
        files={piece.file for piece in pieces},
        pieces=lambda _: pieces,
        light=True,
        expected_samples=sum(shard.rows() for shard in stored.shards),
        conclude=lambda _: write_set_aside(job.out, read_set_aside(job.dataset)),
    )
    if replace:
        spec.outdated = lambda shard: shard.reviews != _checksum_of(extras.get(shard.number))
    return run(spec, job.out, executor)


def _checksum_of(extra: Any) -> str:
    return checksum(to_json(extra)) if extra else ""
