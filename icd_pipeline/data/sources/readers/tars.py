"""WebDataset tars, in any member order, and never read short in silence."""

import bz2
import gzip
import lzma
import math
import sqlite3
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from icd_pipeline.data.sources.archives import archive_entries, clean_name
from icd_pipeline.data.sources.catalog import Catalog
from icd_pipeline.data.sources.entries import MAX_MEMBER_BYTES, Entry, Part, Span
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.data.sources.tar_headers import BLOCK, Walk
from icd_pipeline.errors import BadFile
from icd_pipeline.system.storage import is_litter, is_url, open_stream

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_LARGEST_RECORD = 1 << 20


class TarReader(Reader):
    suffixes = (".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")

    def entries(
        self, root: Path, name: str, settings: SourceSettings, head: int | None = None
    ) -> Iterator[Entry]:
        with _naming_faults(name), ExitStack() as stack:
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
            read_whole = _index(copy or file, catalog, head)
            entries = archive_entries(catalog, settings, partial(_chunks, copy or file), read_whole)
            if not read_whole:  # the sample at the cut may lack its last members
                entries = (entry for entry, _ in pairwise(entries) if entry.image)
            # Not every web server gives parts of a file.
            is_seekable = not decompress and not str(root).startswith(("http://", "https://"))
            for entry in entries:
                if copy and is_seekable and isinstance(entry.image, Span):
                    entry.offset = entry.image.offset
                yield _carrying(entry, copy) if copy else entry

    def members(self, root: Path, name: str) -> Iterator[tuple[str, int]]:
        with _naming_faults(name), open_stream(root / name) as file:
            decompress = _decompressor(file)
            stream = decompress(file) if decompress else file
            with tarfile.open(fileobj=stream, mode="r|", ignore_zeros=True) as tar:
                for member in filter(tarfile.TarInfo.isfile, tar):
                    if not is_litter(clean := clean_name(member.name)):
                        yield clean, member.size


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise BadFile(f"{name} is damaged, or is not a tar: {error}") from error
    except (OSError, sqlite3.Error) as error:
        raise BadFile(f"cannot read {name}: {error}") from error


def _chunks(file: BinaryIO, span: Span) -> Iterator[bytes]:
    file.seek(span.offset)
    for left in range(span.size, 0, -1 << 20):
        yield file.read(min(left, 1 << 20))


def _decompressor(file: BinaryIO) -> Callable[[BinaryIO], Any] | None:
    head = file.read(8)
    file.seek(0)
    return next((open_ for magic, open_ in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _index(file: BinaryIO, catalog: Catalog, head: int | None) -> bool:
    """Walk every archive in the file; tarfile alone stops at the first end, or at any damage.

    Returns False if it stopped at `head`.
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
        catalog.add(_files(walk, links, stop), archive)
        for name, target in links:
            found = catalog.find(target)
            catalog.add([(name, *(found.span[1:] if found else (0, -1)))], archive)
        if walk.end >= stop:
            return False
        file.seek(walk.end)
        if file.read(BLOCK) != bytes(BLOCK):
            fault = "it is cut short" if walk.end + BLOCK > length else "a header is corrupt"
            raise tarfile.ReadError(f"{fault} at byte {min(walk.end, length):,}")
        following = _next_archive(file)
        if not _is_padding(walk.end - start, (following or length) - start):
            raise tarfile.ReadError(
                f"it holds only zeros from byte {walk.end:,}, as an unfinished download does"
            )
        start, archive = following, archive + 1
    return True


def _is_padding(used: int, length: int) -> bool:
    """Whether the zeros after an archive's `used` bytes only end it and fill its last record."""
    record = max(tarfile.RECORDSIZE, math.gcd(length, _LARGEST_RECORD))
    return length - used <= record + 2 * BLOCK


def _files(walk: Walk, links: list[tuple[str, str]], stop: int) -> Iterator[tuple[str, int, int]]:
    for header in walk:
        if walk.end >= stop:
            return
        name = clean_name(header.name)
        if is_litter(name):
            continue
        if header.link:
            links.append((name, clean_name(header.link)))
        else:
            yield name, header.offset, header.size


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
