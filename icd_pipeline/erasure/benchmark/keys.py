"""The hashes that name a benchmark's models, images and results."""

from pathlib import Path

from icd_pipeline.data.samples import as_dataset
from icd_pipeline.records import derive_seed
from icd_pipeline.system.storage import as_path, describe, walk


def key_of(*parts: object) -> str:
    """A file name that depends on the parts' text alone."""
    return f"{derive_seed(*parts):016x}"


def version_of(location: str | Path) -> str:
    """Changes when a model or a set of images does. A hub name stands for itself."""
    if (dataset := as_dataset(location)) is not None:
        return dataset.manifest.fingerprint
    path = as_path(location)
    if path.is_file():
        return key_of(describe(path.parent, path.name))
    return key_of(sorted(walk(path))) if path.is_dir() else str(location)
