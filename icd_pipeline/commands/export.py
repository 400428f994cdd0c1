import os
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from icd_pipeline.commands import options
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.export.coco import write_coco
from icd_pipeline.data.export.destination import empty_folder, refuse_inside_inputs
from icd_pipeline.data.export.imagefolder import write_imagefolder
from icd_pipeline.data.export.keys import write_clean_keys
from icd_pipeline.data.export.samples import Export
from icd_pipeline.data.export.summary import ExportSummary, Format
from icd_pipeline.data.export.yolo import write_yolo
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import recaptioned
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, RecipeLike
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path, redact
from icd_pipeline.system.threads import count_cores

WRITERS: dict[str, Callable[[Export], None]] = {
    "coco": write_coco,
    "yolo": write_yolo,
    "imagefolder": write_imagefolder,
    "clean-keys": write_clean_keys,
}


def export(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    format: Format = "coco",
    *,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
    workers: int | None = None,
) -> ExportSummary:
    """Write both splits for another tool, into a new folder: by default DATASET-FORMAT."""
    if format not in WRITERS:
        raise IcdError(unknown("format", format, list(WRITERS)))
    splits = [one for split in (TRAIN, TEST) if len(one := Dataset(dataset, split))]
    first, threads = splits[0], count_cores(workers)
    resolved = recaptioned(first, recipe, overrides, concepts, sections=("captions", "train"))
    known = [one for one in first.manifest.counts.concepts if first.captions.wants(one)]
    wanted = list(filter(resolved.captions.wants, first.manifest.counts.concepts))
    if format == "coco" and set(known) - set(wanted):
        raise IcdError(
            "COCO holds every concept, since one that it lacks is deleted when it comes back. "
            "To correct only some, export what `icd caption --concept` writes."
        )
    folder = first.path.with_name(f"{first.path.name}-{format}") if out is None else as_path(out)
    refuse_inside_inputs(folder, first)
    summary = ExportSummary(
        out=redact(str(folder)), format=format, samples={one.split: 0 for one in splits}
    )
    with (
        empty_folder(folder) as place,
        progress_bar("samples", sum(map(len, splits))) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        classes = {concept: index for index, concept in enumerate(wanted)}
        WRITERS[format](Export(splits, resolved, place, summary, pool, bar, classes))
    return summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="what build or annotate wrote")
    parser.add_argument(
        "out", metavar="OUT", nargs="?", help="a new folder (default: DATASET-FORMAT)"
    )
    parser.add_argument("--format", choices=list(WRITERS), help="default: coco")
    options.add_recipe(parser, "the dataset's own; its captions and loss weights are used")
    options.add_concepts(parser, "export, or for clean-keys to filter out")
    options.add_workers(parser)
