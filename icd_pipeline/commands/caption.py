import os
from argparse import ArgumentParser
from collections.abc import Sequence

from pydantic_core import to_json

from icd_pipeline.commands import options
from icd_pipeline.data.corrections.apply import Corrections, read_corrections
from icd_pipeline.data.executors.ledger import Share
from icd_pipeline.data.executors.run import Machines
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_dataset import run_rewrite
from icd_pipeline.data.jobs.recaption import CaptionJob
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import CORRECTIONS
from icd_pipeline.data.stored_recipe import recaptioned
from icd_pipeline.recipe import Overrides, RecipeLike
from icd_pipeline.records import TEST, checksum
from icd_pipeline.system.storage import as_path, refuse_inside

Location = str | os.PathLike[str]


class CaptionSummary(DatasetSummary):
    reviewed: int = 0  # images in the corrected labels
    corrected: int = 0  # those of them whose boxes changed

    def __str__(self) -> str:
        labels = f"\n  labels: {self.corrected:,} of {self.reviewed:,} images changed"
        return super().__str__() + (labels if self.reviewed else "")


def caption(
    dataset: Location,
    out: Location,
    recipe: RecipeLike | None = None,
    *,
    labels: Location | Sequence[Location] = (),
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
    workers: int | None = None,
    ray: str | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> CaptionSummary:
    """Write the dataset again with prompts from other `captions` settings; images are copied.

    `labels` are COCO files, whose boxes replace those of the images that they list.
    """
    old, folder = Dataset(dataset), as_path(out)
    refuse_inside(folder, old.path)
    stored, captions = old.manifest, recaptioned(old, recipe, overrides, concepts).captions
    fingerprints = {}
    corrections = Corrections(0, {})
    if labels:
        files = list(map(as_path, options.listed(labels)))
        corrections = read_corrections(files, [old, Dataset(dataset, TEST)], captions)
        fingerprints[CORRECTIONS] = checksum(to_json(corrections.changed))
    job, machines = (
        CaptionJob(old, folder, captions),
        Machines(workers, ray, Share(rank, world_size)),
    )
    summary = run_rewrite(job, stored, fingerprints, machines, corrections.changed)
    corrected = sum(map(len, corrections.changed.values()))
    return CaptionSummary(**dict(summary), reviewed=corrections.reviewed, corrected=corrected)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="what build or annotate wrote")
    parser.add_argument("out", metavar="OUT", help="the new dataset's folder")
    parser.add_argument(
        "--labels",
        action="append",
        metavar="FILE.json",
        help="corrected labels as COCO, which replace those of the images in it; repeatable",
    )
    options.add_recipe(parser, "the dataset's own; only its captions section is used")
    options.add_concepts(parser, "name in the prompts")
    options.add_machines(parser)
