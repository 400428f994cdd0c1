"""A source file that holds its images itself: what tars, zips and tables share."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from icd_pipeline.data.clean.labels import Labels, changed_image
from icd_pipeline.data.clean.owners import Owners
from icd_pipeline.data.clean.parts import CleanJob, Part
from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.rows import RowCleaner
from icd_pipeline.data.clean.steps import Step, new_files
from icd_pipeline.data.clean.tables import clean_listing, clean_table
from icd_pipeline.data.clean.verdicts import Verdict
from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.sources.members import is_image
from icd_pipeline.data.sources.source import Reader
from icd_pipeline.records import checksum
from icd_pipeline.system.storage import File, is_litter

Read = Callable[[str], bytes]


class ShardFile(Part):
    def __init__(
        self, file: File, reader: Reader, labels: Labels, beside: Sequence[File] = ()
    ) -> None:
        """`beside` are the files that describe it, such as img2dataset's parquet file."""
        super().__init__(file.name, file.version, labels.version, beside)
        self.reader, self.labels, self.beside = reader, labels, beside
        self._skipped: dict[str, Verdict] | None = None

    def verdict_on(self, job: CleanJob, image: bytes | memoryview) -> Verdict | None:
        """None for a picture that is no sample, such as a mask."""
        if verdict := self.labels.of_image(image):
            return verdict
        if self._skipped is None:  # only the reader can tell a mask from a new image
            entries = self.reader.entries(job.root, self.name, job.reading)
            verdicts = self.labels.of_entries(entries, job.root, job.reading)
            self._skipped = {found.checksum: found for found in verdicts if not found.kept}
        return self._skipped.get(checksum(image))

    def samples_among(
        self, job: CleanJob, names: Iterable[str], read: Callable[[str], bytes | memoryview]
    ) -> dict[str, Verdict]:
        pictures = (name for name in names if is_image(name) and not is_litter(name))
        return {name: found for name in pictures if (found := self.verdict_on(job, read(name)))}


def new_members(
    job: CleanJob, step: Step, owners: Owners, read: Read
) -> Iterator[tuple[str, bytes]]:
    """`new_files` for a member of an archive, which may also be a table of its images."""
    if not step.lists_images:
        yield from new_files(step, read)
        return
    with tempfile.TemporaryDirectory() as folder:
        path, cleaned = Path(folder, "table" + PurePosixPath(step.name).suffix), io.BytesIO()
        path.write_bytes(read(step.name))
        cleaner = RowCleaner(ShardCounter(), partial(owners.of_cell, step.name))
        clean_listing(path, cleaned, cleaner, job.reading)
    yield step.name, cleaned.getvalue()


class TableFile(ShardFile):
    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        cleaner, with_masks = self.cleaner(job, copy, tick), job.settings.marked == "mask"
        with copy.open(self.name) as out:
            clean_table(job.root / self.name, out, cleaner, job.reading, with_masks)

    def cleaner(self, job: CleanJob, copy: Copy, tick: Tick) -> RowCleaner:
        def by_content(image: bytes) -> Verdict:
            tick(1)
            if (verdict := self.verdict_on(job, image)) is None:
                raise changed_image(f"an image in {self.name}")
            return verdict

        return RowCleaner(copy.tally, by_content=by_content)
