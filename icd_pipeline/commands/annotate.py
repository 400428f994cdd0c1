from typing import Annotated

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_source import as_annotation, run_source, run_update
from icd_pipeline.data.jobs.inherited import annotation_recipe
from icd_pipeline.data.jobs.update import open_for_update
from icd_pipeline.recipe import RecipeLike, with_flags
from icd_pipeline.system.storage import as_path


def annotate(
    source: options.Source,
    out: Annotated[Location, argument("OUT", "the folder for the sidecars")],
    recipe: Annotated[RecipeLike | None, recipe_flag("annotate, or what OUT was made with")] = None,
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
    """Detect and caption the images as they are, into sidecars. The same call resumes or updates.

    If `out` is a finished annotation of `source`, it is brought up to date and keeps its
    corrections. `source` may also be a `datasets` object.
    Returns the counts of samples, skips and concepts.

    Example: icd annotate photos/ labels/ --concept watermark --threshold 0.3
    """
    folder, given = as_path(out), as_annotation(source)
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    stored = open_for_update(folder, from_annotation=given is not None and given.path != folder)
    before = given if stored is None else stored
    overrides = with_flags(overrides, threshold, detectors)
    resolved = annotation_recipe(recipe, overrides, concepts, before, stored is not None)
    if stored is None:
        return run_source("annotate", source, folder, resolved.limited(limit), executor)
    return run_update(source, stored, resolved.limited(limit), executor)
