from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag
from icd_pipeline.data.clean.run import clean_source
from icd_pipeline.data.clean.summary import CleanSummary
from icd_pipeline.data.clean.verdicts import CleanSettings, Marked, Trainer
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import override_stored_recipe
from icd_pipeline.recipe import with_flags
from icd_pipeline.system.storage import as_path


def clean(
    dataset: Annotated[Location, argument("DATASET", "what annotate, caption or review wrote")],
    out: Annotated[Location, argument("OUT", "the folder for the copy")],
    marked: Annotated[Marked, Option(help="what to do with a marked image")] = "drop",
    *,
    trainer: Annotated[Trainer, Option(help="whose layout a folder's masks get")] = "kohya",
    min_area: Annotated[
        float, Option(help="drop an image if a crop or mask would leave less than this share")
    ] = 0.5,
    margin: Annotated[
        float, Option(help="also crop or mask this share of the shorter side around each box")
    ] = 0.02,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("treat as a mark (default: all)")] = None,
    threshold: options.Threshold = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    rank: options.Rank = 0,
    world_size: options.WorldSize = 1,
) -> CleanSummary:
    """Write the annotated source again, in its own layout, with the marks dropped, cropped away
    or masked. The same call resumes, and brings the copy up to date.

    Returns what became of the samples, and the settings that make a trainer use the masks.

    Example: icd clean labels/ photos-masked/ --marked mask --concept watermark
    """
    labels = Dataset(dataset)
    recipe = override_stored_recipe(labels, None, with_flags(overrides, threshold), concepts)
    settings = CleanSettings(marked, min_area, margin, trainer, recipe.captions)
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    return clean_source(labels, as_path(out), settings, executor)
