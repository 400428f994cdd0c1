"""Hugging Face datasets, streamed through `datasets`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.sources.entries import Entry
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.tables import table_entries
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.system.storage import as_path, is_url, redact

PREFIX = "hf:"


def is_saved_dataset(folder: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    whole = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return whole or (folder / "dataset_dict.json").is_file()


def open_splits(name: str, settings: SourceSettings) -> dict[str, Any]:
    import datasets

    try:
        if Path(name).is_dir() and is_saved_dataset(Path(name)):
            return datasets.load_from_disk(name)
        return datasets.load_dataset(
            name, settings.config, revision=settings.revision, streaming=True
        )
    except Exception as error:  # each loader and each transport has errors of its own
        raise IcdError(f"cannot load the Hugging Face dataset {name}: {error}") from error


def hub_entries(dataset: Any, settings: SourceSettings) -> Iterator[Entry]:
    """The chosen split of a dataset, or else all that it has."""
    splits = dataset if isinstance(dataset, dict) else {str(dataset.split or "train"): dataset}
    if isinstance(dataset, dict) and settings.split:
        if settings.split not in splits:
            raise IcdError(unknown("split", settings.split, list(splits)))
        splits = {settings.split: splits[settings.split]}
    for name, split in splits.items():
        rows = _undecoded(split)
        if not settings.image_column and (images := _image_features(rows)):
            settings = settings.model_copy(update={"image_column": images[0]})
        try:
            yield from table_entries(map(_unpack, rows), str(name), settings, _fetch)
        except IcdError:
            raise
        except Exception as error:
            raise BadFile(f"cannot read the dataset's split {name}: {error}") from error


def _image_features(split: Any) -> list[str]:
    import datasets

    features = split.features or {}
    return [name for name, feature in features.items() if isinstance(feature, datasets.Image)]


def _undecoded(split: Any) -> Any:
    """We decode images ourselves, so that one bad image does not end the stream."""
    import datasets

    if isinstance(split, datasets.Dataset):
        split = split.with_format(None).to_iterable_dataset()
    return split.decode(False) if split.features else split


def _unpack(row: dict[str, Any]) -> dict[str, Any]:
    """A WebDataset's fields come as one `json` column, and its local path is of no use."""
    row.pop("__url__", None)
    fields = row.pop("json") if isinstance(row.get("json"), dict) else {}
    return fields | row


def _fetch(path: str) -> Entry:
    from datasets.utils.file_utils import xopen

    name = redact(path) if is_url(path) else as_path(path).name
    if path.startswith(("http://", "https://")):
        return Entry(name, name, problem=BadSample("no_image", f"{name} is a link, not a file"))
    try:
        with xopen(path, "rb") as file:
            return Entry(name, name, file.read())
    except FileNotFoundError:
        return Entry(name, name, problem=BadSample("missing_file", f"{name} does not exist"))
