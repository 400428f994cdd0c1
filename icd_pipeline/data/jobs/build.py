"""The job of `icd build` and `icd annotate`: one piece of the source, through the stages."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from icd_pipeline.data.executors.tasks import Task, Tick, changed_source
from icd_pipeline.data.jobs.quarantine import process_in_quarantine
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.jobs.stored_rows import StoredRows
from icd_pipeline.data.shards.counts import ShardCounter, count_row
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.privacy import make_public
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
    stored: StoredRows | None = None  # of the annotation that the run goes on from
    cut_alike: bool = False  # whether a file that is as it was gives the pieces that it gave

    def run(self, task: Task, tick: Tick) -> Shard:
        content = running_checksum()

        def read() -> Iterator[Sample]:
            for sample in task.piece.samples(self.root, self.stages.recipe.source):
                fields = (sample.source, sample.source_key, sample.caption, sample.metadata)
                content.update(ascii((*fields, checksum(sample.image))).encode())
                yield sample

        if task.existing:
            deque(read(), maxlen=0)
            if content.hexdigest() == task.existing.content:
                return task.existing
            if not task.follow:
                raise changed_source(task.existing)
            content.reset()
        old: Shard | None = task.piece.payload
        samples = read()
        if self.stored:
            unchanged = old and old.version and old.version == task.piece.version
            samples = self.stored.attach(samples, old, not (unchanged and self.cut_alike))
        built = self.stages.kind == "build"
        # No key of an annotation ever passes to another image.
        indices = count((old.next_index or old.rows()) if old and not built else 0)
        results = self._process(samples, task, tick)
        tally: ShardCounter = Counter()
        with ShardWriter(self.out, task.number) as writer, closing(results):
            for row, image, notes in results:
                row["key"] = row["key"] or sample_key(task.number, next(indices))
                if built:
                    make_public(row)
                writer.add(row, image)
                count_row(tally, row, self.stages.recipe.captions, self.scored)
                if row["status"] == SUCCESS:
                    tally.update(notes)
                    if row["offset"] is None:
                        tally["sequential"] += 1
            shard = task.shard(content.hexdigest(), tally)
            if (next_index := next(indices)) != shard.rows():
                shard.next_index = next_index
            return writer.finish(shard)

    def _process(self, samples: Iterator[Sample], task: Task, tick: Tick) -> Generator[Finished]:
        stages = replace(self.stages, split_by_name=task.split_by_name and not task.piece.payload)
        batches = batched(samples, BATCH_SAMPLES, lambda sample: len(sample.image), BATCH_BYTES)
        if task.deaths:
            results = process_in_quarantine(stages, batches)
        elif task.threads > 1:  # spare cores help, since codecs and models drop the GIL
            results = prefetch(stages.process, batches, task.threads, ahead=task.threads)
        else:
            results = (stages.process(batch) for batch in batches)
        with closing(results):
            for batch in results:
                yield from batch
                tick(len(batch))
