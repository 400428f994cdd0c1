"""What tars and zips share: their members are read as a folder's files are."""

import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.described import Described
from icd_pipeline.data.sources.entries import Entry, Span, printable
from icd_pipeline.data.sources.finder import Finder
from icd_pipeline.data.sources.members import Member
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample


def clean_name(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def archive_entries(
    catalog: Catalog,
    settings: SourceSettings,
    read_chunks: Callable[[Span], Iterable[bytes]],
    whole: bool = True,
) -> Iterator[Entry]:
    """The samples among the catalog's members, which are not the `whole` archive in a preview.

    `read_chunks` gives one member's bytes.
    """
    archive = printable(catalog.archive or "")

    @contextmanager
    def as_file(member: Member) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, posixpath.basename(member.name)[-60:])  # any length, in an archive
            try:
                with path.open("wb") as copy:
                    copy.writelines(read_chunks(member.span))
            except BadSample as error:
                raise BadFile(f"{archive}, {printable(member.name)}: {error.detail}") from error
            yield path

    def locate(finder: Finder, table: str, path: str) -> Entry:
        name = rows.relative_to_root(table, path)
        lost = BadSample("missing_file", f"{archive} does not hold {printable(name)}")
        return finder.entry(path) or Entry(archive, name, problem=lost)

    lone = catalog.lone_files()
    tables = [file for file in lone if file.name.lower().endswith(rows.SUFFIXES)]
    metadata = [table for table in tables if rows.is_metadata(table.name)]
    names, known = {table.name for table in tables}, [table.name for table in metadata]
    shadowed = names - set(rows.apart_from(known, names))
    doubtful = [file for file in lone if file.name not in shadowed]
    described = Described(catalog, settings, as_file, locate, sorted(shadowed - set(known)))
    return described.entries(metadata, doubtful, whole)
