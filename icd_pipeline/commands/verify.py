from pydantic import BaseModel

from icd_pipeline.commands import options
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.jobs.verify import find_faults
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.system.storage import redact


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
    bad_shards, other_faults = find_faults(opened, ExecutorOptions(workers, ray))
    return VerifySummary(
        dataset=redact(str(opened.path)),
        ok=not (bad_shards or other_faults),
        shards=len(manifest.shards),
        samples=manifest.counts.samples,
        bad_shards=bad_shards,
        other_faults=other_faults,
    )
