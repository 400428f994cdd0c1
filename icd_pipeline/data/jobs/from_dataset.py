"""Make a dataset from another, shard for shard: the part that `caption` and `mix` share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.executors.run import ExecutorOptions, RunSpec, run
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import Manifest, Shard
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.pieces import Piece


class RewriteJob(ABC):
    def __init__(self, dataset: Dataset, out: Path, captions: CaptionSettings) -> None:
        self.dataset, self.out, self.captions = dataset.path, out, captions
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
            return writer.finish(task.shard(old.content, tally))


def run_rewrite(
    job: RewriteJob,
    stored: Manifest,
    fingerprints: Mapping[str, str],
    executor: ExecutorOptions,
    extras: Mapping[int, Any] | None = None,
) -> DatasetSummary:
    """Rewrite every shard. `fingerprints` name what else decides it; `extras` go by shard."""
    inherited = {**stored.fingerprints, "the dataset before": stored.fingerprint}
    manifest = Manifest(
        kind=stored.kind,
        seed=stored.seed,
        source=stored.source,
        recipe=stored.recipe | {"captions": job.captions.model_dump(mode="json")},
        concepts=list(filter(job.captions.wants, stored.concepts)),
        detectors=stored.detectors,
        fingerprints={**inherited, **fingerprints},
    )
    pieces = []
    for shard in stored.shards:
        piece = Piece(shard.source, shard.part, shard.version, number=shard.number)
        piece.payload = shard, (extras or {}).get(shard.number)
        pieces.append(piece)
    spec = RunSpec(
        job=job,
        manifest=manifest,
        files={piece.file for piece in pieces},
        pieces=lambda _: pieces,
        light=True,
        expected_samples=sum(shard.rows() for shard in stored.shards),
    )
    return run(spec, job.out, executor)
