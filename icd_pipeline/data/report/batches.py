"""All sidecars as a stream of batches, with what each row holds laid out in arrays."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.sidecar import SCHEMA
from icd_pipeline.records import TRAIN, derive_seed

BATCH_ROWS = 20_000
UNDETECTED = -1.0

_COLUMNS = [name for name in SCHEMA.names if name != "prompt"]


def read_tables(dataset: Dataset, seed: int) -> Iterator[pa.Table]:
    """Both splits' rows, skipped ones too, each with a random `lot`. Small shards are joined."""
    pending: list[pa.Table] = []
    # Where an image is only reached by reading its file from the start, early shards go first.
    step = 0 if dataset.random_access else 1
    for shard in dataset.manifest.shards:
        for name in shard.sidecars().values():
            table = read_sidecar(dataset.path, name, _COLUMNS)
            lots = np.random.default_rng(derive_seed(seed, "report", name)).random(len(table))
            table = table.append_column("lot", pa.array(lots + step * shard.number))
            for start in range(0, len(table), BATCH_ROWS):
                pending.append(table.slice(start, BATCH_ROWS))
                if sum(map(len, pending)) >= BATCH_ROWS:
                    yield pa.concat_tables(pending).combine_chunks()
                    pending = []
    if pending:
        yield pa.concat_tables(pending).combine_chunks()


def sought_concepts(dataset: Dataset) -> set[str]:
    """The injected concepts that a detector looked for. Only their marks can have been missed."""
    return {agreement.concept for agreement in dataset.manifest.counts.detectors}


def numpy_mask(mask: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    return mask.to_numpy(zero_copy_only=False)


class Entries(NamedTuple):
    """The entries of a list column, in one flat run."""

    row: NDArray[np.int64]
    concept: NDArray[np.int32]
    fields: pa.StructArray

    @classmethod
    def of(cls, column: pa.ChunkedArray, concepts: Sequence[str]) -> "Entries":
        """Only those of `concepts`, whose positions stand in `concept`."""
        lists = column.combine_chunks()
        fields = lists.flatten()
        concept = pc.index_in(fields.field("concept"), pa.array(concepts, pa.string()))
        rows = pc.list_parent_indices(lists)
        if concept.null_count:
            rows, fields = rows.filter(concept.is_valid()), fields.filter(concept.is_valid())
        return cls(rows.to_numpy(), concept.drop_null().to_numpy(), fields)


class Batch:
    """Samples that came through. Every matrix is concepts × rows."""

    def __init__(self, table: pa.Table, concepts: Sequence[str]) -> None:
        self.table = table
        self.captions = table["caption"].combine_chunks()
        self.training = numpy_mask(pc.equal(table["split"], TRAIN))
        shape = len(concepts), len(table)

        self.cells = Entries.of(table["cells"], concepts)
        lengths = pc.list_value_length(self.cells.fields.field("indices")).to_numpy()
        self.cell_counts = np.zeros(shape, np.int64)
        self.cell_counts[self.cells.concept, self.cells.row] = lengths
        self.labelled = self.cell_counts > 0

        marks = Entries.of(table["injected"], concepts)
        self.injected = np.zeros(shape, bool)
        self.injected[marks.concept, marks.row] = True

        self.best = np.full(shape, UNDETECTED)  # each image's highest confidence
        self.best_by_detector: dict[str, NDArray[np.float64]] = {}
        found = Entries.of(table["detections"], concepts)
        confidence = found.fields.field("confidence").to_numpy()
        detectors = found.fields.field("detector").dictionary_encode()
        for index, detector in enumerate(detectors.dictionary.to_pylist()):
            mask = detectors.indices.to_numpy() == index
            best = self.best_by_detector[detector] = np.full(shape, UNDETECTED)
            np.maximum.at(best, (found.concept[mask], found.row[mask]), confidence[mask])
            np.maximum(self.best, best, out=self.best)

    def missed(self, concept: int, threshold: float) -> NDArray[np.bool_]:
        """The rows into which the concept was injected, and where no detection of it counts."""
        return self.injected[concept] & (self.best[concept] < threshold)
