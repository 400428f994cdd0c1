import os
from argparse import ArgumentParser
from collections.abc import Sequence

from icd_pipeline.commands import options
from icd_pipeline.data.executors.ledger import Share
from icd_pipeline.data.executors.run import Machines
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_source import run_source
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe


def annotate(
    source: SourceLike,
    out: str | os.PathLike[str],
    recipe: RecipeLike = "annotate",
    *,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
    limit: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    rank: int = 0,
    world_size: int = 1,
) -> DatasetSummary:
    """Detect and caption the images as they are, and write sidecars. The same call resumes."""
    loaded = (
        load_recipe(recipe, overrides)
        .limited(limit)
        .model_copy(update={"inject": {}})
        .narrowed(concepts)
    )
    machines = Machines(workers, ray, Share(rank, world_size))
    return run_source("annotate", source, out, loaded, machines)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_source(parser)
    parser.add_argument("out", metavar="OUT", help="the folder for the sidecars")
    options.add_recipe(parser, "annotate")
    options.add_concepts(parser, "annotate")
    options.add_limit(parser)
    options.add_machines(parser)
