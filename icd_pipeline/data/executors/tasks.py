"""The unit of work: one piece of the source becomes one shard."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from icd_pipeline.data.jobs.quarantine import Quarantine
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.data.shards.counts import Tally, count_row
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.sidecar import sample_key
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.pieces import Piece, runs
from icd_pipeline.data.sources.source import REST
from icd_pipeline.errors import IcdError
from icd_pipeline.records import SUCCESS, Finished, Sample, checksum, running_checksum

# Batches depend on the shard alone, so any number of workers gives the same bytes.
BATCH_SAMPLES = 16
BATCH_BYTES = 64 << 20

Tick = Callable[[int], object]  # told how many more samples are done


@dataclass
class Task:
    number: int
    piece: Piece
    made: Shard | None = None  # if it is done already, and only its source is to be compared
    threads: int = 1
    deaths: int = 0  # workers that died on it

    def shard(self, content: str, tally: Tally) -> Shard:
        return Shard(
            number=self.number,
            source=printable(self.piece.file),
            part=self.piece.part,
            content=content,
            files={},
            tally=dict(sorted(tally.items())),
        )


class Job(Protocol):
    def run(self, task: Task, tick: Tick) -> Shard: ...


@dataclass
class SourceJob:
    """`icd build` and `icd annotate`."""

    stages: Stages
    root: Path
    out: Path
    scored: list[tuple[str, str]]  # the (detector, concept) pairs that injected truth can judge

    def run(self, task: Task, tick: Tick) -> Shard:
        content = running_checksum()

        def read() -> Iterator[Sample]:
            for sample in task.piece.samples(self.root, self.stages.recipe.source):
                words = (sample.source, sample.source_key, sample.caption, sample.metadata)
                content.update(ascii((*words, checksum(sample.image))).encode())
                yield sample

        if task.made is None:
            with ShardWriter(self.out, task.number) as writer:
                earlier = task.piece.payload
                samples = earlier.inform(read()) if earlier else read()
                tally = self._write(writer, task, samples, tick)
                return writer.finish(task.shard(content.hexdigest(), tally))
        deque(read(), maxlen=0)
        if content.hexdigest() != task.made.content:
            raise changed_source(task.made)
        return task.made

    def _write(
        self, writer: ShardWriter, task: Task, samples: Iterator[Sample], tick: Tick
    ) -> Tally:
        recipe = self.stages.recipe
        tally: Tally = Counter()
        index = 0
        batches: Iterator[list[Finished]]
        with ExitStack() as stack:
            if task.deaths:
                quarantine = stack.enter_context(closing(Quarantine(self.stages)))
                batches = map(quarantine.process, _batches(samples))
            else:
                batches = _map_in_threads(self.stages.process, _batches(samples), task.threads)
            for batch in batches:
                for row, image in batch:
                    row["key"], index = sample_key(task.number, index), index + 1
                    writer.add(row, image)
                    count_row(tally, row, recipe.captions, self.scored)
                    if row["status"] == SUCCESS and row["offset"] is None:
                        tally["sequential"] += 1
                tick(len(batch))
        return tally


def changed_source(shard: Shard) -> IcdError:
    name = "the source's set of images" if shard.source == REST else f"the source {shard.source}"
    return IcdError(
        f"{name} has changed since shard {shard.number:05d} was made from it. "
        "Give a new OUT, or put the source back as it was."
    )


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    return runs(samples, BATCH_SAMPLES, lambda sample: len(sample.image), BATCH_BYTES)


def _map_in_threads(
    process: Callable[[list[Sample]], list[Finished]], batches: Iterator[list[Sample]], threads: int
) -> Iterator[list[Finished]]:
    """Spare cores help when there are fewer shards than cores: codecs and models drop the GIL."""
    if threads == 1:
        yield from map(process, batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[list[Finished]]] = deque()
        for batch in batches:
            pending.append(pool.submit(process, batch))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
