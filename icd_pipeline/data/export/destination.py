"""OUT of an export: never someone's files, and never half an export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.listing import list_source
from icd_pipeline.data.sources.readers.hub import PREFIX
from icd_pipeline.errors import IcdError
from icd_pipeline.system.output import claim
from icd_pipeline.system.storage import as_path, is_url, refuse_inside

_UNFINISHED = ".unfinished-export"


def refuse_inside_inputs(out: Path, dataset: Dataset) -> None:
    """Stop if `out` lies inside the dataset, or inside the source that it was made from."""
    refuse_inside(out, dataset.path)
    origin = dataset.manifest.source
    folders = list(filter(origin.is_folder, (out, *out.parents)))
    if origin.location and str(out).startswith(str(as_path(origin.root.removeprefix(PREFIX)))):
        with suppress(IcdError):  # a built dataset's source may be gone
            listing = list_source(origin.location.removeprefix(PREFIX))
            folders = [listing.root / name for name in listing.folders]
    for folder in folders:
        refuse_inside(out, folder)


@contextmanager
def empty_folder(out: Path) -> Iterator[Path]:
    """Where to write. What is written appears in `out` once all of it is there."""
    with claim(out, marker=None):
        if is_url(out):  # an object store cannot move a folder
            yield out
            return
        unfinished = out / _UNFINISHED
        shutil.rmtree(unfinished, ignore_errors=True)  # left by a run that was killed
        try:
            yield unfinished
            for entry in list(unfinished.iterdir()):
                entry.rename(out / entry.name)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
