"""One pass over the sidecars picks by lot the samples that a run needs, and keeps no others."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from icd_pipeline.core.captions import label
from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.core.lots import Reservoir
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.settings import TrainSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Row, derive_seed

log = logging.getLogger(__name__)

PAPERS_MARKED_SHARE = 0.5
# Clean samples can stand in for marked ones if there are enough in all, and for each word.
ENOUGH_CLEAN, ENOUGH_FOR_A_WORD = 500, 100
SURPLUS = 4  # of marked samples, so that a large dataset's most intact ones need no repeats
# Without the derived and the unused, which are most of a row.
COLUMNS = [name for name in Row.__annotations__ if name not in ("prompt", "cells", "metadata")]


class SelectedSample(NamedTuple):
    lot: int  # the highest lots are picked
    shard: int  # position in `Dataset.shards`
    position: int
    marked: bool
    row: Row


class Selection(NamedTuple):
    samples: list[SelectedSample]
    concepts: list[str]
    available: int
    marked_candidates: Sequence[SelectedSample] = ()  # those picked, and some to spare


def select_samples(
    dataset: Dataset, recipe: Recipe, concepts: Sequence[str] | None, needed: int
) -> Selection:
    """Up to `needed` samples, with as many marked by `concepts` as `train.marked_share` asks."""
    settings, captions = recipe.train, recipe.captions
    marked = Reservoir[SelectedSample](needed * (SURPLUS if settings.favours_intact else 1))
    clean = Reservoir[SelectedSample](needed)
    seen: set[str] = set()
    available = 0
    for number, shard in enumerate(dataset.shards):
        for position, row in enumerate(dataset.rows(shard, COLUMNS)):
            available += 1
            present = label(row, captions).keys()
            seen.update(present)
            is_marked = bool(present & set(concepts) if concepts else present)
            lot = derive_seed(recipe.seed, "draw", row["key"])
            pool = marked if is_marked else clean
            if pool.accepts(lot):
                pool.add(lot, SelectedSample(lot, number, position, is_marked, row))
    if not available:
        raise IcdError("the dataset has no training samples")
    needs_concept = settings.erases or settings.marked_share is not None
    if needs_concept and not seen:
        raise IcdError(
            "no training sample has a concept to erase, with "
            f"captions.labels={captions.labels} and captions.threshold={captions.threshold}"
        )
    chosen = choose_concepts(concepts, seen, "the training split", only_if_alone=needs_concept)
    marked_samples, clean_samples = marked.items(), clean.items()
    if settings.fills and settings.marked_share is None:
        is_detected = bool(dataset.manifest.detectors) and captions.labels != "injected"
        is_reviewed = all(set(chosen) <= set(sample.row["reviewed"]) for sample in clean_samples)
        # A detector's clean samples hold the marks that it missed, and filled ones thin those out.
        if is_reviewed or not is_detected:
            marked_samples = _not_covered(marked_samples, clean_samples, needed)
    samples = _mix(marked_samples, clean_samples, needed, settings)
    return Selection(samples, chosen if needs_concept else [], available, marked_samples)


def require_captions(selection: Selection) -> None:
    total = len(selection.samples)
    empty = [sample.row for sample in selection.samples if not sample.row["caption"].strip()]
    if len(empty) > total / 2:
        raise IcdError(
            f"{len(empty)} of {total} captions are empty, as for {empty[0]['source_key']}, "
            "and the model would learn to ignore prompts; caption the images, or "
            "--set train.caption_template='a photo'"
        )


def _not_covered(
    marked: list[SelectedSample], clean: list[SelectedSample], needed: int
) -> list[SelectedSample]:
    """The marked samples whose captions say something that too few clean ones do, or nothing."""
    if len(clean) < max(ENOUGH_CLEAN, min(len(marked), needed) / 4):
        return marked
    counts = Counter(word for sample in clean for word in caption_words(sample.row))
    kept = [
        sample
        for sample in marked
        if min((counts[word] for word in caption_words(sample.row)), default=0) < ENOUGH_FOR_A_WORD
    ]
    if left_out := len(marked) - len(kept):
        log.info(
            "%d marked samples are left out, since clean ones show all that their captions say; "
            "train.marked_share keeps them.",
            left_out,
        )
    return kept


def caption_words(row: Row) -> set[str]:
    return set(re.findall(r"\w+", row["caption"].lower()))


def _mix(
    marked: list[SelectedSample], clean: list[SelectedSample], needed: int, settings: TrainSettings
) -> list[SelectedSample]:
    share = settings.marked_share
    if settings.embeddings_only:
        return marked  # a clean sample's prompt has no location token, so no gradient
    if share is None and (settings.fills or not settings.erases):
        return sorted(marked + clean, reverse=True)[:needed]
    if share is None:  # where one kind runs out, the other makes up for it
        count = min(len(marked), max(round(needed * PAPERS_MARKED_SHARE), needed - len(clean), 1))
        return marked[:count] + clean[: needed - count]
    kinds = ((marked, share), (clean, 1 - share))
    total = min(needed, *(round(len(pool) / part) for pool, part in kinds if part))
    if not total:
        raise IcdError(f"train.marked_share={share} needs clean samples, and the dataset has none")
    count = min(len(marked), round(total * share))
    return marked[:count] + clean[: total - count]
