"""Hugging Face datasets, streamed through `datasets`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.sources.columns import IMAGE_COLUMNS, find_column
from icd_pipeline.data.sources.entries import Entry
from icd_pipeline.data.sources.masks import is_mask_column
from icd_pipeline.data.sources.rows import table_entries
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Reader, Source, SourceLike
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.system.storage import File, as_path, is_url, redact

PREFIX = "hf:"


@dataclass
class HubReader(Reader):
    dataset: Any

    @classmethod
    def open(cls, given: SourceLike, settings: SourceSettings) -> Source | None:
        if hasattr(given, "column_names"):
            location, dataset = "", given
        elif (name := _dataset_name(given)) is not None:
            location, dataset = PREFIX + name, _load(name, settings)
        else:
            return None
        # A stream has no version to go by, so a resumed run compares what it reads.
        files = [File(REST, 0, "")]
        return Source(location, Path("/"), settings, files, {REST: cls(dataset)}, is_stream=True)

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        from datasets import Image

        for split, dataset in chosen_splits(self.dataset, settings.split).items():
            rows = _undecoded(dataset)
            images = [key for key, kind in (rows.features or {}).items() if isinstance(kind, Image)]
            if images and not settings.image_column:
                column = find_column(images, None, IMAGE_COLUMNS) or min(images, key=is_mask_column)
                settings = settings.model_copy(update={"image_column": column})
            try:
                yield from table_entries(map(_unpack, rows), str(split), settings, _fetch)
            except IcdError:
                raise
            except Exception as error:
                raise BadFile(f"cannot read the dataset's split {split}: {error}") from error


def _dataset_name(given: SourceLike) -> str | None:
    """What `datasets` loads, for "hf:NAME" or a folder that it saved; else None."""
    if not isinstance(given, str | os.PathLike) or is_url(text := str(given)) or not text:
        return None
    if text.startswith(PREFIX):
        name = text.removeprefix(PREFIX)
        return str(Path(name).resolve()) if Path(name).exists() else name
    return str(as_path(text)) if _is_saved_dataset(as_path(text)) else None


def _is_saved_dataset(folder: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    whole = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return whole or (folder / "dataset_dict.json").is_file()


def _load(name: str, settings: SourceSettings) -> dict[str, Any]:
    import datasets

    try:
        if _is_saved_dataset(Path(name)):
            return datasets.load_from_disk(name)
        return datasets.load_dataset(
            name, settings.config, revision=settings.revision, streaming=True
        )
    except Exception as error:  # each loader and each transport has errors of its own
        raise IcdError(f"cannot load the Hugging Face dataset {name}: {error}") from error


def chosen_splits(dataset: Any, split: str | None) -> dict[str, Any]:
    if not isinstance(dataset, dict):
        return {str(dataset.split or "train"): dataset}
    if split and split not in dataset:
        raise IcdError(unknown("split", split, list(dataset)))
    return {split: dataset[split]} if split else dataset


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
