import logging
import os
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.compute as pc
from pydantic import BaseModel

from icd_pipeline.commands import options
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.report.batches import Batch, read_tables
from icd_pipeline.data.report.drawing import Drawing
from icd_pipeline.data.report.gallery import fetch_gallery
from icd_pipeline.data.report.page import SIGNATURE, render
from icd_pipeline.data.report.statistics import Statistics
from icd_pipeline.data.shards.counts import percent
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.records import SUCCESS
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path, redact, write_text

REPORT = "report.html"
MOST_IMAGES = 1000

log = logging.getLogger(__name__)


class ConceptSummary(BaseModel):
    samples: int  # of both splits
    implicit: int
    prompts_shortened: int  # if it is erased alone
    domains: dict[str, int]  # the hosts that bring the most of it


class ReportSummary(BaseModel):
    path: str
    samples: int
    skipped: dict[str, int]
    concepts: dict[str, ConceptSummary]
    prompts_shortened: int
    prompts_with_dropped_cells: int
    images: int
    images_missing: int

    def __str__(self) -> str:
        lines = [f"{self.samples:,} samples, {sum(self.skipped.values()):,} skipped"]
        lines += [
            f"  {concept}: {one.samples:,} samples, {percent(one.samples / self.samples)}; "
            f"implicit in {one.implicit:,}"
            for concept, one in self.concepts.items()
        ]
        lines.append(f"  prompts that training will shorten: {self.prompts_shortened:,}")
        return "\n".join([*lines, f"Open {self.path}"])


def report(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    images: int = 240,
    seed: int | None = None,
    words: Sequence[str] = (),
) -> ReportSummary:
    """Write one self-contained page about the dataset, by default to DATASET/report.html.

    `words` such as "text=sign" add to those that count as a caption's mention of a concept.
    """
    if not 0 <= images <= MOST_IMAGES:
        raise IcdError(f"--images takes 0 to {MOST_IMAGES:,}, not {images:,}")
    opened = Dataset(dataset)
    manifest = opened.manifest
    path = _destination(as_path(out) if out else opened.path)
    statistics = Statistics(opened, _by_concept(words, list(manifest.counts.concepts)))
    drawing = Drawing(images, [one.threshold for one in statistics.concepts])
    with progress_bar("rows", sum(shard.rows() for shard in manifest.shards), delay=1) as bar:
        for table in read_tables(opened, manifest.seed if seed is None else seed):
            came_through = pc.equal(table["status"], SUCCESS)
            statistics.add_skipped(table.filter(pc.invert(came_through)))
            batch = Batch(table.filter(came_through), [one.key for one in statistics.concepts])
            statistics.add(batch)
            drawing.add(batch)
            bar.update(len(table))
    gallery = fetch_gallery(opened, drawing.rows(opened.random_access))
    if gallery.missing:
        log.warning("%d samples are shown without a picture: %s", gallery.missing, gallery.fault)
    try:
        write_text(path, render(opened, statistics, gallery))
    except IcdError as error:
        raise IcdError(f"{error} --out FILE writes the report elsewhere.") from error
    return ReportSummary(
        path=redact(str(path)),
        samples=manifest.counts.samples,
        skipped=manifest.counts.skipped,
        concepts={
            one.key: ConceptSummary(
                samples=one.labelled,
                implicit=one.implicit,
                prompts_shortened=one.cuts.shortened,
                domains={top.host: top.labelled for top in statistics.domains.top(index)},
            )
            for index, one in enumerate(statistics.concepts)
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
    for entry in options.listed(words):
        concept, _, word = entry.partition("=")
        if not word.strip():
            raise IcdError(f"--word takes CONCEPT=WORD, such as text=sign, not {entry!r}")
        if concept not in concepts:
            raise IcdError(unknown("concept", concept, concepts))
        found.setdefault(concept, []).append(word)
    return found


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="what build or annotate wrote")
    parser.add_argument("--out", metavar="FILE", help=f"where to write (default: DATASET/{REPORT})")
    parser.add_argument(
        "--images", type=int, metavar="N", help="samples in the gallery (default: 240; 0 for none)"
    )
    parser.add_argument("--seed", type=int, help="draws the gallery (default: the dataset's)")
    parser.add_argument(
        "--word",
        dest="words",
        action="append",
        metavar="CONCEPT=WORD",
        help="a further word or phrase by which captions mention a concept; repeatable",
    )
