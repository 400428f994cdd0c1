"""The job of `icd build` and `icd annotate`: one piece of the source, through the stages."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from icd_pipeline.data.executors.tasks import Task, Tick, changed_source
from icd_pipeline.data.jobs.quarantine import process_in_quarantine
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.shards.counts import ShardCounter, count_row
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import sample_key
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.records import SUCCESS, Finished, Sample, checksum, running_checksum
from icd_pipeline.system.threads import prefetch

# Batches depend on the shard alone, so any number of workers gives the same bytes.
BATCH_SAMPLES, BATCH_BYTES = 16, 64 << 20


@dataclass
class BuildJob:
    stages: Stages
    root: Path
    out: Path
    scored: list[tuple[str, str]]  # the (detector, concept) pairs that injected truth can judge

    def run(self, task: Task, tick: Tick) -> Shard:
        content = running_checksum()

        def read() -> Iterator[Sample]:
            for sample in task.piece.samples(self.root, self.stages.recipe.source):
                fields = (sample.source, sample.source_key, sample.caption, sample.metadata)
                content.update(ascii((*fields, checksum(sample.image))).encode())
                yield sample

        if task.existing:
            deque(read(), maxlen=0)
            if content.hexdigest() != task.existing.content:
                raise changed_source(task.existing)
            return task.existing
        annotations = task.piece.payload
        results = self._process(annotations.apply(read()) if annotations else read(), task, tick)
        tally: ShardCounter = Counter()
        with ShardWriter(self.out, task.number) as writer, closing(results):
            for index, (row, image) in enumerate(results):
                row["key"] = sample_key(task.number, index)
                writer.add(row, image)
                count_row(tally, row, self.stages.recipe.captions, self.scored)
                if row["status"] == SUCCESS and row["offset"] is None:
                    tally["sequential"] += 1
            return writer.finish(task.shard(content.hexdigest(), tally))

    def _process(self, samples: Iterator[Sample], task: Task, tick: Tick) -> Generator[Finished]:
        batches = batched(samples, BATCH_SAMPLES, lambda sample: len(sample.image), BATCH_BYTES)
        if task.deaths:
            results = process_in_quarantine(self.stages, batches)
        elif task.threads > 1:  # spare cores help, since codecs and models drop the GIL
            results = prefetch(self.stages.process, batches, task.threads, ahead=task.threads)
        else:
            results = (self.stages.process(batch) for batch in batches)
        with closing(results):
            for batch in results:
                yield from batch
                tick(len(batch))
