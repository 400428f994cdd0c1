"""Loose images, with captions in files beside them, in metadata tables, or nowhere."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.entries import Entry
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.tables import (
    file_entry,
    is_metadata,
    relative_to_root,
    table_entries,
    table_rows,
)
from icd_pipeline.system.storage import File


def folder_entries(
    root: Path, files: Iterable[File], tables: list[str], settings: SourceSettings
) -> Iterator[Entry]:
    """The tables' rows in their order, then the images that no table names."""
    with closing(Catalog()) as catalog:
        catalog.add((file.name, 0, file.size) for file in files)
        for table in tables:
            locate = partial(_locate, catalog, root, table)
            yield from table_entries(table_rows(root / table, settings), table, settings, locate)
        yield from catalog.entries()


def _locate(catalog: Catalog, root: Path, table: str, path: str) -> Entry:
    name = relative_to_root(table, path)
    if posixpath.isabs(name) and (real := Path(name).resolve()).is_relative_to(str(root)):
        name = real.relative_to(str(root)).as_posix()
    return claim_named(catalog, table, path, name) or file_entry(root, table, path)


def claim_named(catalog: Catalog, table: str, path: str, name: str) -> Entry | None:
    """The image that a row means: `name`, or its `path` from the root or from `images/`."""
    guesses = [name, relative_to_root(table, f"images/{path}")]
    if "/" in path or not is_metadata(table):  # else the root's 1.jpg would stand in for a lost one
        guesses.insert(1, path)
    return next(filter(None, map(catalog.claim, guesses)), None)
