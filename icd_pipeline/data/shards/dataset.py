"""Read a finished dataset, built or annotated."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.shards.manifest import read_manifest
from icd_pipeline.data.shards.sidecar import read_columns, shard_of, sidecar_name, tar_name
from icd_pipeline.data.sources.entries import Span, SpanReader
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.data.sources.readers.folders import file_reader
from icd_pipeline.data.sources.scanner import Scanner
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Source, open_source
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.records import SUCCESS, TRAIN, Row, checksum
from icd_pipeline.system.storage import as_path, is_url, redact

_BATCH_BYTES = 64 << 20
_TO_FIND_AN_IMAGE = {"key", "checksum", "source", "source_key"}
_REQUESTS = 16  # to a store at a time


def read_sidecar(folder: Path, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with (folder / name).open("rb") as file:
            return read_columns(file, columns)
    except (OSError, pa.ArrowException) as error:
        raise BadFile(
            f"cannot read {redact(str(folder / name))}: {error}. `icd verify` checks the dataset."
        ) from error


def read_image(reader: SpanReader, row: Row) -> bytes:
    """A built sample's image, from its tar."""
    tar = tar_name(shard_of(row["key"]), row["split"])
    image = reader.read(Span(tar, row["offset"] or 0, row["length"] or 0))
    if checksum(image) != row["checksum"]:
        where = redact(str(reader.root / tar))
        raise BadFile(f"{where} is damaged at {row['key']}; `icd verify` checks the dataset")
    return image


def _read_source_image(reader: SpanReader, row: Row) -> bytes:
    try:
        image = reader.read(Span(row["source"], row["offset"] or 0, row["length"] or 0))
    except BadSample:  # no zip member starts there any more
        image = b""
    if checksum(image) != row["checksum"]:
        raise _changed(reader.root, row)
    return image


def _changed(root: Path, row: Row) -> BadFile:
    where = redact(str(root / row["source"]))
    return BadFile(f"{where} has changed since it was annotated (at {row['source_key']})")


class Dataset:
    """One split's rows, and the images that they describe."""

    def __init__(self, path: str | os.PathLike[str], split: str = TRAIN) -> None:
        self.path = as_path(path)
        self.split = split
        manifest, name = read_manifest(self.path), redact(str(self.path))
        if manifest is None:
            fault = "has no manifest.json of ours" if self.path.exists() else "does not exist"
            raise IcdError(f"{name} {fault}; `icd build` and `icd annotate` make datasets")
        if not manifest.complete:
            raise IcdError(f"{name} is unfinished; run the command that made it again to finish it")
        self.manifest = manifest
        self.captions = CaptionSettings.model_validate(self.manifest.recipe["captions"])
        self._by_number = {shard.number: shard for shard in self.manifest.shards}
        self.shards = [
            n for n, shard in self._by_number.items() if shard.tally.get(f"samples/{split}")
        ]
        self._source: Source | None = None
        self._scanner: Scanner | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_source": None, "_scanner": None}

    def __len__(self) -> int:
        return sum(self._by_number[shard].tally[f"samples/{self.split}"] for shard in self.shards)

    @property
    def recipe_base(self) -> dict[str, Any]:
        """The stored recipe, less what names code or files: data must not choose what we import."""
        unsafe = ("inject", "detectors", "fit", "evaluate", "benchmark")
        return {k: v for k, v in self.manifest.recipe.items() if k not in unsafe}

    @property
    def random_access(self) -> bool:
        """Whether every image can be fetched alone; in a compressed tar or a table it cannot."""
        return not any(shard.tally.get("sequential") for shard in self.manifest.shards)

    def table(self, shard: int, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of the samples that came through."""
        wanted = None if columns is None else list(dict.fromkeys([*columns, "status"]))
        table = read_sidecar(self.path, sidecar_name(shard, self.split), wanted)
        import pyarrow.compute as pc  # slow to import, and every command imports this module

        table = table.filter(pc.equal(table["status"], SUCCESS))
        return table if columns is None else table.select(columns)

    def rows(self, shard: int | None = None, columns: Sequence[str] | None = None) -> Iterator[Row]:
        """The rows of the samples that came through, of one shard or of all, in order."""
        for number in self.shards if shard is None else [shard]:
            for batch in self.table(number, columns).to_batches(1024):
                yield from batch.to_pylist()

    def batches(self, length: int) -> Iterator[list[Row]]:
        """All rows, in lists of at most `length` whose images fit in memory together."""
        return batched(self.rows(), length, lambda row: row["length"] or 0, _BATCH_BYTES)

    def images(self, rows: Sequence[Row]) -> list[bytes]:
        """The encoded images, each checked to be the one that its row describes."""
        by_key = {row["key"]: row for row in rows}
        in_order = [by_key[key] for key in sorted(by_key)]
        placed = [row for row in in_order if self.has_place(row)]
        images = {row["key"]: image for row, image in zip(placed, self._fetch(placed), strict=True)}
        if unplaced := [row for row in in_order if row["key"] not in images]:
            self._scanner = scanner = self._scanner or Scanner(self._images_of)
            with scanner.lock:
                images |= {row["key"]: image for row, image in self._scan(scanner, unplaced)}
        return [images[row["key"]] for row in rows]

    def has_place(self, row: Row) -> bool:
        """Whether the row's image can be fetched alone."""
        return row["offset"] is not None or self.manifest.kind == "build"

    def stream_images(self, rows: Iterable[Row]) -> Iterator[tuple[str, bytes]]:
        """The key and image of rows that have no place, in one pass over each of their files."""
        # Captions and boxes would fill the memory.
        brief: Any = (
            {name: cell for name, cell in row.items() if name in _TO_FIND_AN_IMAGE} for row in rows
        )
        for row, image in self._scan(Scanner(self._images_of), brief):
            yield row["key"], image

    def _fetch(self, rows: Sequence[Row]) -> list[bytes]:
        built = self.manifest.kind == "build"
        root = self.path if built else as_path(self.manifest.source.root)
        with closing(SpanReader(root, scattered=True)) as reader:
            fetch = partial(read_image if built else _read_source_image, reader)
            if len(rows) < 2 or not is_url(root):
                return list(map(fetch, rows))
            with ThreadPoolExecutor(_REQUESTS) as pool:
                return list(pool.map(fetch, rows))

    def _scan(self, scanner: Scanner, rows: Iterable[Row]) -> Iterator[tuple[Row, bytes]]:
        by_file: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            by_file[self._by_number[shard_of(row["key"])].source][row["checksum"] or ""].append(row)
        for file, by_checksum in by_file.items():
            for found, image in scanner.find(file, by_checksum):
                yield from ((row, image) for row in by_checksum.pop(found))
            for lost in by_checksum.values():
                raise _changed(as_path(self.manifest.source.root), lost[0])

    def _images_of(self, file: str) -> Iterator[bytes]:
        # Opening the source would list it, and read the start of each table once more.
        if self.manifest.source.location and (reader := file_reader(file)):
            entries = reader.entries(
                as_path(self.manifest.source.root), file, self._source_settings
            )
        else:
            entries = self.open_source().entries(file)
        return (entry.image for entry in entries if isinstance(entry.image, bytes))

    @property
    def _source_settings(self) -> SourceSettings:
        return SourceSettings.model_validate(self.manifest.recipe["source"])

    def open_source(self) -> Source:
        """The source that the dataset was made from, where annotated images still lie."""
        if not self.manifest.source.location:
            raise IcdError(
                "these annotations are of a dataset that was held in memory; save it with "
                "save_to_disk and annotate that folder, or use `icd build`"
            )
        self._source = self._source or open_source(
            self.manifest.source.location, self._source_settings
        )
        return self._source
