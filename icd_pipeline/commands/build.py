from typing import Annotated

from icd_pipeline.commands import options
from icd_pipeline.commands.options import recipe_flag
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_source import run_source
from icd_pipeline.recipe import RecipeLike, load_recipe, with_flags
from icd_pipeline.system.storage import as_path


def build(
    source: options.Source,
    out: options.NewDataset,
    recipe: Annotated[RecipeLike, recipe_flag()],
    *,
    overrides: options.Set = (),
    detectors: options.Detectors = None,
    threshold: options.Threshold = None,
    limit: options.Limit = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    rank: options.Rank = 0,
    world_size: options.WorldSize = 1,
) -> DatasetSummary:
    """Inject the recipe's marks, detect, caption, and write a dataset. The same call resumes.

    `source` may also be a `datasets` object. Returns the counts of samples, skips and concepts.

    Example: icd build photos/ dataset/ --recipe icd-qr --limit 200
    """
    resolved = load_recipe(recipe, with_flags(overrides, threshold, detectors)).limited(limit)
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    return run_source("build", source, as_path(out), resolved, executor)
