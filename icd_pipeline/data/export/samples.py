"""What every format is written from: a split's rows, and its images copied into place."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

from tqdm import tqdm

from icd_pipeline.data.export.conversion import convert_if_needed
from icd_pipeline.data.export.summary import ExportSummary
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Row
from icd_pipeline.system.storage import writing

_BATCH_SAMPLES = 64
_RowWriter = Callable[[Row], None]  # called in a thread


@dataclass
class Export:
    """An export under way: what a format's writer reads from, writes to and counts in."""

    splits: list[Dataset]  # those that hold a sample
    recipe: Recipe
    folder: Path
    summary: ExportSummary
    pool: Executor
    bar: tqdm
    classes: dict[str, int] = field(default_factory=dict)

    def class_of(self, concept: str) -> int:
        """The concept's number, from 0."""
        return self.classes.setdefault(concept, len(self.classes))

    def write(self, name: str, data: bytes) -> None:
        with writing(self.folder / name) as file:
            file.write(data)

    def copy_images(
        self,
        split: Dataset,
        folder: str,
        write_extras: _RowWriter | None = None,
        stem: Callable[[Row], str] = itemgetter("key"),
    ) -> Iterator[tuple[Row, str]]:
        """Yield each row with its copy's file name. `write_extras` writes a row's other files."""

        def copy(row: Row, data: bytes) -> tuple[str, bool]:
            try:
                image, suffix, converted = convert_if_needed(data)
            except BadSample as error:
                raise IcdError(f"cannot convert {row['source_key']}: {error}") from error
            name = f"{stem(row)}.{suffix}"
            self.write(f"{folder}/{name}", image)
            if write_extras:
                write_extras(row)
            return name, converted

        for rows in split.batches(_BATCH_SAMPLES):
            copied = self.pool.map(copy, rows, split.images(rows))
            for row, (name, converted) in zip(rows, copied, strict=True):
                self.summary.samples[split.split] += 1
                self.summary.converted += converted
                yield row, name
            self.bar.update(len(rows))
