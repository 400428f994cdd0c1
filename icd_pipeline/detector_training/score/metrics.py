"""How well scores match the truth, as pure functions.

`scores` and `truth` have one entry for each case, a cell or an image. A case is flagged when its
score reaches the threshold. A score of 0 means that nothing was found, and is never flagged.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from icd_pipeline.core.geometry import Grid, Size, covered_cells

Floats = NDArray[np.float64]


class Rates(BaseModel):
    """A rate is None where it is undefined, such as recall with nothing to find."""

    positives: int
    negatives: int
    precision: float | None
    recall: float | None
    f1: float | None
    false_alarms: float | None  # the share of the negatives that were flagged
    auc: float | None
    best_f1: float | None
    best_threshold: float | None


class Curve(NamedTuple):
    """One point for each distinct score above 0, from the highest down."""

    thresholds: Floats
    precision: Floats
    recall: Floats
    f1: Floats


def cell_scores(found: Iterable[tuple[float, Sequence[float]]], size: Size, grid: Grid) -> Floats:
    """For each cell, row-major, the highest confidence of the (confidence, box) pairs over it."""
    scores = np.zeros(grid.cells)
    for confidence, box in sorted(found, key=lambda pair: pair[0]):
        scores[covered_cells([box], size, grid)] = confidence
    return scores


def cell_truth(boxes: Iterable[Sequence[float]], size: Size, grid: Grid) -> NDArray[np.bool_]:
    """For each cell, row-major, whether a box covers it."""
    return cell_scores(((1, box) for box in boxes), size, grid) > 0


def rates(scores: ArrayLike, truth: ArrayLike, threshold: float = 0.5) -> Rates:
    """The rates at `threshold`, and those over all thresholds."""
    scores, truth = np.ravel(scores), np.ravel(truth).astype(bool)
    is_flagged = (scores >= threshold) & (scores > 0)
    hits, flagged = int((is_flagged & truth).sum()), int(is_flagged.sum())
    positives, negatives = int(truth.sum()), int((~truth).sum())
    curve = precision_recall(scores, truth)
    best = int(curve.f1.argmax()) if len(curve.f1) else None
    return Rates(
        positives=positives,
        negatives=negatives,
        precision=hits / flagged if flagged else None,
        recall=hits / positives if positives else None,
        f1=2 * hits / (flagged + positives) if positives else None,
        false_alarms=(flagged - hits) / negatives if negatives else None,
        auc=auc(scores, truth),
        best_f1=None if best is None else curve.f1[best],
        best_threshold=None if best is None else curve.thresholds[best],
    )


def precision_recall(scores: ArrayLike, truth: ArrayLike) -> Curve:
    """The curve is empty where there is nothing to find, or nothing was found."""
    values, positives, negatives = _counts_by_score(scores, truth)
    total = positives.sum()
    shown = (values > 0) & (total > 0)
    hits, flagged = positives.cumsum()[shown], (positives + negatives).cumsum()[shown]
    return Curve(values[shown], hits / flagged, hits / total, 2 * hits / (flagged + total))


def auc(scores: ArrayLike, truth: ArrayLike) -> float | None:
    """The chance that a positive case outscores a negative one; a tie counts half."""
    _, positives, negatives = _counts_by_score(scores, truth)
    pairs = positives.sum() * negatives.sum()
    return float(negatives @ (positives.cumsum() - positives / 2) / pairs) if pairs else None


def _counts_by_score(scores: ArrayLike, truth: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The distinct scores, descending, and how many positives and negatives have each."""
    values, index = np.unique(np.ravel(scores).astype(float), return_inverse=True)
    positives = np.bincount(index, np.ravel(truth).astype(bool), len(values)).astype(float)
    negatives = np.bincount(index, minlength=len(values)) - positives
    return values[::-1], positives[::-1], negatives[::-1]
