from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.export.coco import write_coco
from icd_pipeline.data.export.destination import empty_folder, refuse_inside_inputs
from icd_pipeline.data.export.imagefolder import write_imagefolder
from icd_pipeline.data.export.keys import write_clean_keys
from icd_pipeline.data.export.samples import Export
from icd_pipeline.data.export.summary import ExportSummary, Format
from icd_pipeline.data.export.table import write_table
from icd_pipeline.data.export.yolo import write_yolo
from icd_pipeline.data.jobs.outdated import require_current
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import override_stored_recipe
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import RecipeLike, with_flags
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path, redact
from icd_pipeline.system.threads import count_cores

WRITERS: dict[str, Callable[[Export], None]] = {
    "coco": write_coco,
    "yolo": write_yolo,
    "imagefolder": write_imagefolder,
    "table": write_table,
    "clean-keys": write_clean_keys,
}


def export(
    dataset: options.DatasetPath,
    out: Annotated[Location | None, argument("OUT", "a new folder, or else DATASET-FORMAT")] = None,
    format: Annotated[Format, Option(help="the layout to write")] = "coco",
    *,
    recipe: Annotated[RecipeLike | None, recipe_flag("the dataset's")] = None,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("export; clean-keys filters it out")] = None,
    threshold: options.Threshold = None,
    workers: options.Workers = None,
) -> ExportSummary:
    """Write both splits of a dataset in another tool's format.

    Of `recipe`, the captions and loss weights are used. Returns the folder and what it holds.

    Example: icd export labels/ for-yolo/ --format yolo --threshold 0.7
    """
    if format not in WRITERS:
        raise IcdError(unknown("format", format, list(WRITERS)))
    splits = list(filter(len, [Dataset(dataset, TRAIN), Dataset(dataset, TEST)]))
    first, threads = splits[0], count_cores(workers)
    overrides = with_flags(overrides, threshold)
    resolved = override_stored_recipe(
        first, recipe, overrides, concepts, sections=("captions", "train")
    )
    wanted = list(filter(resolved.captions.wants, first.manifest.counts.concepts))
    folder = first.path.with_name(f"{first.path.name}-{format}") if out is None else as_path(out)
    refuse_inside_inputs(folder, first)
    if format not in ("table", "clean-keys"):  # which need no source
        require_current(first)
    summary = ExportSummary(
        out=redact(str(folder)), format=format, samples={part.split: 0 for part in splits}
    )
    with (
        empty_folder(folder) as place,
        progress_bar("samples", sum(map(len, splits))) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        classes = {concept: index for index, concept in enumerate(wanted)}
        WRITERS[format](Export(splits, resolved, place, summary, pool, bar, classes))
    return summary
