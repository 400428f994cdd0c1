"""Make a dataset from another, shard for shard: the part that `caption` and `mix` share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.executors.run import Machines, Plan, run
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.counts import Tally
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import Manifest, Shard
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.pieces import Piece


class RewriteJob(ABC):
    def __init__(self, dataset: Dataset, out: Path, captions: CaptionSettings) -> None:
        self.dataset, self.out, self.captions = dataset.path, out, captions
        self.scored = [(one.detector, one.concept) for one in dataset.manifest.counts.detectors]

    @abstractmethod
    def rewrite(self, old: Shard, extra: Any, writer: ShardWriter, tally: Tally) -> None:
        """Write the shard's new rows, and count them."""

    def run(self, task: Task, tick: Tick) -> Shard:
        if task.made:  # from this very dataset, or OUT's fingerprints would have differed
            return task.made
        old, extra = task.piece.payload
        tally: Tally = Counter({key: old.tally[key] for key in old.tally.keys() & {"sequential"}})
        with ShardWriter(self.out, old.number) as writer:
            self.rewrite(old, extra, writer, tally)
            tick(old.rows())
            return writer.finish(task.shard(old.content, tally))


def run_rewrite(
    job: RewriteJob,
    stored: Manifest,
    fingerprints: Mapping[str, str],
    machines: Machines,
    extras: Mapping[int, Any] | None = None,
) -> DatasetSummary:
    """`fingerprints` say what else decides the result; `extras` go to shards by number."""
    manifest = Manifest(
        kind=stored.kind,
        seed=stored.seed,
        source=stored.source,
        recipe=stored.recipe | {"captions": job.captions.model_dump(mode="json")},
        concepts=list(filter(job.captions.wants, stored.concepts)),
        detectors=stored.detectors,
        fingerprints={
            **stored.fingerprints,
            "the dataset before": stored.fingerprint,
            **fingerprints,
        },
    )
    pieces = [
        Piece(
            one.source,
            one.part,
            one.version,
            None,
            one.number,
            (one, (extras or {}).get(one.number)),
        )
        for one in stored.shards
    ]
    plan = Plan(
        job=job,
        manifest=manifest,
        files={piece.file for piece in pieces},
        pieces=lambda _: pieces,
        light=True,
        expected_samples=sum(shard.rows() for shard in stored.shards),
    )
    return run(plan, job.out, machines)
