"""Opening any SOURCE, our own datasets included, for every command that reads one."""

import json
import os
from collections.abc import Callable, Iterator, Sequence

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import MANIFEST, read_manifest
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import SourceLike, open_source
from icd_pipeline.records import TEST, TRAIN, Row, Sample
from icd_pipeline.system.storage import as_path

BATCH_SAMPLES = 32


def as_dataset(source: SourceLike, split: str = TRAIN) -> Dataset | None:
    """The source as one of our datasets, which must then be finished; None for any other kind."""
    if not isinstance(source, str | os.PathLike) or "{" in str(source):
        return None
    folder = as_path(source)
    is_ours = (folder / MANIFEST).is_file() and read_manifest(folder)
    return Dataset(folder, split) if is_ours else None


def read_samples(
    source: SourceLike,
    settings: SourceSettings | None = None,
    splits: Sequence[str] = (TRAIN, TEST),
    where: Callable[[Row], bool] | None = None,
) -> Iterator[Sample]:
    """Every sample of a source, the bad ones too, with its image still encoded.

    A dataset of ours, built or annotated, gives the samples of `splits` with their stored boxes:
    all, or those whose row `where` accepts.
    """
    if as_dataset(source) is None:
        opened = open_source(source, settings)
        for file in opened.files:
            yield from opened.samples(file.name)
        return
    for dataset in (Dataset(source, split) for split in splits):
        for batch in dataset.batches(BATCH_SAMPLES):
            rows = list(filter(where, batch))
            for row, image in zip(rows, dataset.images(rows), strict=True):
                yield _sample(row, image, built=dataset.manifest.kind == "build")


def _sample(row: Row, image: bytes, built: bool) -> Sample:
    return Sample(
        source=row["source"],
        source_key=row["source_key"],
        caption=row["caption"],
        image=image,
        metadata=json.loads(row["metadata"] or "{}"),
        built=built,
        held_out=row["split"] == TEST,
        injected=row["injected"],
        detections=row["detections"],
        reviewed=row["reviewed"],
        source_checksum=row["source_checksum"],
    )
