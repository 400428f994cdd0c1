"""One pass over a dataset's sidecars, from which the page and the summary are made."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.compute as pc

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.report.batches import Batch, read_tables
from icd_pipeline.data.report.gallery import fetch_gallery
from icd_pipeline.data.report.page import SIGNATURE, render
from icd_pipeline.data.report.sampling import GallerySampler
from icd_pipeline.data.report.statistics import Statistics
from icd_pipeline.data.report.summary import ConceptSummary, ReportSummary
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.records import SUCCESS
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path, redact, write_text

REPORT = "report.html"
MOST_IMAGES = 1000

log = logging.getLogger(__name__)


def write_report(
    dataset: Dataset,
    out: str | os.PathLike[str] | None,
    images: int,
    seed: int | None,
    words: list[str],
) -> ReportSummary:
    """Write the page to `out`, a file or a folder; the arguments are those of `icd.report`."""
    if not 0 <= images <= MOST_IMAGES:
        raise IcdError(f"--images takes 0 to {MOST_IMAGES:,}, not {images:,}")
    manifest = dataset.manifest
    path = _destination(as_path(out) if out else dataset.path)
    statistics = Statistics(dataset, _by_concept(words, list(manifest.counts.concepts)))
    sampler = GallerySampler(images, [concept.threshold for concept in statistics.concepts])
    concepts = [concept.key for concept in statistics.concepts]
    with progress_bar("rows", sum(shard.rows() for shard in manifest.shards), delay=1) as bar:
        for table in read_tables(dataset, manifest.seed if seed is None else seed):
            came_through = pc.equal(table["status"], SUCCESS)
            statistics.add_skipped(table.filter(pc.invert(came_through)))
            batch = Batch(table.filter(came_through), concepts)
            statistics.add(batch)
            sampler.add(batch)
            bar.update(len(table))
    gallery = fetch_gallery(dataset, sampler.rows(dataset.random_access))
    if gallery.missing:
        log.warning("%d samples are shown without a picture: %s", gallery.missing, gallery.fault)
    try:
        write_text(path, render(dataset, statistics, gallery, path))
    except IcdError as error:
        raise IcdError(f"{error} --out FILE writes the report elsewhere.") from error
    return ReportSummary(
        path=redact(str(path)),
        samples=manifest.counts.samples,
        train=manifest.counts.train,
        skipped=manifest.counts.skipped,
        concepts={
            concept.key: ConceptSummary(
                samples=concept.all.labelled,
                in_training=concept.train.labelled,
                uncaptioned=concept.uncaptioned,
                missed=concept.missed,
                implicit=concept.implicit,
                prompts_shortened=concept.cuts.shortened,
                domains={top.host: top.labelled for top in statistics.domains.top(index)},
            )
            for index, concept in enumerate(statistics.concepts)
        },
        prompts_shortened=statistics.cuts.shortened,
        prompts_with_dropped_cells=statistics.cuts.lose_cells,
        images=len(gallery.samples),
        images_missing=gallery.missing,
    )


def _destination(place: Path) -> Path:
    path = place / REPORT if place.is_dir() or not (place.suffix or place.exists()) else place
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1024)
        if start and SIGNATURE.encode() not in start:
            raise IcdError(f"{redact(str(path))} exists and is not a report; give another --out")
    return path


def _by_concept(words: Sequence[str], concepts: list[str]) -> Mapping[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in words:
        concept, _, word = entry.partition("=")
        if not word.strip():
            raise IcdError(f"--word takes CONCEPT=WORD, such as text=sign, not {entry!r}")
        if concept not in concepts:
            raise IcdError(unknown("concept", concept, concepts))
        found.setdefault(concept, []).append(word)
    return found
