"""Tables that are shards, and how to tell them from metadata and from bystanders."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.columns import CAPTION_COLUMNS, NAME_COLUMNS, find_column
from icd_pipeline.data.sources.entries import Entry, Span
from icd_pipeline.data.sources.finder import Finder
from icd_pipeline.data.sources.listing import Listing
from icd_pipeline.data.sources.members import split_suffix
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.storage import File, is_url, walk

_NO_DIGITS = str.maketrans("", "", "0123456789")
_BESIDE_IMAGES = re.compile(r"annotations?|captions?|labels?|meta(data)?|.*_text", re.IGNORECASE)


class TableReader(Reader):
    """It lists no suffixes: only `sort_tables` can tell which tables are shards."""

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        with closing(_Search(root, name)) as search:
            table_rows = rows.table_rows(root / name, settings)
            yield from rows.table_entries(table_rows, name, settings, search.locate)


class _Search:
    """Finds a table's images. Its folder is listed only once a path turns out to be partial."""

    def __init__(self, root: Path, table: str) -> None:
        self._root, self._table = root, table
        self._folder, self._inside = posixpath.split(table)
        parent = (root / table).parent.name
        if _BESIDE_IMAGES.fullmatch(parent) and (self._folder or not is_url(root)):
            self._folder, self._inside = (
                rows.relative_to_root(table, ".."),
                f"{parent}/{self._inside}",
            )
        self._catalog = Catalog()
        self._finder: Finder | None = None

    def locate(self, path: str) -> Entry:
        entry = rows.file_entry(self._root, self._table, path)
        if not (isinstance(entry.image, Span) and entry.image.size < 0):
            return entry
        if self._finder is None:
            self._finder = Finder(self._catalog, self._inside)
            with suppress(OSError):  # a folder that is closed to us holds nothing that we can use
                folder = self._root if self._folder in ("", ".") else self._root / self._folder
                self._catalog.add((file.name, 0, file.size) for file in walk(folder))
        found = self._finder.entry(path)
        if found is None or not isinstance(found.image, Span):
            return found or entry
        name = posixpath.normpath(posixpath.join(self._folder, found.image.file))
        return Entry(name, name, found.image._replace(file=name))

    def close(self) -> None:
        self._catalog.close()


@dataclass
class Roles:
    shards: list[File] = field(default_factory=list)
    metadata: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)  # only the images' names can tell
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
        if stem in beside_tars and (alike or not images):  # as img2dataset lists a tar's downloads
            continue
        if family in holds_images and (holds_images[family] or not is_named):
            roles.shards += [file] * holds_images[family]
            continue
        try:
            row = rows.example_row(listing.root / file.name, settings, headerless=is_named)
            column = rows.image_column(row, file.name, settings) if row else None
        except rows.NoImages as error:
            if (is_metadata and images) or is_named:
                raise
            roles.refusal, holds_images[family] = roles.refusal or error, False
            roles.doubtful += [file.name] * (not alike)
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
        elif not settings.image_column and find_column([column], None, NAME_COLUMNS):
            roles.doubtful.append(file.name)
        elif not images or find_column(row, settings.caption_column, CAPTION_COLUMNS):
            captioning.append(file.name)
    _refuse_twins(roles.metadata, posixpath.dirname)
    captioning = rows.apart_from(roles.metadata, captioning)
    roles.doubtful = rows.apart_from(roles.metadata, roles.doubtful)
    _refuse_twins(captioning, lambda name: split_suffix(name)[0])
    roles.metadata += captioning
    return roles


def _refuse_twins(names: list[str], shared: Callable[[str], str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(shared(name), name)) != name:
            raise IcdError(
                f"both {other} and {name} describe the images; give one of them as the source"
            )
