"""One pass over the sidecars draws the samples that a run needs, and keeps no others."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from icd_pipeline.core.captions import CaptionSettings, label
from icd_pipeline.core.concepts import concept_order
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.settings import TrainSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row, derive_seed

USUAL_MARKED_SHARE = 0.5
# Without the derived and the unused, which are most of a row.
COLUMNS = [name for name in Row.__annotations__ if name not in ("prompt", "cells", "metadata")]


class Drawn(NamedTuple):
    lot: int  # the highest lots are drawn
    shard: int  # position in `Dataset.shards`
    position: int
    marked: bool
    row: Row


class Selection(NamedTuple):
    samples: list[Drawn]
    concepts: list[str]
    available: int


def select(
    dataset: Dataset,
    settings: TrainSettings,
    captions: CaptionSettings,
    concepts: Sequence[str] | None,
    needed: int,
    seed: int,
) -> Selection:
    marked: list[Drawn] = []
    clean: list[Drawn] = []
    seen: Counter[str] = Counter()
    available = 0
    for number, shard in enumerate(dataset.shards):
        for position, row in enumerate(dataset.rows(shard, COLUMNS)):
            available += 1
            present = label(row, captions).keys()
            seen.update(present)
            is_marked = bool(present & set(concepts) if concepts else present)
            pool = marked if is_marked else clean
            drawn = Drawn(derive_seed(seed, "draw", row["key"]), number, position, is_marked, row)
            (heapq.heappush if len(pool) < needed else heapq.heappushpop)(pool, drawn)
    if not available:
        raise IcdError("the dataset has no training samples")
    chosen = _concepts(seen, concepts, settings, captions)
    samples = _mix(sorted(marked, reverse=True), sorted(clean, reverse=True), needed, settings)
    empty = sum(not one.row["caption"].strip() for one in samples)
    if empty > len(samples) / 2 and not (settings.caption_template or settings.contrast):
        raise IcdError(
            f"{empty} of {len(samples)} captions are empty, and the model would learn to ignore "
            "prompts; caption the images, or --set train.caption_template='a photo'"
        )
    return Selection(samples, chosen, available)


def _concepts(
    seen: Counter[str],
    asked: Sequence[str] | None,
    settings: TrainSettings,
    captions: CaptionSettings,
) -> list[str]:
    held = ", ".join(f"{one} ({seen[one]} samples)" for one in sorted(seen, key=concept_order))
    for concept in asked or ():
        if concept not in seen:
            raise IcdError(f"no training sample has {concept!r}; the dataset has {held or 'none'}")
    if not settings.erases and settings.marked_share is None:
        return []
    if not seen:
        raise IcdError(
            "no training sample has a concept to erase, with "
            f"captions.labels={captions.labels} and captions.threshold={captions.threshold}"
        )
    if not asked and len(seen) > 1:
        raise IcdError(f"the dataset has {held}; choose what to erase with --concept")
    return sorted(set(asked or seen), key=concept_order)


def _mix(
    marked: list[Drawn], clean: list[Drawn], needed: int, settings: TrainSettings
) -> list[Drawn]:
    share = settings.marked_share
    if settings.embeddings_only:
        return marked  # a clean sample's prompt has no location token, so no gradient
    if share is None and not settings.erases:
        return sorted(marked + clean, reverse=True)[:needed]
    if share is None:  # where one kind runs out, the other makes up for it
        count = min(len(marked), max(round(needed * USUAL_MARKED_SHARE), needed - len(clean), 1))
        return marked[:count] + clean[: needed - count]
    kinds = ((marked, share), (clean, 1 - share))
    total = min(needed, *(round(len(pool) / part) for pool, part in kinds if part))
    if not total:
        raise IcdError(f"train.marked_share={share} needs clean samples, and the dataset has none")
    count = min(len(marked), round(total * share))
    return marked[:count] + clean[: total - count]
