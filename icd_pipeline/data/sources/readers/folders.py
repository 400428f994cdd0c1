"""Paths and patterns. Shard files go to the readers of their suffixes; what is left is loose
images, with captions in files beside them, in metadata tables, or nowhere."""

import logging
import os
import posixpath
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.entries import Entry, printable
from icd_pipeline.data.sources.listing import Listing, list_source
from icd_pipeline.data.sources.members import is_image, split_suffix
from icd_pipeline.data.sources.readers.tables import TableReader, sort_tables
from icd_pipeline.data.sources.readers.tars import TarReader
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Reader, Source, SourceLike, reader_classes
from icd_pipeline.errors import IcdError
from icd_pipeline.records import checksum, derive_seed
from icd_pipeline.system.storage import File, is_url, redact

_ADVICE = {
    **dict.fromkeys(("zip", "7z", "rar"), "unpack it first"),
    **dict.fromkeys(("xlsx", "xls", "ods"), "save it as CSV"),
}
log = logging.getLogger(__name__)


@dataclass
class FolderReader(Reader):
    asked_last = True
    listing: Listing
    metadata_tables: list[str]

    @classmethod
    def open(cls, given: SourceLike, settings: SourceSettings) -> Source | None:
        if not isinstance(given, str | os.PathLike) and not hasattr(given, "protocol"):
            return None
        text = str(given)
        listing = list_source(text)
        location = redact(text) if is_url(text) else str(Path(text).expanduser().absolute())
        found = _sort_files(listing)
        roles = sort_tables(listing, found.tables, list(found.shards), found.images, settings)
        shards = found.shards | dict.fromkeys(roles.shards, TableReader())
        files = sorted(shards)
        readers = {file.name: reader for file, reader in shards.items()}
        if found.images or roles.metadata:
            # Images that lie outside the listing can change unseen, so a resumed run compares them.
            files.append(File(REST, 0, checksum(b"%d" % found.version) if found.images else ""))
            readers[REST] = cls(listing, roles.metadata)
        if not files:
            nothing = min(found.unread, default=f"{location} holds no tars, tables or images")
            raise roles.refusal or IcdError(nothing)
        if found.unread:
            log.warning("%s (files not read: %d)", min(found.unread), len(found.unread))
        folders = [listing.root / name for name in listing.folders]
        source = Source(location, listing.root, settings, files, readers, folders)
        source.expected_samples = None if shards else found.images
        return source

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        """The tables' rows in their order, then the images that no table names."""
        with closing(Catalog()) as catalog:
            catalog.add((file.name, 0, file.size) for file in self.listing)
            for table in self.metadata_tables:
                table_rows = rows.table_rows(root / table, settings)
                locate = partial(_locate, catalog, root, table)
                yield from rows.table_entries(table_rows, table, settings, locate)
            yield from catalog.entries()


@dataclass
class _Found:
    shards: dict[File, Reader] = field(default_factory=dict)
    tables: list[File] = field(default_factory=list)  # shards or metadata, as their rows will tell
    unread: list[str] = field(default_factory=list)  # a message for each
    images: int = 0  # only counted, since there may be millions
    version: int = 0  # of all but `shards`; the same in any order of listing


def _sort_files(listing: Listing) -> _Found:
    readers = [reader() for reader in reader_classes() if reader.suffixes]
    shard_suffixes = tuple(suffix for reader in readers for suffix in reader.suffixes)
    named_alone = len({file.name for file in listing.files}) == 1
    found = _Found()
    for file in listing:
        name = file.name.lower()
        if name.endswith(shard_suffixes):
            found.shards[file] = next(kind for kind in readers if name.endswith(kind.suffixes))
            continue
        if is_image(name):
            found.images += 1
        elif name.endswith(rows.SUFFIXES):
            found.tables.append(file)
        elif advice := _ADVICE.get(split_suffix(name)[1]):
            found.unread.append(f"{printable(file.name)} is not read; {advice}")
        elif named_alone:  # a download may have lost its suffix
            found.shards[file] = TarReader()
        found.version ^= derive_seed(*file)
    return found


def _locate(catalog: Catalog, root: Path, table: str, path: str) -> Entry:
    name = rows.relative_to_root(table, path)
    if posixpath.isabs(name) and (real := Path(name).resolve()).is_relative_to(str(root)):
        name = real.relative_to(str(root)).as_posix()
    return catalog.claim_named(table, path, name) or rows.file_entry(root, table, path)
