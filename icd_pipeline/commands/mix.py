import os
from argparse import ArgumentParser
from collections.abc import Sequence

from icd_pipeline.commands import options
from icd_pipeline.data.executors.run import Machines
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_dataset import run_rewrite
from icd_pipeline.data.jobs.mix import Draw, MixJob
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.benchmark.concepts import chosen_concepts
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import as_path, refuse_inside


def mix(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    concepts: Sequence[str] | None = None,
    share: float = 0.5,
    total: int | None = None,
    test: int | None = None,
    drop: Sequence[str] = (),
    seed: int | None = None,
    workers: int | None = None,
) -> DatasetSummary:
    """A dataset of `total` training samples, of which `share` hold one of the concepts."""
    old, folder = Dataset(dataset), as_path(out)
    refuse_inside(folder, old.path)
    if not 0 <= share <= 1:
        raise IcdError(f"--share is from 0 to 1, not {share:g}")
    if (total is not None and total < 1) or (test or 0) < 0:
        raise IcdError("--total must be at least 1, and --test at least 0")
    stored = old.manifest
    dropped = chosen_concepts(stored, drop) if drop else []
    kept = chosen_concepts(stored, concepts, but=dropped)
    draw = Draw(kept, dropped, stored.seed if seed is None else seed)
    draw.settle(old.path, share, total, test)
    drawn = (
        f"{kept} without {dropped}: share {share:g}, total {total}, test {test}, seed {draw.seed}"
    )
    return run_rewrite(MixJob(old, folder, draw), stored, {"the mix": drawn}, Machines(workers))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="what annotate or build wrote")
    parser.add_argument("out", metavar="OUT", help="the new dataset's folder")
    options.add_concepts(parser, "count as marked")
    parser.add_argument(
        "--share", type=float, help="of marked samples: 1 keeps only them, 0 drops them (0.5)"
    )
    parser.add_argument(
        "--total", type=int, help="training samples (default: as many as there are)"
    )
    parser.add_argument(
        "--test", type=int, help="clean samples to hold out (default: those held out already)"
    )
    parser.add_argument(
        "--drop", action="append", metavar="CONCEPT", help="leave out what holds it; repeatable"
    )
    parser.add_argument("--seed", type=int, help="of the draw (default: the dataset's)")
    options.add_workers(parser)
