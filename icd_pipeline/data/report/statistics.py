"""Counts over every row, added up batch by batch in memory that does not grow with the rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icd_pipeline.data.report.batches import Batch, numpy_mask, sought_concepts
from icd_pipeline.data.report.domains import Domains
from icd_pipeline.data.report.lengths import Lengths
from icd_pipeline.data.report.mentions import Mentions
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.recipe import load_recipe

# The slider's positions. A histogram's bin i holds the confidences from STOPS[i] to the next.
STOPS = np.arange(101) / 100
SKIPPED_EXAMPLES = 5
MISSED_EXAMPLES = 100

Histogram = NDArray[np.int64]


def _empty_histogram() -> Histogram:
    return np.zeros(len(STOPS), np.int64)


def _histogram(confidences: NDArray[np.float64]) -> Histogram:
    bins = STOPS.searchsorted(confidences[confidences >= 0], "right") - 1
    return np.bincount(bins, minlength=len(STOPS))


@dataclass
class Truncations:
    """Training prompts that are over the tokenizer's limit."""

    shortened: int = 0
    lose_cells: int = 0


@dataclass
class Tally:
    """What a slider needs to count one concept's labels at any threshold."""

    labelled: int = 0
    injected: int = 0
    # Of each image's highest confidence.
    best_if_injected: Histogram = field(default_factory=_empty_histogram)
    best_otherwise: Histogram = field(default_factory=_empty_histogram)

    def add(self, batch: Batch, index: int, rows: NDArray[np.bool_]) -> None:
        injected, best = batch.injected[index, rows], batch.best[index, rows]
        self.labelled += int(batch.labelled[index, rows].sum())
        self.injected += int(injected.sum())
        self.best_if_injected += _histogram(best[injected])
        self.best_otherwise += _histogram(best[~injected])


@dataclass
class ConceptStatistics:
    key: str
    name: str
    threshold: float
    sought: bool  # whether a detector looked for its injected marks
    mentions: Mentions
    cells: NDArray[np.int64]  # how many prompts name each
    all: Tally = field(default_factory=Tally)
    train: Tally = field(default_factory=Tally)
    implicit: int = 0
    uncaptioned: int = 0  # of the implicit
    missed: int = 0
    missed_examples: list[dict[str, str]] = field(default_factory=list)
    cuts: Truncations = field(default_factory=Truncations)
    by_detector: dict[str, Histogram] = field(default_factory=lambda: defaultdict(_empty_histogram))

    def add(self, batch: Batch, index: int) -> None:
        self.all.add(batch, index, np.ones_like(batch.training))
        self.train.add(batch, index, batch.training)
        captions = batch.captions.filter(batch.labelled[index])
        self.implicit += int((~self.mentions.within(captions)).sum())
        self.uncaptioned += int(numpy_mask(pc.equal(pc.utf8_trim_whitespace(captions), "")).sum())
        if self.sought:
            missed = batch.table.select(["source", "source_key"])
            missed = missed.filter(batch.missed(index, self.threshold))
            self.missed += len(missed)
            self.missed_examples += missed[
                : MISSED_EXAMPLES - len(self.missed_examples)
            ].to_pylist()
        cells = batch.cells.fields.field("indices").filter(batch.cells.concept == index).flatten()
        self.cells += np.bincount(cells.to_numpy(), minlength=len(self.cells))
        for detector, confidences in batch.best_by_detector.items():
            if (counts := _histogram(confidences[index])).any():
                self.by_detector[detector] += counts


class Statistics:
    """The report's figures. `words` are further ones, by concept, that count as a mention."""

    def __init__(self, dataset: Dataset, words: Mapping[str, Sequence[str]]) -> None:
        settings = dataset.captions
        self.concepts = [
            ConceptStatistics(
                key,
                settings.name(key),
                settings.threshold_for(key),
                key in sought_concepts(dataset),
                Mentions(key, settings.name(key), words.get(key, ())),
                np.zeros(settings.grid.cells, np.int64),
            )
            for key in filter(settings.wants, dataset.manifest.counts.concepts)
        ]
        self.labelled = 0  # training samples with any concept
        self.cuts = Truncations()
        self.domains = Domains()
        self.skipped: dict[str, list[dict[str, str]]] = defaultdict(list)  # examples, by reason
        self.caption_floor = load_recipe(dataset.recipe_base).train.caption_floor
        self._lengths = Lengths([concept.name for concept in self.concepts], self.caption_floor)

    def add(self, batch: Batch) -> None:
        self.labelled += int((batch.labelled.any(axis=0) & batch.training).sum())
        for index, concept in enumerate(self.concepts):
            concept.add(batch, index)
        self.domains.add(batch.table["metadata"].combine_chunks(), batch.labelled)
        over, lose_cells = self._lengths.cuts(
            batch.captions.filter(batch.training), batch.cell_counts[:, batch.training]
        )
        for line, cuts in enumerate([*(concept.cuts for concept in self.concepts), self.cuts]):
            cuts.shortened += int(over[line].sum())
            cuts.lose_cells += int(lose_cells[line].sum())

    def add_skipped(self, table: pa.Table) -> None:
        table = table.select(["status", "source", "source_key", "error_message"])
        for reason in table["status"].unique().to_pylist():
            wanted = SKIPPED_EXAMPLES - len(self.skipped[reason])
            rows = table.filter(pc.equal(table["status"], reason))
            self.skipped[reason] += rows.slice(0, wanted).to_pylist()
