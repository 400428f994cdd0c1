"""Read a finished dataset, built or annotated."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.shards.manifest import read_manifest
from icd_pipeline.data.shards.sidecar import read_columns, shard_of, sidecar_name, tar_name
from icd_pipeline.data.sources.entries import Span, SpanReader
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import Source, open_source
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import SUCCESS, TRAIN, Row, Sample, checksum
from icd_pipeline.system.storage import as_path, redact

_BATCH_BYTES = 64 << 20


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
        self._stream: tuple[str, Iterator[Sample]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_source": None, "_stream": None}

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
        built = self.manifest.kind == "build"
        root = self.path if built else as_path(self.manifest.source.root)
        by_key = {row["key"]: row for row in rows}
        fetch = read_image if built else self._source_image
        with closing(SpanReader(root)) as reader:
            images = {key: fetch(reader, by_key[key]) for key in sorted(by_key)}
        return [images[row["key"]] for row in rows]

    def _source_image(self, reader: SpanReader, row: Row) -> bytes:
        if row["offset"] is None:
            image = self._scan_for(row)
        else:
            image = reader.read(Span(row["source"], row["offset"], row["length"] or 0))
        if checksum(image) != row["checksum"]:
            where = redact(str(reader.root / row["source"]))
            raise BadFile(f"{where} has changed since it was annotated (at {row['source_key']})")
        return image

    def open_source(self) -> Source:
        """The source that the dataset was made from, where annotated images still lie."""
        if not self.manifest.source.location:
            raise IcdError(
                "these annotations are of a dataset that was held in memory; save it with "
                "save_to_disk and annotate that folder, or use `icd build`"
            )
        settings = SourceSettings.model_validate(self.manifest.recipe["source"])
        self._source = self._source or open_source(self.manifest.source.location, settings)
        return self._source

    def _scan_for(self, row: Row) -> bytes:
        """Read on from where the last search ended, so that rows in order cost one pass."""
        file = self._by_number[shard_of(row["key"])].source
        for from_the_start in (False, True):
            if from_the_start:
                self._stream = file, self.open_source().samples(file)
            if self._stream and self._stream[0] == file:
                for sample in self._stream[1]:
                    same_length = len(sample.image) == row["length"]
                    if same_length and checksum(sample.image) == row["checksum"]:
                        return sample.image
        return b""
