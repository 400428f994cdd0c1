"""One run, from an open OUT to its summary."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from icd_pipeline.core.geometry import ceil_div
from icd_pipeline.data.executors import local
from icd_pipeline.data.executors.dispatch import Worker, dispatch
from icd_pipeline.data.executors.ledger import Ledger, Partition
from icd_pipeline.data.executors.summary import IMAGE_NOTES, Changes, DatasetSummary
from icd_pipeline.data.executors.tasks import Job, Task
from icd_pipeline.data.shards.manifest import MANIFEST, Manifest, Shard
from icd_pipeline.data.sources.pieces import Piece, PieceId
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.output import claim
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import redact
from icd_pipeline.system.threads import count_cores

_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class ExecutorOptions:
    """Where a run's work is done."""

    workers: int | None = None
    ray: str | None = None  # a Ray cluster's address
    partition: Partition = field(default_factory=Partition)


@dataclass
class RunSpec:
    """What a run is to make. `pieces` is told which pieces OUT already knows."""

    job: Job
    manifest: Manifest
    files: Collection[str]
    pieces: Callable[[Collection[PieceId]], Iterable[Piece | BadFile]]
    light: bool  # runs no model and none of the user's code
    expected_samples: int | None = None
    follow: bool = False  # see `Ledger`
    outdated: Callable[[Shard], bool] | None = None  # says which finished shards to make again
    conclude: Callable[[Manifest], Changes | None] | None = None  # called once all are there


def run(spec: RunSpec, out: Path, executor: ExecutorOptions) -> DatasetSummary:
    """Make the shards that OUT lacks, and then its manifest and card."""
    started = time.perf_counter()
    with claim(out, MANIFEST, lock=executor.partition.world_size == 1):
        ledger = Ledger(out, spec.manifest, executor.partition, spec.follow)
        ledger.require(spec.files)
        if spec.outdated:
            ledger.drop(spec.outdated)
        done, changes = make_shards(spec, ledger, executor), None
        if complete := ledger.gather():
            changes = spec.conclude(ledger.manifest) if spec.conclude else None
            ledger.finish()
    counts = ledger.counts()
    if complete and not counts.samples:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.skipped.items())
        raise IcdError(
            f"no sample came through: {reasons}. The sidecars in {out} have the details."
            if reasons
            else "no sample came through: the source holds no images"
        )
    return DatasetSummary(
        **dict(counts),
        out=redact(str(out)),
        complete=complete,
        shards_made=ledger.shards_made,
        shards_kept=ledger.shards_kept,
        processed=done,
        seconds=round(time.perf_counter() - started, 2),
        changes=changes,
        **{
            note: sum(shard.tally.get(note, 0) for shard in ledger.finished.values())
            for note in IMAGE_NOTES
        },
    )


def make_shards(spec: RunSpec, ledger: Ledger, executor: ExecutorOptions) -> int:
    """Do the tasks that are due. Returns how many samples went through."""
    try:
        done = _work(spec, ledger, executor)
        if ledger.failures:
            raise IcdError(_explain(ledger))
    except BaseException:
        with suppress(IcdError):  # the disk may be what failed
            ledger.save_progress()
        raise
    return done


def _work(spec: RunSpec, ledger: Ledger, executor: ExecutorOptions) -> int:
    done, world_size = 0, executor.partition.world_size
    with ExitStack() as stack:
        tasks = ledger.tasks(spec.pieces(ledger.known))
        workers, tasks = start_workers(spec.job, tasks, executor, spec.light, stack)
        total = None if ledger.finished or world_size > 1 else spec.expected_samples
        bar = stack.enter_context(progress_bar("samples", total))
        for task, outcome in dispatch(tasks, workers, bar.update):
            ledger.record(task, outcome)
            if task.existing is None and not isinstance(outcome, BadFile):
                done += outcome.rows()
            if task.piece.part is None and total is None:  # whole files: the rest will be alike
                due = ceil_div(len(spec.files), world_size) - ledger.shards_kept
                bar.total = max(done * due // max(ledger.shards_made, 1), bar.n) or None
            bar.set_postfix_str(f"{ledger.shards_made + ledger.shards_kept} shards", refresh=False)
    return done


def start_workers(
    job: Job, tasks: Iterator[Task], executor: ExecutorOptions, light: bool, stack: ExitStack
) -> tuple[Sequence[Worker], Iterator[Task]]:
    """Workers that end with the stack, and the tasks again, since a few are read to decide."""
    workers: Sequence[Worker]
    if executor.ray:
        from icd_pipeline.data.executors.ray import start_actors

        workers = stack.enter_context(start_actors(job, executor.ray, executor.workers, light))
        return workers, tasks
    cores = count_cores(executor.workers)
    most = cores if light or executor.workers else local.fitting_gpus(cores)
    first = list(islice(tasks, max(most, 2)))
    if light and len(first) == 1 and first[0].piece.part is not None:
        workers = [local.ThreadWorker(job)]
    else:
        workers = local.start_processes(job, min(most, len(first)))
    for worker in workers:
        stack.enter_context(closing(worker))
    threads = cores // max(len(workers), 1)
    return workers, (replace(task, threads=threads) for task in chain(_handing_over(first), tasks))


def _handing_over(tasks: list[Task]) -> Iterator[Task]:
    """Keep no task once it is given out: it may carry a shard's worth of images."""
    while tasks:
        yield tasks.pop(0)


def _explain(ledger: Ledger) -> str:
    faults = sorted({str(failure) for failure in ledger.failures})
    if len(faults) > _FAILURES_SHOWN:
        faults[_FAILURES_SHOWN:] = [f"and {len(faults) - _FAILURES_SHOWN:,} more"]
    others = (
        f"\nThe other {len(ledger.finished):,} shards are finished. Mend or remove what is "
        "damaged, and run the same command again."
    )
    return "\n     ".join(faults) + (others if ledger.finished else "")
