"""WebDataset tars, in any member order, and never read short in silence."""

import bz2
import gzip
import lzma
import posixpath
import sqlite3
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.entries import MAX_MEMBER_BYTES, Entry, Part, Span, printable
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.data.sources.tar_headers import BLOCK, Header, Walk
from icd_pipeline.errors import BadFile, BadSample
from icd_pipeline.system.storage import is_litter, is_url

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


class TarReader(Reader):
    suffixes = (".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        try:
            with ExitStack() as stack:
                file = stack.enter_context((root / name).open("rb"))
                decompress = _decompressor(file)
                copy = None
                if decompress or is_url(root):
                    # Members are read out of order, which only a plain local file does cheaply.
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    stream = decompress(file) if decompress else file
                    while (not head or copy.tell() <= head) and (chunk := stream.read(1 << 20)):
                        copy.write(chunk)
                catalog = stack.enter_context(closing(Catalog(name)))
                metadata: list[Header] = []
                read_whole = _index(copy or file, catalog, head, metadata)
                described = _described(copy or file, name, catalog, metadata, settings)
                entries: Iterator[Entry] = chain(described, catalog.entries())
                if not read_whole:  # the sample at the cut may lack its last members
                    entries = (entry for entry, _ in pairwise(entries) if entry.image)
                for entry in entries:
                    yield _carrying(entry, copy) if copy else entry
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise BadFile(f"{name} is damaged, or is not a tar: {error}") from error
        except (OSError, sqlite3.Error) as error:
            raise BadFile(f"cannot read {name}: {error}") from error


def _described(
    file: BinaryIO, tar: str, catalog: Catalog, metadata: list[Header], settings: SourceSettings
) -> Iterator[Entry]:
    """The rows of the metadata tables in a tar that was made of an image folder."""

    def locate(table: str, path: str) -> Entry:
        name = rows.relative_to_root(table, path)
        lost = BadSample("missing_file", f"{printable(tar)} does not hold {printable(name)}")
        return catalog.claim_named(table, path, name) or Entry(tar, name, problem=lost)

    for table in metadata:
        with tempfile.TemporaryDirectory() as folder, suppress(rows.NoImages):
            path = Path(folder, posixpath.basename(table.name))
            file.seek(table.offset)
            with path.open("wb") as copy:
                for left in range(table.size, 0, -1 << 20):
                    copy.write(file.read(min(left, 1 << 20)))
            find = partial(locate, table.name)
            try:
                yield from rows.table_entries(rows.table_rows(path, settings), tar, settings, find)
            except BadFile as error:
                raise BadFile(f"{tar}: {error}") from error


def _decompressor(file: BinaryIO) -> Callable[[BinaryIO], Any] | None:
    head = file.read(8)
    file.seek(0)
    return next((open_ for magic, open_ in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _index(file: BinaryIO, catalog: Catalog, head: int | None, metadata: list[Header]) -> bool:
    """Walk every archive in the file; tarfile alone stops at the first end, or at any damage.

    Adds the metadata tables that it meets to `metadata`. Returns False if it stopped at `head`.
    """
    length = file.seek(0, 2)
    if length == 0:
        raise tarfile.ReadError("it is empty")
    stop = head if head and head < length else sys.maxsize
    start: int | None = 0
    archive = 0
    while start is not None:
        walk = Walk(file, start)
        links: list[tuple[str, str]] = []
        catalog.add(_files(walk, links, metadata, stop), archive)
        for name, target in links:
            found = catalog.find(target)
            catalog.add([(name, *(found.span[1:] if found else (0, -1)))], archive)
        if walk.end >= stop:
            return False
        file.seek(walk.end)
        if file.read(BLOCK) != bytes(BLOCK):
            fault = "it is cut short" if walk.end + BLOCK > length else "a header is corrupt"
            raise tarfile.ReadError(f"{fault} at byte {min(walk.end, length):,}")
        start, archive = _next_archive(file), archive + 1
    return True


def _files(
    walk: Walk, links: list[tuple[str, str]], metadata: list[Header], stop: int
) -> Iterator[tuple[str, int, int]]:
    for header in walk:
        if walk.end >= stop:
            return
        name = _clean(header.name)
        if is_litter(name):
            continue
        if header.link:
            links.append((name, _clean(header.link)))
        elif name.endswith(rows.SUFFIXES) and rows.is_metadata(name):
            metadata.append(header._replace(name=name))
        else:
            yield name, header.offset, header.size


def _clean(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _next_archive(file: BinaryIO) -> int | None:
    """Where something other than padding follows, if anywhere."""
    while chunk := file.read(32 * BLOCK):
        if rest := chunk.lstrip(b"\0"):
            return (file.tell() - len(rest)) // BLOCK * BLOCK
    return None


def _carrying(entry: Entry, copy: BinaryIO) -> Entry:
    """The entry with its bytes inside it, so that it outlives the temporary copy."""

    def read(part: Part | None) -> Any:
        if not isinstance(part, Span) or not 0 <= part.size <= MAX_MEMBER_BYTES:
            return part
        copy.seek(part.offset)
        return copy.read(part.size)

    entry.image, entry.caption, entry.json = map(read, (entry.image, entry.caption, entry.json))
    entry.labels = {suffix: read(part) for suffix, part in entry.labels.items()}
    return entry
