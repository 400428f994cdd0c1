import json
from contextlib import ExitStack, suppress
from pathlib import Path

from pydantic import BaseModel

from icd_pipeline.commands import options
from icd_pipeline.data.executors.dispatch import dispatch
from icd_pipeline.data.executors.resume import DAMAGED, shard_files
from icd_pipeline.data.executors.run import Machines, hire
from icd_pipeline.data.executors.tasks import Task
from icd_pipeline.data.jobs.verify import CheckJob
from icd_pipeline.data.shards.card import CARD
from icd_pipeline.data.shards.counts import add_up
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import redact, write_text


class VerifySummary(BaseModel):
    dataset: str
    ok: bool
    shards: int
    samples: int
    bad_shards: dict[str, str]  # by number, each with its first fault
    other_faults: list[str]

    def __str__(self) -> str:
        if self.ok:
            return f"{self.dataset} is sound: {self.samples:,} samples in {self.shards:,} shards"
        faults = [f"shard {number}: {fault}" for number, fault in self.bad_shards.items()]
        lines = [f"{self.dataset} is damaged:", *faults, *self.other_faults]
        return "\n  ".join(lines) + "\nRun the command that made it again to mend just these."


def verify(
    dataset: options.DatasetPath, *, workers: options.Workers = None, ray: options.Ray = None
) -> VerifySummary:
    """Check every shard, and leave the bad ones' numbers where the next build will find them.

    Returns whether `dataset` is sound, as `ok`, and each fault.

    Example: icd verify dataset/
    """
    opened = Dataset(dataset)
    manifest = opened.manifest
    job = CheckJob(opened.path, opened.captions, built=manifest.kind == "build")
    tasks = (
        Task(one.number, Piece(one.source, one.part, "", payload=one)) for one in manifest.shards
    )
    with ExitStack() as stack:
        hired, queue = hire(job, tasks, Machines(workers, ray), light=True, stack=stack)
        bar = stack.enter_context(progress_bar("samples", manifest.counts.samples))
        outcomes = dispatch(queue, hired, bar.update)
        bad = {task.number: str(one) for task, one in outcomes if isinstance(one, BadFile)}
    _leave_note(opened.path, sorted(bad))
    others = _faults_of_the_whole(opened)
    return VerifySummary(
        dataset=redact(str(opened.path)),
        ok=not (bad or others),
        shards=len(manifest.shards),
        samples=manifest.counts.samples,
        bad_shards={f"{number:05d}": bad[number] for number in sorted(bad)},
        other_faults=others,
    )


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


def _leave_note(folder: Path, numbers: list[int]) -> None:
    with suppress(IcdError, OSError):  # a read-only dataset can still be checked
        if numbers:
            write_text(folder / DAMAGED, json.dumps(numbers))
        elif (folder / DAMAGED).is_file():
            (folder / DAMAGED).unlink()
