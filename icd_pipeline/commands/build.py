import os
from argparse import ArgumentParser

from icd_pipeline.commands import options
from icd_pipeline.data.executors.ledger import Share
from icd_pipeline.data.executors.run import Machines
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_source import run_source
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe


def build(
    source: SourceLike,
    out: str | os.PathLike[str],
    recipe: RecipeLike,
    *,
    overrides: Overrides = (),
    limit: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> DatasetSummary:
    """Inject the recipe's marks, detect, caption, and write a dataset. The same call resumes."""
    machines = Machines(workers, ray, Share(rank, world_size))
    return run_source("build", source, out, load_recipe(recipe, overrides).limited(limit), machines)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source(parser)
    parser.add_argument("out", metavar="OUT", help="the dataset's folder")
    options.add_recipe(parser)
    options.add_limit(parser)
    options.add_machines(parser)
