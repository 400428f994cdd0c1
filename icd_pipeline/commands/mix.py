from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Names, concept_flag, repeatable
from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_dataset import run_rewrite
from icd_pipeline.data.jobs.mix import MixJob, Mixture
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import as_path, refuse_inside


def mix(
    dataset: options.DatasetPath,
    out: options.NewDataset,
    *,
    concepts: Annotated[Names, concept_flag("count as marked")] = None,
    share: Annotated[
        float, Option(help="of marked samples: 1 keeps only them, 0 drops them")
    ] = 0.5,
    total: Annotated[int | None, Option(help="training samples (default: all it can)")] = None,
    test: Annotated[int | None, Option(help="clean samples to hold out (default: as now)")] = None,
    drop: Annotated[Names, repeatable("--drop", "CONCEPT", "leave out what holds it")] = (),
    seed: Annotated[int | None, Option(help="of the choice (default: the dataset's)")] = None,
    workers: options.Workers = None,
) -> DatasetSummary:
    """Write a dataset that holds marked and clean samples in a set share, chosen at random.

    Of `total` training samples, `share` hold any of `concepts`. Returns the new dataset's counts.

    Example: icd mix labels/ half/ --concept watermark --share 0.5 --total 10000
    """
    old, folder = Dataset(dataset), as_path(out)
    refuse_inside(folder, old.path)
    if not 0 <= share <= 1:
        raise IcdError(f"--share is from 0 to 1, not {share:g}")
    if (total is not None and total < 1) or (test or 0) < 0:
        raise IcdError("--total must be at least 1, and --test at least 0")
    stored = old.manifest
    counts = stored.counts.concepts
    dropped = choose_concepts(drop, counts, "the dataset") if drop else []
    present = [name for name, count in counts.items() if count.samples and name not in dropped]
    known = counts if concepts else present
    kept = choose_concepts(concepts, known, "the dataset", only_if_alone=True)
    if both := set(kept) & set(dropped):
        raise IcdError(f"{min(both)} cannot be both kept and dropped")
    mixture = Mixture(kept, dropped, stored.seed if seed is None else seed)
    mixture.find_cutoffs(old.path, share, total, test)
    drawn = f"{kept} without {dropped}: share {share:g}, total {total}, test {test}"
    drawn += f", seed {mixture.seed}"
    return run_rewrite(
        MixJob(old, folder, mixture), stored, {"the mix": drawn}, ExecutorOptions(workers)
    )
