"""Paths and patterns. Shard files go to the readers of their suffixes; what is left is loose
images, with captions in files beside them, in metadata tables, or nowhere."""

import logging
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.described import Described
from icd_pipeline.data.sources.entries import Entry, Span, printable
from icd_pipeline.data.sources.finder import Finder
from icd_pipeline.data.sources.listing import Listing, list_source
from icd_pipeline.data.sources.members import (
    Member,
    is_image,
    is_numbered,
    is_paperwork,
    split_suffix,
)
from icd_pipeline.data.sources.readers.tables import TableReader, sort_tables
from icd_pipeline.data.sources.readers.tars import TarReader
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import REST, Reader, Source, SourceLike, reader_classes
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import checksum, derive_seed
from icd_pipeline.system.storage import File, describe, is_url, redact, storable

_ADVICE = {
    **dict.fromkeys(("7z", "rar"), "unpack it first"),
    **dict.fromkeys(
        ("tfrecord", "tfrecords"), "write WebDataset tars, parquet or files in place of TFRecord"
    ),
    **dict.fromkeys(("xlsx", "xls", "ods"), "save it as CSV"),
}
_ARCHIVES_COMPARED = 64  # more than that beside loose images are shards
log = logging.getLogger(__name__)


@dataclass
class FolderReader(Reader):
    asked_last = True
    listing: Listing
    metadata_tables: list[str]
    doubtful_tables: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, given: SourceLike, settings: SourceSettings) -> Source | None:
        if not isinstance(given, str | os.PathLike) and not hasattr(given, "protocol"):
            return None
        text = str(given)
        listing = list_source(text)
        location = (
            redact(text) if is_url(text) else storable(str(Path(text).expanduser().absolute()))
        )
        found = _sort_files(listing)
        _drop_unpacked_archives(listing, found)
        roles = sort_tables(listing, found.tables, list(found.shards), found.images, settings)
        shards = found.shards | dict.fromkeys(roles.shards, TableReader())
        files = sorted(shards)
        readers = {file.name: reader for file, reader in shards.items()}
        used = {*roles.metadata, *roles.doubtful, *readers}
        unused = [file.name for file in found.tables if file.name not in used]
        passed_over = sorted(name for name in unused if not name.endswith(".parquet"))
        if not found.images:
            passed_over += [*roles.doubtful, *found.caption_files]
        if found.images or roles.metadata:
            # Images that lie outside the listing can change unseen, so a resumed run compares them.
            files.append(File(REST, 0, checksum(b"%d" % found.version) if found.images else ""))
            readers[REST] = cls(listing, roles.metadata, roles.doubtful, passed_over)
        if not files:
            if found.unread:
                raise IcdError(min(found.unread))
            raise roles.refusal or IcdError(f"{location} holds no archives, tables or images")
        if found.unread:
            log.warning("%s (files not read: %d)", min(found.unread), len(found.unread))
        folders = [listing.root / name for name in listing.folders]
        source = Source(location, listing.root, settings, files, readers, folders)
        source.expected_samples = None if shards else found.images
        source.passed_over = [] if found.images else passed_over  # else reading them will tell
        return source

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        """The tables' rows in their order, then the images that no table names."""
        with closing(Catalog()) as catalog:
            catalog.add((file.name, 0, file.size) for file in self.listing)
            tables = [Member(table, Span(table, 0, 0)) for table in self.metadata_tables]
            doubtful = [
                file
                for file in catalog.lone_files()
                if not file.name.lower().endswith(rows.SUFFIXES)
                or file.name in self.doubtful_tables
            ]
            described = Described(
                catalog,
                settings,
                as_file=lambda member: nullcontext(root / member.name),
                locate=partial(_locate, root),
                passed_over=list(self.passed_over),
            )
            yield from described.entries(tables, doubtful)


def file_reader(name: str) -> Reader | None:
    """The reader of one of a source's `files`, if its suffix tells."""
    for kind in reader_classes():
        if name.lower().endswith(kind.suffixes):
            return kind()
    return TableReader() if name.lower().endswith(rows.SUFFIXES) else None


@dataclass
class _Found:
    shards: dict[File, Reader] = field(default_factory=dict)
    tables: list[File] = field(default_factory=list)  # shards or metadata, as their rows will tell
    unread: list[str] = field(default_factory=list)  # a message for each
    caption_files: list[str] = field(default_factory=list)  # the first few, of JSON or text
    images: int = 0  # only counted, since there may be millions
    version: int = 0  # of all but `shards`; the same in any order of listing


def _sort_files(listing: Listing) -> _Found:
    readers = [reader() for reader in reader_classes() if reader.suffixes]
    shard_suffixes = tuple(suffix for reader in readers for suffix in reader.suffixes)
    named_alone = len({file.name for file in listing.files}) == 1
    # Those that `*.jpg` brings with it are not the source itself.
    only_tables = not (listing.folders or any(is_image(file.name) for file in listing.files))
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
        elif name.endswith(rows.CAPTION_FILE_SUFFIXES):
            if only_tables:
                found.tables.append(file)
            elif len(found.caption_files) < 5 and not (
                is_paperwork(name) or is_numbered(name) or "stats" in name
            ):
                found.caption_files.append(file.name)
        elif advice := _ADVICE.get(split_suffix(name)[1]):
            found.unread.append(f"{printable(file.name)} is not read; {advice}")
        elif named_alone:  # a download may have lost its suffix
            found.shards[file] = TarReader()
        found.version ^= derive_seed(*file)
    return found


def _drop_unpacked_archives(listing: Listing, found: _Found) -> None:
    """An archive that was left beside its unpacked files would give every image twice."""
    if not (found.images and listing.folders):
        return
    for file, reader in list(found.shards.items()):
        stem = re.sub(r"(\.tar)?\.\w+$", "", file.name)
        if len(found.shards) <= _ARCHIVES_COMPARED or (listing.root / stem).is_dir():
            places = [posixpath.dirname(file.name), stem]
            if any(_is_unpacked(listing.root, file.name, reader, place) for place in places):
                log.info(
                    "%s is not read, as its images lie unpacked beside it", printable(file.name)
                )
                del found.shards[file]


def _is_unpacked(root: Path, archive: str, reader: Reader, folder: str) -> bool:
    with suppress(BadFile, OSError):  # a damaged archive is reported when its turn comes
        images = ((name, size) for name, size in reader.members(root, archive) if is_image(name))
        same = (describe(root, posixpath.join(folder, name)).size == size for name, size in images)
        return next(same, False) and all(same)
    return False


def _locate(root: Path, finder: Finder, table: str, path: str) -> Entry:
    if not posixpath.isabs(rows.relative_to_root(table, path)):
        return finder.entry(path) or rows.file_entry(root, table, path)
    entry = rows.file_entry(root, table, path)
    if isinstance(entry.image, Span) and entry.image.size < 0:  # a path on another machine
        return finder.entry(path) or entry
    real = Path(entry.source).resolve()
    if not real.is_relative_to(str(root)):
        return entry
    return finder.entry(posixpath.relpath(real, (root / table).parent)) or entry
