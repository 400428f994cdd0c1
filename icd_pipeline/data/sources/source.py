"""A source: which files hold its samples, and how to stream each."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from icd_pipeline.data.sources import hub, tables, tars
from icd_pipeline.data.sources.entries import Entry, load, printable, require_captions
from icd_pipeline.data.sources.folders import folder_entries
from icd_pipeline.data.sources.listing import Listing, list_source
from icd_pipeline.data.sources.members import is_image, split_suffix
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.table_roles import sort_tables
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import Sample, checksum, derive_seed
from icd_pipeline.system.storage import File, is_url, redact

REST = "."  # stands for all that is not a shard file: loose images, or a Hugging Face dataset

SourceLike = Any  # a path, a pattern, a URL, "hf:NAME", or a dataset object of `datasets`
_UNREAD = {
    **dict.fromkeys(("zip", "7z", "rar"), "unpack it first"),
    **dict.fromkeys(("xlsx", "xls", "ods"), "save it as CSV"),
}
log = logging.getLogger(__name__)


@dataclass
class Source:
    location: str  # as it can be given again; it holds no credential
    root: Path
    settings: SourceSettings
    shards: list[File] = field(default_factory=list)  # tars, and tables that hold their images
    rest: File | None = None
    listing: Listing | None = None
    metadata_tables: list[str] = field(default_factory=list)
    loose_images: int = 0
    hub_dataset: Any = None

    def identity(self) -> str:
        """What stays the same when shards are added to it."""
        return str(self.root) if self.listing else self.location

    def files(self) -> list[File]:
        return [*self.shards, *([self.rest] if self.rest else [])]

    def entries(self, name: str, head: int | None = None) -> Iterator[Entry]:
        """`head` lets a tar's reader stop after that many bytes."""
        if name != REST:
            return shard_entries(self.root, name, self.settings, head)
        if self.listing is None:
            return hub.hub_entries(self.hub_dataset, self.settings)
        return folder_entries(self.root, self.listing, self.metadata_tables, self.settings)

    def samples(self, name: str) -> Iterator[Sample]:
        return load(self.entries(name), self.root, self.settings)


def shard_entries(
    root: Path, name: str, settings: SourceSettings, head: int | None = None
) -> Iterator[Entry]:
    if not name.lower().endswith(tables.SUFFIXES):
        return tars.tar_entries(root, name, settings, head)
    rows = tables.table_rows(root / name, settings)
    return tables.table_entries(rows, name, settings, partial(tables.file_entry, root, name))


def open_source(given: SourceLike, settings: SourceSettings | None = None) -> Source:
    """List the source and sort its files by kind. No image is read."""
    settings = settings or SourceSettings()
    if not isinstance(given, str | os.PathLike) and not hasattr(given, "protocol"):
        if not hasattr(given, "column_names"):
            raise IcdError(
                f"a source is a path or a Hugging Face dataset, not {type(given).__name__}"
            )
        return _from_hub("", given, settings)
    text = str(given)
    if text.startswith(hub.PREFIX) and not is_url(text):
        name = text.removeprefix(hub.PREFIX)
        name = str(Path(name).resolve()) if Path(name).exists() else name
        return _from_hub(hub.PREFIX + name, hub.open_splits(name, settings), settings)
    listing = list_source(text)
    if listing.folders == [""] and not is_url(text) and hub.is_saved_dataset(listing.root):
        return open_source(f"{hub.PREFIX}{listing.root}", settings)
    location = redact(text) if is_url(text) else str(Path(text).expanduser().absolute())
    return _from_files(location, listing, settings)


def _from_hub(location: str, dataset: Any, settings: SourceSettings) -> Source:
    # A stream has no version to go by, so a resumed run compares what it reads.
    return Source(location, Path("/"), settings, rest=File(REST, 0, ""), hub_dataset=dataset)


def _from_files(location: str, listing: Listing, settings: SourceSettings) -> Source:
    source = Source(location, listing.root, settings, listing=listing)
    named = {file.name for file in listing.files}
    table_files, unread, version = [], [], 0
    for file in listing:
        lower = file.name.lower()
        picture, is_table = is_image(lower), lower.endswith(tables.SUFFIXES)
        if advice := _UNREAD.get(split_suffix(lower)[1]):
            unread.append(f"{printable(file.name)} is not read; {advice}")
        elif lower.endswith(tars.SUFFIXES) or (len(named) == 1 and not (picture or is_table)):
            source.shards.append(file)
            continue
        if is_table:
            table_files.append(file)
        source.loose_images += picture
        version ^= derive_seed(*file)  # the same in any order of listing
    found = sort_tables(
        listing.root, table_files, named, source.shards, source.loose_images, settings
    )
    source.shards, source.metadata_tables = sorted(source.shards + found.shards), found.metadata
    if source.loose_images or source.metadata_tables:
        # Images that lie outside the listing can change unseen, so a resumed run compares them.
        source.rest = File(REST, 0, checksum(str(version).encode()) if source.loose_images else "")
    if not source.files():
        nothing = min(unread, default=f"{location} holds no tars, tables or images")
        raise found.refusal or IcdError(nothing)
    if unread:
        log.warning("%s (files not read: %d)", min(unread), len(unread))
    return source


def require_caption_column(source: Source) -> None:
    """Stop at a mistyped `source.caption_column` before any work is done."""
    if chosen := source.settings.caption_column:
        starts = (
            islice(source.entries(file.name, head), 1000)
            for head in (16 << 20, None)  # a tar's captions may all come after its images
            for file in source.files()[:3]
        )
        with suppress(BadFile):  # the run names it, after it has finished the others
            require_captions(chain.from_iterable(starts), source.root, chosen)
