from collections.abc import Sequence
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, concept_flag, recipe_flag, repeatable
from icd_pipeline.core.settings import listed
from icd_pipeline.data.corrections.apply import CaptionSummary, write_corrected
from icd_pipeline.data.corrections.from_coco import CocoImport
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import override_stored_recipe
from icd_pipeline.recipe import RecipeLike, with_flags
from icd_pipeline.records import TEST
from icd_pipeline.system.storage import as_path


def caption(
    dataset: options.DatasetPath,
    out: options.NewDataset,
    recipe: Annotated[
        RecipeLike | None, recipe_flag("the dataset's; only `captions` is used")
    ] = None,
    *,
    labels: Annotated[
        Location | Sequence[Location], repeatable("--labels", "FILE", "corrected labels, as COCO")
    ] = (),
    all_reviewed: Annotated[
        bool, Option("--all-reviewed", help="a person has checked every image that the labels list")
    ] = False,
    skip_empty: Annotated[
        bool,
        Option("--skip-empty", help="leave the images that the labels give no box as they are"),
    ] = False,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("name in the prompts")] = None,
    threshold: options.Threshold = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    rank: options.Rank = 0,
    world_size: options.WorldSize = 1,
) -> CaptionSummary:
    """Write the dataset again with new prompts from its stored detections; images are copied.

    The boxes in `labels` replace those of the images and concepts that they list. Returns
    the new dataset's counts, and how many images were corrected.

    Example: icd caption labels/ tuned/ --threshold 0.3 --set captions.grid=16
    """
    overrides = with_flags(overrides, threshold)
    old = Dataset(dataset)
    captions = override_stored_recipe(old, recipe, overrides, concepts).captions
    coco = CocoImport([old, Dataset(dataset, TEST)], captions, all_reviewed, skip_empty)
    reviews = coco.reviews(list(map(as_path, listed(labels))))
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    summary = write_corrected(dataset, out, reviews, captions=captions, executor=executor)
    return summary.model_copy(update={"reviewed": coco.listed})
