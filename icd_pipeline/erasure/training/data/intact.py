"""Marked samples are shown the more often, the less their boxes hide.

A mark over the sky costs an image little, and one over its subject nearly all that it could teach.
What a place is worth is averaged over the dataset, so a sample's odds depend on where its boxes
lie and not on how busy it is. Marked samples keep their share of the run, and clean ones theirs.
"""

import logging
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.geometry import View
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training import filling
from icd_pipeline.erasure.training.data.images import render_view
from icd_pipeline.erasure.training.data.selection import Selection, caption_words
from icd_pipeline.erasure.training.geom_erasing import image_size
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Row

log = logging.getLogger(__name__)

Odds = NDArray[np.float64]  # one for each sample, with a mean of 1

MAP_SIZE = 32, 32
SURVEYED, READ_AT_ONCE = 256, 16  # images
HARDLY_SEEN = 0.02  # of the surveyed images
HIGHEST_POWER = 16  # so that small marks change the odds little
# The odds leave this effective sample size at least, as a share and as a number.
LEAST_SHARE, LEAST_SAMPLES = 0.25, 400
SUBJECT_CAPTIONS = 10  # a word in so many may be a subject
SUBJECT_ODDS = 0.5  # the least that such a word's samples have on average


def favour_intact(dataset: Dataset, selection: Selection, recipe: Recipe) -> Selection:
    """The selection with its marked samples drawn again by their odds, some of them repeatedly."""
    clean = [sample for sample in selection.samples if not sample.marked]
    count = len(selection.samples) - len(clean)
    candidates = selection.marked_candidates if count else []
    odds = showing_odds(dataset, [sample.row for sample in candidates], recipe, selection.concepts)
    if (odds == 1).all():
        return selection
    # At even steps, so that each sample comes as often as its odds say, to within one showing.
    drawn = odds.cumsum().searchsorted((np.arange(count) + 0.5) * len(odds) / count)
    log.info(
        "%d of %d marked samples are shown, the more often the less their boxes hide; "
        "train.favour_intact=false treats all alike.",
        *(len(set(drawn)), len(candidates)),
    )
    return selection._replace(samples=[candidates[index] for index in drawn] + clean)


def showing_odds(
    dataset: Dataset, rows: Sequence[Row], recipe: Recipe, concepts: Sequence[str]
) -> Odds:
    """How often to show each of these marked samples."""
    if not recipe.train.favours_intact or len(rows) <= LEAST_SAMPLES:
        return np.ones(len(rows))
    detail = _detail_map(dataset, rows, recipe, concepts)
    intact = np.array([(detail * _visible(row, recipe, concepts)).sum() for row in rows])
    if intact.min() == intact.max():
        return np.ones(len(rows))
    return _sparing_subjects(_sharpened(intact / intact.max()), rows)


def _detail_map(
    dataset: Dataset, rows: Sequence[Row], recipe: Recipe, concepts: Sequence[str]
) -> NDArray[np.int64]:
    """The mean squared gradient in each place, over the images that show it.

    In whole numbers, so that every process of a run picks the same samples.
    """
    if dataset.random_access:
        surveyed = rows[:: max(1, len(rows) // SURVEYED)][:SURVEYED]
    else:  # or the whole source would be read
        surveyed = sorted(rows, key=lambda row: row["key"])[:SURVEYED]
    sums, counts = np.zeros((2, *MAP_SIZE), np.int64)
    for start in range(0, len(surveyed), READ_AT_ONCE):
        some = surveyed[start : start + READ_AT_ONCE]
        for row, encoded in zip(some, dataset.images(some), strict=True):
            pixels = render_view(encoded, row, _whole(row)).astype(np.int64)
            down = np.diff(pixels, axis=0, append=pixels[-1:])
            across = np.diff(pixels, axis=1, append=pixels[:, -1:])
            # Eroded, since a box's own edge is no detail of the image.
            eroded = cv2.erode(_visible(row, recipe, concepts), np.ones((3, 3), np.uint8))
            visible = eroded.astype(np.int64)
            sums += (down**2 + across**2).sum(axis=2) * visible
            counts += visible
    detail = 1 + sums // np.maximum(counts, 1)
    return np.where(counts > HARDLY_SEEN * len(surveyed), detail, detail.max())


def _whole(row: Row) -> View:
    return View(window=(0, 0, *image_size(row)), size=MAP_SIZE)


def _visible(row: Row, recipe: Recipe, concepts: Sequence[str]) -> NDArray[np.uint8]:
    boxes = filling.hidden_boxes(row, _whole(row), recipe, concepts)
    return filling.visible_map(boxes, MAP_SIZE, MAP_SIZE).astype(np.uint8)


def _sharpened(intact: NDArray[np.float64]) -> Odds:
    """The highest power of the intact shares that leaves enough samples in play."""
    needed = max(LEAST_SHARE * len(intact), LEAST_SAMPLES)
    for power in np.arange(HIGHEST_POWER, 0, -0.5):
        odds = intact**power
        if odds.sum() ** 2 / np.square(odds).sum() >= needed:
            return odds / odds.mean()
    return np.ones(len(intact))


def _sparing_subjects(odds: Odds, rows: Sequence[Row]) -> Odds:
    """With the odds raised for any subject whose marks always hide much, or it would be lost."""
    captions = list(map(caption_words, rows))
    counts = Counter(word for words in captions for word in words)
    totals: dict[str, float] = dict.fromkeys(counts, 0)
    odds = np.maximum(odds, 1e-12)
    for words, chance in zip(captions, odds, strict=True):
        for word in words:
            totals[word] += chance
    boosts = {
        word: SUBJECT_ODDS * count / totals[word]
        for word, count in counts.items()
        if count >= SUBJECT_CAPTIONS
    }
    odds = odds * [max([1, *(boosts.get(word, 1) for word in words)]) for words in captions]
    return odds / odds.mean()
