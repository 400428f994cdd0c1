"""What an annotation knows of an image, found by the image's bytes wherever it now lies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from icd_pipeline.data.shards.dataset import read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.shards.set_aside import read_set_aside
from icd_pipeline.records import LEFT_OUT, SUCCESS, TEST, Row, Sample, checksum

_TABLES_KEPT = 64
_PLACE = np.dtype([("checksum", np.uint64), ("sidecar", np.int32), ("row", np.int32)])


@dataclass
class StoredRows:
    folder: Path
    sidecars: list[str]

    def attach(
        self, samples: Iterable[Sample], shard: Shard | None, look_elsewhere: bool = True
    ) -> Iterator[Sample]:
        """Give each sample what is stored of its image, and its key if it was in `shard`.

        Most images are still in the shard that they were in, so the index of all the others is
        made only when one is not.
        """
        unclaimed: dict[Any, list[Row]] = defaultdict(list)  # by checksum; skipped rows by name
        for name in shard.sidecars().values() if shard else ():
            for row in read_sidecar(self.folder, name).to_pylist():
                unclaimed[row["checksum"] or (row["source"], row["source_key"])].append(row)
        for sample in samples:
            image = checksum(sample.image) if sample.status == SUCCESS else None
            if rows := unclaimed.get(image):
                rows.remove(row := _closest(rows, sample))
                sample.key = row["key"]
                _take_over(sample, row)
            elif image and look_elsewhere and (rows := self._rows_of(image)):
                _take_over(sample, _closest(rows, sample))
            elif image in self._set_aside:
                _take_over(sample, self._set_aside[image])
                sample.size = None  # a detector may have been added since
            elif rows := unclaimed.get((sample.source, sample.source_key)):
                row = rows.pop(0)
                sample.key = row["key"]
                if row["status"] == LEFT_OUT:  # the first release kept no checksum of these
                    sample.status, sample.error_message = LEFT_OUT, row["error_message"]
            yield sample

    def holds(self, image: str) -> bool:
        """Whether a row has this checksum."""
        return len(self._places_of(image)) > 0

    def _rows_of(self, image: str) -> list[Row]:
        return [
            self._table(self.sidecars[place["sidecar"]]).slice(place["row"], 1).to_pylist()[0]
            for place in self._places_of(image)[:_TABLES_KEPT]  # a placeholder may have thousands
        ]

    def _places_of(self, image: str) -> np.ndarray:
        checksums, places = self._index
        number = np.uint64(int(image, 16))
        return places[checksums.searchsorted(number) : checksums.searchsorted(number, "right")]

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted checksums, and where the row of each lies."""
        parts = [np.empty(0, _PLACE)]
        for sidecar, name in enumerate(self.sidecars):
            images = read_sidecar(self.folder, name, ["checksum"])["checksum"].to_pylist()
            found = [(int(image, 16), sidecar, row) for row, image in enumerate(images) if image]
            parts.append(np.array(found, _PLACE))
        places = np.concatenate(parts)
        places = places[places["checksum"].argsort(kind="stable")]
        return np.ascontiguousarray(places["checksum"]), places

    @cached_property
    def _table(self) -> Any:
        def read(name: str) -> pa.Table:
            return read_sidecar(self.folder, name)

        return lru_cache(_TABLES_KEPT)(read)

    @cached_property
    def _set_aside(self) -> dict[str | None, Row]:
        return {row["checksum"]: row for row in read_set_aside(self.folder)}


def _closest(rows: list[Row], sample: Sample) -> Row:
    """Of the rows of one image, the sample's own; or else one that a person has reviewed."""
    return max(
        rows,
        key=lambda row: (
            (row["source"], row["source_key"]) == (sample.source, sample.source_key),
            row["caption"] == sample.caption,
            len(row["reviewed"]),
        ),
    )


def _take_over(sample: Sample, row: Row) -> None:
    sample.annotated, sample.held_out = True, row["split"] == TEST
    sample.injected, sample.detections = row["injected"], row["detections"]
    sample.reviewed = row["reviewed"]
    if row["width"] and row["height"]:
        sample.size = row["width"], row["height"]
    if row["status"] == LEFT_OUT:
        sample.status, sample.error_message = LEFT_OUT, row["error_message"]
