"""Cut a source into pieces as its annotation was cut, so that a change touches few shards."""

import pickle
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from itertools import count, groupby
from pathlib import Path

from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import Kind, Shard
from icd_pipeline.data.sources.entries import Entry, Span, printable
from icd_pipeline.data.sources.pieces import Piece, PieceId, cut, parts, sample_across
from icd_pipeline.data.sources.source import REST, Source
from icd_pipeline.errors import BadFile
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed, running_checksum
from icd_pipeline.system.storage import File, is_url


def plan(
    source: Source,
    recipe: Recipe,
    kind: Kind,
    before: Dataset | None,
    known: Collection[PieceId] = (),
) -> Iterator[Piece | BadFile]:
    """The pieces, each with the shard that it was in `before` as its payload.

    `known` are the pieces that OUT has already.
    """
    shards = {(s.source, s.part): s for s in before.manifest.shards} if before is not None else {}
    if recipe.limit:
        pieces = sample_across(source, recipe.limit, recipe.seed, recipe.shard_size)
    else:
        pieces = _cut_as_before(source, recipe.shard_size, before, [*shards, *known])
    for piece in pieces:
        if isinstance(piece, Piece):
            piece.payload = shards.get((printable(piece.file), piece.part))
            if kind == "annotate" and piece.payload:
                piece.number = piece.payload.number
            if kind == "annotate" and piece.file == REST and _is_local_folder(source):
                piece.version = _version_of(piece.entries, source.root)
        yield piece


def _is_local_folder(source: Source) -> bool:
    return not (source.is_stream or is_url(source.root))


def _cut_as_before(
    source: Source, shard_size: int, before: Dataset | None, known: Collection[PieceId]
) -> Iterator[Piece | BadFile]:
    loose = [file for file in source.files if file.name == REST and not source.is_stream]
    if before is None or not loose:
        yield from cut(source, shard_size, known)
        return
    others = [file for file in source.files if file.name != REST]
    # Beside loose files, a lone tar is not a source of a single file, which is always cut.
    whole = [(file.name, None) for file in others] if len(others) == 1 else []
    yield from cut(replace(source, files=others), shard_size, [*whole, *known])
    try:
        yield from _regrouped(source, loose[0], shard_size, before)
    except BadFile as error:
        yield error


def _regrouped(source: Source, file: File, shard_size: int, before: Dataset) -> Iterator[Piece]:
    """Loose files stay in the shard that held their name, and new names fill new shards."""
    shards = [shard for shard in before.manifest.shards if shard.source == REST]
    with closing(sqlite3.connect("", check_same_thread=False)) as db:  # "" is a temporary file
        db.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE old (name INT, part INT);
            CREATE TABLE new (name INT, entry BLOB);
            """
        )
        db.executemany("INSERT INTO old VALUES (?, ?)", _stored_names(before.path, shards))
        entries = ((_name_of(entry), pickle.dumps(entry)) for entry in source.entries(REST))
        db.executemany("INSERT INTO new VALUES (?, ?)", entries)
        # An image with several captions has a row for each: the nth row goes with the nth.
        nth = "row_number() OVER (PARTITION BY name ORDER BY rowid) AS nth"
        rows = db.execute(
            f"""
            SELECT part, entry FROM (SELECT rowid AS place, *, {nth} FROM new)
            LEFT JOIN (SELECT *, {nth} FROM old) USING (name, nth)
            ORDER BY part IS NULL, part, place
            """
        )
        free = count(max((shard.part or 0 for shard in shards), default=-1) + 1)
        for part, group in groupby(rows, lambda row: row[0]):
            grouped = (pickle.loads(entry) for _, entry in group)
            if part is None:
                yield from (
                    replace(new, part=next(free)) for new in parts(file, grouped, shard_size)
                )
            else:
                yield Piece(REST, part, file.version, list(grouped))


def _stored_names(folder: Path, shards: Sequence[Shard]) -> Iterator[tuple[int, int | None]]:
    for shard in shards:
        for sidecar in shard.sidecars().values():
            table = read_sidecar(folder, sidecar, ["source", "source_key"])
            for name in zip(*table.to_pydict().values(), strict=True):
                yield derive_seed(*name), shard.part


def _name_of(entry: Entry) -> int:
    return derive_seed(printable(entry.source), printable(entry.key))


def _version_of(entries: Sequence[Entry], root: Path) -> str:
    """It changes with any of the entries' files or table rows, and takes no reading of a file.

    The time of the last change of status also shows a rename, and an edit that kept the date.
    """
    version = running_checksum()
    names = [field.name for field in fields(Entry)]
    for entry in entries:
        values = [getattr(entry, name) for name in names]
        marks = [
            _status(root / part.file)
            for part in (*values, *entry.labels.values())
            if isinstance(part, Span)
        ]
        version.update(ascii((values, marks)).encode())
    return version.hexdigest()


def _status(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns
