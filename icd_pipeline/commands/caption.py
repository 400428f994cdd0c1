from collections.abc import Sequence
from typing import Annotated

from pydantic_core import to_json

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, concept_flag, recipe_flag, repeatable
from icd_pipeline.core.settings import listed
from icd_pipeline.data.corrections.apply import Corrections, read_corrections
from icd_pipeline.data.executors.ledger import Partition
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_dataset import run_rewrite
from icd_pipeline.data.jobs.recaption import CaptionJob
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import CORRECTIONS
from icd_pipeline.data.stored_recipe import override_stored_recipe
from icd_pipeline.recipe import RecipeLike, with_flags
from icd_pipeline.records import TEST, checksum
from icd_pipeline.system.storage import as_path, refuse_inside


class CaptionSummary(DatasetSummary):
    reviewed: int = 0  # images in the corrected labels
    corrected: int = 0  # those of them whose boxes changed

    def __str__(self) -> str:
        labels = f"\n  labels: {self.corrected:,} of {self.reviewed:,} images changed"
        return super().__str__() + (labels if self.reviewed else "")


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
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("name in the prompts")] = None,
    threshold: options.Threshold = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    rank: options.Rank = 0,
    world_size: options.WorldSize = 1,
) -> CaptionSummary:
    """Write the dataset again with new prompts from its stored detections; images are copied.

    The boxes in `labels` replace those of the images that they list. Returns the new dataset's
    counts, and how many images were corrected.

    Example: icd caption labels/ tuned/ --threshold 0.3 --set captions.grid=16
    """
    overrides = with_flags(overrides, threshold)
    old, folder = Dataset(dataset), as_path(out)
    refuse_inside(folder, old.path)
    stored = old.manifest
    captions = override_stored_recipe(old, recipe, overrides, concepts).captions
    fingerprints = {}
    corrections = Corrections(0, {})
    if labels:
        files = list(map(as_path, listed(labels)))
        corrections = read_corrections(files, [old, Dataset(dataset, TEST)], captions)
        fingerprints[CORRECTIONS] = checksum(to_json(corrections.changed))
    job = CaptionJob(old, folder, captions)
    executor = ExecutorOptions(workers, ray, Partition(rank, world_size))
    summary = run_rewrite(job, stored, fingerprints, executor, corrections.changed)
    corrected = sum(map(len, corrections.changed.values()))
    return CaptionSummary(**dict(summary), reviewed=corrections.reviewed, corrected=corrected)
