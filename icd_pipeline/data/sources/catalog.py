"""An index of an archive's or a folder's files. It lives on disk, so millions cost no memory."""

import posixpath
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby

from icd_pipeline.data.sources.columns import CAPTION_SUFFIXES
from icd_pipeline.data.sources.entries import Entry, Span
from icd_pipeline.data.sources.masks import MAY_BE_MASK, owner_stem
from icd_pipeline.data.sources.members import (
    IMAGE_SUFFIXES,
    Member,
    entries_of,
    group_key,
    split_suffix,
)

# A member's kind. Listings are files that are no part of a sample, but may describe many.
_IMAGE, _MAYBE_MASK, _DOTTED_MASK, _CAPTION, _JSON, _LABEL, _LISTING = range(7)
_KINDS = {
    **dict.fromkeys(IMAGE_SUFFIXES, _IMAGE),
    **dict.fromkeys(CAPTION_SUFFIXES, _CAPTION),
    "json": _JSON,
    **dict.fromkeys(("parquet", "csv", "tsv", "jsonl", "ndjson", "token"), _LISTING),
    **dict.fromkeys(("xlsx", "xls", "ods", "yaml", "yml", "pkl"), _LISTING),
}
_IS_IMAGE = f"kind <= {_DOTTED_MASK}"


class Catalog:
    def __init__(self, archive: str | None = None) -> None:
        """`archive` names the tar or zip that the members lie in; without it, each is a file."""
        self.archive = archive
        self._db = sqlite3.connect("", check_same_thread=False)  # "" is a temporary file
        self._db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE member (
                part INT, key BLOB, kind INT, name BLOB, loose BLOB, at INT, size INT
            );
            CREATE TABLE claimed (name BLOB PRIMARY KEY, claimant BLOB) WITHOUT ROWID;
            """
        )
        self._db.create_function("stem", 1, _base_stem, deterministic=True)
        self._indexed: set[str] = set()

    def add(self, members: Iterable[tuple[str, int, int]], part: int = 0) -> None:
        """Take in (name, offset, size). Tars that were joined end to end are several parts."""
        described = (self._describe(part, *member) for member in members)
        self._db.executemany("INSERT INTO member VALUES (?,?,?,?,?,?,?)", filter(None, described))

    def _describe(self, part: int, name: str, offset: int, size: int) -> tuple[object, ...] | None:
        stem, suffix = split_suffix(name)
        kind = _KINDS.get(suffix, _LABEL)
        key = stem if kind == _LISTING else group_key(name, bool(self.archive))
        if key is None:
            return None
        loose = loosen(name)
        if kind == _IMAGE and MAY_BE_MASK.search(loose):
            kind = _DOTTED_MASK if owner_stem(stem) == key else _MAYBE_MASK  # as 000.seg.png
        return part, _pack(key), kind, _pack(name), _pack(loose), offset, size

    def find(self, name: str) -> Member | None:
        """The member of that name, or the only one that Windows or macOS would take for it."""
        self._index("loose")
        alike = self._select("loose = ? ORDER BY rowid DESC", loosen(name))
        exact = next((member for member in alike if member.name == name), None)
        return exact or (alike[0] if len(alike) == 1 else None)

    def images_at(self, stem: str) -> list[Member]:
        """The images whose path, without its suffix, is `stem`."""
        self._index("loose")
        loose = loosen(stem)
        found = self._select(f"loose > ? AND loose < ? AND {_IS_IMAGE}", loose + ".", loose + "/")
        return [image for image in found if split_suffix(loosen(image.name))[0] == loose]

    def namesakes(self, stem: str) -> list[Member]:
        """The images, in any folder, whose file name without its suffix is `stem`."""
        self._index("stem(loose)")
        return self._select(f"stem(loose) = ? AND {_IS_IMAGE}", loosen(stem))

    def image_folders(self) -> set[str]:
        names = self._db.execute(f"SELECT name FROM member WHERE {_IS_IMAGE}")
        return {posixpath.dirname(_unpack(name)) for (name,) in names}

    def possible_masks(self) -> Iterator[Member]:
        """The images that nothing has claimed, and whose path has a word such as "mask" in it."""
        query = f"SELECT name, at, size FROM member WHERE kind = {_MAYBE_MASK}"
        for row in self._db.execute(query):
            if self.claimant((member := self._member(*row)).name) is None:
                yield member

    def lone_files(self) -> list[Member]:
        """The captions, JSON files and listings that share their name with no image."""
        images = f"SELECT key FROM member WHERE kind <= {_MAYBE_MASK}"
        return self._select(f"kind IN ({_CAPTION}, {_JSON}, {_LISTING}) AND key NOT IN ({images})")

    def has_caption_file(self, member: Member) -> bool:
        """Whether a caption file is named after it."""
        stems = {member.name, split_suffix(member.name)[0]}
        return any(self.find(f"{stem}.{suffix}") for stem in stems for suffix in CAPTION_SUFFIXES)

    def join_views(self, caption: Member) -> bool:
        """Give 000.txt to 000.left.png and 000.right.png, if there are such images."""
        self._index("key")
        key = group_key(caption.name, bool(self.archive)) or ""
        nearby = self._select(f"key >= ? AND key < ? AND {_IS_IMAGE}", key, key + "/")
        views = [image for image in nearby if split_suffix(split_suffix(image.name)[0])[0] == key]
        for view in views:
            keys = [_pack(key), _pack(split_suffix(view.name)[0])]
            self._db.execute("UPDATE member SET key = ? WHERE key = ?", keys)
        return bool(views)

    def claim(self, member: Member, claimant: str) -> None:
        """`entries` will leave the member out. The first claimant is the one remembered."""
        names = [_pack(member.name), _pack(claimant)]
        self._db.execute("INSERT OR IGNORE INTO claimed VALUES (?, ?)", names)

    def claimant(self, name: str) -> str | None:
        query = "SELECT claimant FROM claimed WHERE name = ?"
        found = self._db.execute(query, [_pack(name)]).fetchone()
        return _unpack(found[0]) if found else None

    def entry_of(self, image: Member) -> Entry:
        self._index("key")
        key = group_key(image.name, bool(self.archive)) or ""
        group = self._select(f"key = ? AND kind != {_LISTING} ORDER BY name", key)
        found = (
            entry for entry in entries_of(key, group, self.archive) if entry.image == image.span
        )
        return next(found, Entry(image.span.file, image.name, image.span))

    def entries(self) -> Iterator[Entry]:
        """An archive's samples in the order that they start in; a folder's by name."""
        order = "MIN(rowid) OVER (PARTITION BY part, key), rowid" if self.archive else "key, name"
        rows = self._db.execute(
            "SELECT part, key, name, at, size, name IN (SELECT name FROM claimed) FROM member "
            f"WHERE kind != {_LISTING} ORDER BY {order}"
        )
        for (_, key), grouped in groupby(rows, lambda row: row[:2]):
            group = [(self._member(*row[2:5]), row[5]) for row in grouped]
            claimed = [member.span for member, taken in group if taken]
            for entry in entries_of(_unpack(key), [member for member, _ in group], self.archive):
                if (entry.image or entry.caption or entry.json) not in claimed:
                    yield entry

    def close(self) -> None:
        self._db.close()

    def _index(self, by: str) -> None:
        """Only when first needed: most sources are read with none."""
        if by not in self._indexed:
            self._db.execute(f"CREATE INDEX by_{len(self._indexed)} ON member ({by})")
            self._indexed.add(by)

    def _select(self, where: str, *names: str) -> list[Member]:
        query = f"SELECT name, at, size FROM member WHERE {where}"
        return [self._member(*row) for row in self._db.execute(query, [*map(_pack, names)])]

    def _member(self, packed: bytes, offset: int, size: int) -> Member:
        name = _unpack(packed)
        return Member(name, Span(self.archive or name, offset, size))


def loosen(name: str) -> str:
    """The name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _base_stem(name: bytes) -> bytes:
    return name.rpartition(b"/")[2].rpartition(b".")[0]


# File names need not be valid UTF-8, which SQLite's text must be.
def _pack(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _unpack(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
