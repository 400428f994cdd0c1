"""Tables that are shards, and how to tell them from metadata and from bystanders."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.columns import CAPTION_COLUMNS, find_column
from icd_pipeline.data.sources.entries import Entry
from icd_pipeline.data.sources.listing import Listing
from icd_pipeline.data.sources.members import split_suffix
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.storage import File

_NO_DIGITS = str.maketrans("", "", "0123456789")


class TableReader(Reader):
    """It lists no suffixes: only `sort_tables` can tell which tables are shards."""

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        locate = partial(rows.file_entry, root, name)
        return rows.table_entries(rows.table_rows(root / name, settings), name, settings, locate)


@dataclass
class Roles:
    shards: list[File] = field(default_factory=list)
    metadata: list[str] = field(default_factory=list)
    refusal: IcdError | None = None  # why the first bystander was one


def sort_tables(
    listing: Listing, files: list[File], tars: list[File], images: int, settings: SourceSettings
) -> Roles:
    """What each of the tables is for, in a source that also has these tars and loose images."""
    named = {file.name for file in listing.files}
    roles, captioning = Roles(), []
    beside_tars = {tar.name.partition(".tar")[0] for tar in tars}
    # Parquet files whose names differ only in digits are alike, so 50,000 shards open one.
    holds_images: dict[str, bool] = {}
    for file in sorted(files):
        stem, suffix = split_suffix(file.name)
        is_metadata, is_named = rows.is_metadata(file.name), file.name in named
        alike = suffix == "parquet" and not is_metadata
        family = stem.translate(_NO_DIGITS) if alike else file.name
        if stem in beside_tars:
            continue
        if family in holds_images and (holds_images[family] or not is_named):
            roles.shards += [file] * holds_images[family]
            continue
        try:
            row = rows.example_row(listing.root / file.name, settings)
            column = rows.image_column(row, file.name, settings) if row else None
        except rows.NoImages as error:
            if (is_metadata and images) or is_named:
                raise
            roles.refusal, holds_images[family] = roles.refusal or error, False
            continue
        except BadFile:
            if is_metadata or not (suffix == "parquet" or is_named):
                raise
            roles.shards.append(file)  # reported when its turn comes, as a damaged tar is
            continue
        if column is None:
            continue
        if not rows.names_files(row, column):
            roles.shards.append(file)
            holds_images[family] = True
        elif is_named:  # its images can change while it does not, so it has no version
            roles.shards.append(file._replace(version=""))
        elif is_metadata:
            roles.metadata.append(file.name)
        elif not images or find_column(row, settings.caption_column, CAPTION_COLUMNS):
            captioning.append(file.name)
    _refuse_twins(roles.metadata, posixpath.dirname)
    captioning = _apart_from(roles.metadata, captioning)
    _refuse_twins(captioning, lambda name: split_suffix(name)[0])
    roles.metadata += captioning
    return roles


def _apart_from(metadata: list[str], others: Iterable[str]) -> list[str]:
    """The tables that have no metadata file in their folder, above it or below it."""
    folders = {PurePosixPath(name).parent for name in metadata}
    above = {folder for name in metadata for folder in PurePosixPath(name).parents}
    parents = {name: PurePosixPath(name).parents for name in others}
    return [name for name, up in parents.items() if up[0] not in above and folders.isdisjoint(up)]


def _refuse_twins(names: list[str], shared: Callable[[str], str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(shared(name), name)) != name:
            raise IcdError(
                f"both {other} and {name} describe the images; give one of them as the source"
            )
