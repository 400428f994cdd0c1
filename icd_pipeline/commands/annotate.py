from typing import Annotated

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_source import run_source
from icd_pipeline.recipe import RecipeLike, load_recipe, with_flags


def annotate(
    source: options.Source,
    out: Annotated[Location, argument("OUT", "the folder for the sidecars")],
    recipe: Annotated[RecipeLike, recipe_flag()] = "annotate",
    *,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("annotate")] = None,
    detectors: options.Detectors = None,
    threshold: options.Threshold = None,
    limit: options.Limit = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    rank: options.Rank = 0,
    world_size: options.WorldSize = 1,
) -> DatasetSummary:
    """Detect and caption the images as they are, and write sidecars. The same call resumes.

    `source` may also be a `datasets` object. Returns the counts of samples, skips and concepts.

    Example: icd annotate photos/ labels/ --concept watermark --threshold 0.3
    """
    resolved = load_recipe(recipe, with_flags(overrides, threshold, detectors)).limited(limit)
    resolved = resolved.model_copy(update={"inject": {}}).narrowed(concepts)
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    return run_source("annotate", source, out, resolved, executor)
