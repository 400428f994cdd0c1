"""A Hugging Face dataset again, as the Hub keeps one: a parquet file for each split."""

from itertools import chain
from typing import Any

import pyarrow.parquet as pq

from icd_pipeline.data.clean.parts import CleanJob
from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.shard_files import TableFile
from icd_pipeline.data.clean.tables import clean_batch, mask_column, with_mask
from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.readers.hub import HubReader, chosen_splits

_BATCH_ROWS = 100


class HubDataset(TableFile):
    reader: HubReader

    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        for name, split in chosen_splits(self.reader.dataset, job.reading.split).items():
            self._write_split(job, f"data/{name}-00000-of-00001.parquet", split, copy, tick)

    def _write_split(self, job: CleanJob, name: str, split: Any, copy: Copy, tick: Tick) -> None:
        from datasets.table import embed_table_storage, table_cast

        batches = split.with_format("arrow").iter(_BATCH_ROWS)
        if split.features:  # images that lie in files are taken in, so that the copy stands alone
            typed = (table_cast(batch, split.features.arrow_schema) for batch in batches)
            batches = map(embed_table_storage, typed)
        if (first := next(batches, None)) is None:
            return
        column = rows.image_column(first.slice(0, 1).to_pylist()[0], name, job.reading)
        cleaner = self.cleaner(job, copy, tick)
        if job.settings.marked == "mask":
            cleaner.mask_column = mask_column(first.column_names)
        schema = with_mask(first.schema, column, cleaner.mask_column)
        with copy.open(name) as out, pq.ParquetWriter(out, schema) as writer:
            for batch in chain([first], batches):
                writer.write_table(clean_batch(batch, schema, cleaner, column))
