"""One run of `icd clean`, from annotations to its summary."""

import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from icd_pipeline.core.concepts import concept_order
from icd_pipeline.data.clean.labels import CHANGED
from icd_pipeline.data.clean.parts import CleanJob, Part
from icd_pipeline.data.clean.plan import Plan
from icd_pipeline.data.clean.receipts import MARKER, Receipts
from icd_pipeline.data.clean.summary import CleanSummary
from icd_pipeline.data.clean.verdicts import CROPPED, MASKED, UNMARKED, CleanSettings
from icd_pipeline.data.executors.dispatch import dispatch
from icd_pipeline.data.executors.run import ExecutorOptions, start_workers
from icd_pipeline.data.executors.tasks import Task
from icd_pipeline.data.samples import as_dataset
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.data.sources.source import Source
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.output import claim
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import is_url, redact, remove_partial_files

_FAILURES_SHOWN = 10


def clean_source(
    dataset: Dataset, out: Path, settings: CleanSettings, executor: ExecutorOptions
) -> CleanSummary:
    """Write the parts of the copy that `out` lacks, or that are out of date."""
    started = time.perf_counter()
    source = _source_of(dataset)
    try:
        plan = Plan(dataset, source, settings)
    except BadFile as error:
        raise _failure([error], dataset) from None
    keys, alone = {part.key for part in plan.parts}, executor.partition.world_size == 1
    receipts = Receipts(out)
    with claim(out, MARKER, [dataset.path, *source.folders], lock=alone):
        is_resumed = (out / MARKER).exists()
        captions = settings.captions.model_dump(mode="json", exclude={"grid", "names"})
        fields = asdict(settings) | {"captions": captions}
        receipts.require_settings({"the source": dataset.manifest.source.root, **fields})
        outdated = receipts.keys() - keys
        if outdated and not alone:
            raise IcdError(f"{redact(str(out))} is out of date; update it with one process")
        finished = receipts.finished(keys)
        receipts.remove(receipts.keys() - finished if alone else ())
        job = CleanJob(source.root, source.settings, settings, out)
        expected = dataset.manifest.counts.samples if alone and not finished else None
        made, failures = _work(job, _due(plan.parts, finished, executor), executor, expected)
        if failures:
            raise _failure(failures, dataset)
        done = receipts.keys() & keys
        tally = sum((ShardCounter(receipts.read(key).tally) for key in done), ShardCounter())
        if is_resumed and alone and not is_url(out):
            for folder in (out, *(path for path in out.rglob("*") if path.is_dir())):
                remove_partial_files(folder)
        explanation = plan.explain_masks(out) if settings.marked == "mask" else ""
    kept, concepts = _section(tally, "samples/"), _section(tally, "concepts/")
    summary = CleanSummary(
        out=printable(redact(str(out))),
        marked=settings.marked,
        complete=done == keys,
        samples=sum(kept.values()),
        unmarked=kept.get(UNMARKED, 0),
        cropped=kept.get(CROPPED, 0),
        masked=kept.get(MASKED, 0),
        dropped=_section(tally, "skipped/"),
        concepts={concept: concepts[concept] for concept in sorted(concepts, key=concept_order)},
        other_files=tally["other_files"],
        archives_left_out=list(map(printable, plan.unread_archives)),
        parts_made=made,
        parts_kept=len(finished),
        seconds=round(time.perf_counter() - started, 2),
        trainer_settings=explanation,
    )
    if summary.complete and not summary.samples:
        raise IcdError(f"no sample came through; try another --marked or --concept\n{summary}")
    return summary


def _source_of(dataset: Dataset) -> Source:
    name, manifest = redact(str(dataset.path)), dataset.manifest
    if manifest.kind == "build" or as_dataset(manifest.source.location):
        raise IcdError(
            f"the boxes in {name} are of built images, and not of your own files. Clean what "
            "`icd annotate` makes of those, or leave marked samples out with `icd mix --share 0`."
        )
    if manifest.recipe.get("limit"):
        raise IcdError(f"{name} has labels for a --limit of the images; annotate them all first")
    return dataset.open_source()


def _due(parts: Sequence[Part], finished: set[str], executor: ExecutorOptions) -> Iterator[Task]:
    rank, world_size = executor.partition.rank, executor.partition.world_size
    for number, part in enumerate(parts):
        if number % world_size == rank and part.key not in finished:
            yield Task(number, Piece(part.name, number, "", payload=part))


def _work(
    job: CleanJob, tasks: Iterator[Task], executor: ExecutorOptions, expected: int | None
) -> tuple[int, list[BadFile]]:
    """How many parts were made, and why the others were not."""
    with ExitStack() as stack:
        workers, tasks = start_workers(job, tasks, executor, light=True, stack=stack)
        bar = stack.enter_context(progress_bar("samples", expected))
        outcomes = [outcome for _, outcome in dispatch(tasks, workers, bar.update)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, BadFile)]
    return len(outcomes) - len(failures), failures


def _failure(failures: list[BadFile], dataset: Dataset) -> IcdError:
    faults = sorted(set(map(str, failures)))
    if len(faults) > _FAILURES_SHOWN:
        faults[_FAILURES_SHOWN:] = [f"and {len(faults) - _FAILURES_SHOWN:,} more"]
    if any(CHANGED in str(failure) for failure in failures):
        command = shlex.join(
            ["icd", "annotate", dataset.manifest.source.location, str(dataset.path)]
        )
        faults.append(f"Update the labels with `{redact(command)}`, and run this command again.")
    return IcdError("\n     ".join(faults))


def _section(tally: ShardCounter, prefix: str) -> dict[str, int]:
    return {key[len(prefix) :]: tally[key] for key in sorted(tally) if key.startswith(prefix)}
