"""An index of a tar's or a folder's files. It lives on disk, so millions cost no memory."""

import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby

from icd_pipeline.data.sources.entries import Entry, Span
from icd_pipeline.data.sources.members import Member, entries_of, group_key
from icd_pipeline.data.sources.rows import is_metadata, relative_to_root


class Catalog:
    def __init__(self, tar: str | None = None) -> None:
        """`tar` names the archive that the members lie in; without it, each is a file."""
        self._tar = tar
        self._db = sqlite3.connect("", check_same_thread=False)  # "" is a temporary file
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE member (archive INT, key BLOB, name BLOB, loose BLOB, at INT, size INT);
            CREATE TABLE claimed (name BLOB PRIMARY KEY) WITHOUT ROWID;
            """
        )

    def add(self, members: Iterable[tuple[str, int, int]], archive: int = 0) -> None:
        """Take in (name, offset, size). Tars that were joined end to end are several archives."""
        self._db.executemany(
            "INSERT INTO member VALUES (?, ?, ?, ?, ?, ?)",
            (
                (archive, _pack(key), _pack(name), _pack(_loosen(name)), offset, size)
                for name, offset, size in members
                if (key := group_key(name, bool(self._tar))) is not None
            ),
        )

    def find(self, name: str) -> Member | None:
        """The member of that name, or the only one that Windows or macOS would take for it."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_name ON member (loose)")
        query = "SELECT name, at, size FROM member WHERE loose = ? ORDER BY rowid DESC"
        alike = [self._member(*row) for row in self._db.execute(query, [_pack(_loosen(name))])]
        exact = next((member for member in alike if member.name == name), None)
        return exact or (alike[0] if len(alike) == 1 else None)

    def claim_named(self, table: str, path: str, name: str) -> Entry | None:
        """The image that a row means: `name`, or its `path` from the root or from `images/`."""
        guesses = [name, relative_to_root(table, f"images/{path}")]
        if "/" in path or not is_metadata(table):  # else the root's 1.jpg replaces a lost one
            guesses.insert(1, path)
        return next(filter(None, map(self._claim, guesses)), None)

    def _claim(self, name: str) -> Entry | None:
        """The image's entry, which `entries` will then leave out."""
        member = self.find(name)
        if member is None:
            return None
        self._db.execute("CREATE INDEX IF NOT EXISTS by_key ON member (key)")
        self._db.execute("INSERT OR IGNORE INTO claimed VALUES (?)", [_pack(member.name)])
        key = group_key(member.name, bool(self._tar)) or ""
        query = "SELECT name, at, size FROM member WHERE key = ? ORDER BY name"
        group = [self._member(*row) for row in self._db.execute(query, [_pack(key)])]
        found = (entry for entry in entries_of(key, group, self._tar) if entry.image == member.span)
        return next(found, Entry(member.name, member.name, member.span))

    def entries(self) -> Iterator[Entry]:
        """A tar's samples in the order that they start in; a folder's by name."""
        order = "MIN(rowid) OVER (PARTITION BY archive, key), rowid" if self._tar else "key, name"
        rows = self._db.execute(
            f"SELECT archive, key, name, at, size, name IN claimed FROM member ORDER BY {order}"
        )
        for (_, key), grouped in groupby(rows, lambda row: row[:2]):
            group = [(self._member(*row[2:5]), row[5]) for row in grouped]
            claimed = [member.span for member, taken in group if taken]
            for entry in entries_of(_unpack(key), [member for member, _ in group], self._tar):
                if entry.image not in claimed:
                    yield entry

    def close(self) -> None:
        self._db.close()

    def _member(self, packed: bytes, offset: int, size: int) -> Member:
        name = _unpack(packed)
        return Member(name, Span(self._tar or name, offset, size))


def _loosen(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


# File names need not be valid UTF-8, which SQLite's text must be.
def _pack(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _unpack(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
