"""Find images, by their checksums, in files that can only be read from their start."""

import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from typing import IO

from icd_pipeline.records import checksum


class Scanner:
    """Reads on from where its last search ended, so that searches in order cost one pass.

    A file that it has to start again is being asked out of order. From then on it keeps the images
    that it passes in a temporary file, so that any order costs two passes.
    """

    def __init__(self, images_of: Callable[[str], Iterator[bytes]]) -> None:
        self._images_of = images_of
        self._file: str | None = None
        self._stream: Iterator[bytes] = iter(())
        self._passes: dict[str, int] = {}
        self._copy: IO[bytes] | None = None
        self._kept: dict[str, tuple[int, int]] = {}  # offset and length in the copy
        self.lock = threading.Lock()  # for threads to hold throughout a search

    def find(self, file: str, checksums: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Each checksum that the file has, with its image, in any order."""
        wanted = set(checksums)
        for known in [each for each in wanted if each in self._kept]:
            wanted.remove(known)
            yield known, self._read_kept(known)
        if file == self._file:
            yield from self._read_on(file, wanted)
        if wanted:
            self._file, self._stream = file, self._images_of(file)
            self._passes[file] = self._passes.get(file, 0) + 1
            yield from self._read_on(file, wanted)

    def _read_on(self, file: str, wanted: set[str]) -> Iterator[tuple[str, bytes]]:
        while wanted and (image := next(self._stream, None)) is not None:
            found = checksum(image)
            if self._passes[file] > 1 and found not in self._kept:
                self._keep(found, image)
            if found in wanted:
                wanted.remove(found)
                yield found, image

    def _keep(self, found: str, image: bytes) -> None:
        self._copy = self._copy or tempfile.TemporaryFile()  # noqa: SIM115
        self._kept[found] = self._copy.seek(0, 2), self._copy.write(image)

    def _read_kept(self, found: str) -> bytes:
        assert self._copy
        offset, length = self._kept[found]
        self._copy.seek(offset)
        return self._copy.read(length)
