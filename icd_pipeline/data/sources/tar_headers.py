"""Walk a tar's headers. tarfile reads every unusual one; the usual kind is read here, because
tarfile would take a tenth of a whole build's time over it."""

import re
import tarfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

BLOCK = tarfile.BLOCKSIZE
_OCTAL = re.compile(rb" *([0-7]+)[ \0]")
_MORE_THAN_TIMES = re.compile(rb" (path|linkpath|size|GNU\.sparse[\w.]*)=")


class Header(NamedTuple):
    name: str
    offset: int  # of the member's data
    size: int
    link: str | None = None  # what it stands for, from the top of the archive


class Walk:
    """The files and links of the archive that begins at `start`. Afterwards, `end` is where the
    first block that is no header lies."""

    def __init__(self, file: BinaryIO, start: int) -> None:
        self._file = file
        self.end = start

    def __iter__(self) -> Iterator[Header]:
        while True:
            if header := self._usual(self.end):
                self.end = header.offset + _padded(header.size)
                yield header
                continue
            self._file.seek(self.end)
            tar = tarfile.TarFile(fileobj=self._file, encoding="utf-8")
            if (member := tar.next()) is None:
                return
            self.end = tar.offset
            if member.isfile():
                yield Header(member.name, member.offset_data, member.size)
            elif member.islnk() or member.issym():
                folder = member.name.rpartition("/")[0] if member.issym() else ""
                yield Header(member.name, 0, 0, f"{folder}/{member.linkname}")

    def _usual(self, at: int) -> Header | None:
        """A plain file with a short name, perhaps after an extended header of only its times."""
        self._file.seek(at)
        block = self._file.read(BLOCK)
        size, checksum = _OCTAL.match(block, 124, 136), _OCTAL.match(block, 148, 156)
        if len(block) < BLOCK or not (size and checksum) or block[345]:
            return None
        if int(checksum[1], 8) != sum(block[:148]) + 8 * 32 + sum(block[156:].rstrip(b"\0")):
            return None
        length, kind = int(size[1], 8), block[156:157]
        if kind == tarfile.REGTYPE:
            name = block[:100].partition(b"\0")[0].decode(errors="surrogateescape")
            return Header(name, at + BLOCK, length)
        if kind == tarfile.XHDTYPE and length <= BLOCK and at == self.end:
            only_times = not _MORE_THAN_TIMES.search(self._file.read(length))
            return self._usual(at + BLOCK + _padded(length)) if only_times else None
        return None


def _padded(size: int) -> int:
    return size + -size % BLOCK
