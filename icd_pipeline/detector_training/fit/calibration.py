"""Choose where boxes end, and which peak gets a confidence of 0.5."""

import numpy as np

from icd_pipeline.core.geometry import Box, Grid
from icd_pipeline.detector_training.fit.held_out import Groups, predict
from icd_pipeline.detector_training.score.predictions import Level
from icd_pipeline.detectors.heatmap.boxes import SLOPE
from icd_pipeline.detectors.heatmap.looks import doubted_elsewhere
from icd_pipeline.detectors.heatmap.model_file import Calibration

OUTLINES = (-1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5)
THRESHOLDS = np.arange(-3, 8, 0.1)
# Decisions are blurred by this many logits, so that the choice falls in the middle of a gap
# between marks and false alarms, and not at whichever end a few images favour.
BLUR = 0.4
# F1 given up for each squared logit away from the network's own odds: it decides among equals.
PULL = 0.0005
MARGIN = 0.05


def calibrate(
    groups: Groups, concept: str, false_alarms: float, grid: Grid, place: Box | None = None
) -> Calibration:
    """The best mean cell F1 over the groups that flags at most that share of the clean images."""
    marked = [cases for cases in groups.values() if any(case.label.present for case in cases)]
    clean = [case for cases in groups.values() for case in cases if not case.label.present]
    peaks = sorted(
        (float(doubted_elsewhere(case.logits, place).max()) for case in clean), reverse=True
    )
    allowed = int(false_alarms * len(peaks))
    lowest = peaks[allowed] + MARGIN if allowed < len(peaks) else -np.inf
    thresholds = np.maximum(THRESHOLDS, lowest)
    choices = []
    for outline in OUTLINES:
        merit = -PULL * (thresholds**2 + outline**2)
        for cases in marked:
            predictions = predict(cases, concept, Calibration(outline=outline, place=place), grid)
            level: Level = "cell" if any(case.label.boxes for case in cases) else "image"
            merit = merit + _soft_f1(*predictions.cases(level), thresholds) / len(marked)
        choices.append((merit.max(), outline, thresholds[merit.argmax()]))
    _, outline, threshold = max(choices)
    return Calibration(
        outline=outline,
        threshold=round(float(threshold), 3),
        tiled=concept == "watermark",
        place=place,
    )


def _soft_f1(scores: np.ndarray, truth: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    confidences = scores[scores > 0].clip(max=0.9999)
    peaks = np.log(confidences / (1 - confidences)) / SLOPE
    flagged = 0.5 + np.tanh((peaks - thresholds[:, None]) / BLUR / 2) / 2
    return 2 * (flagged @ truth[scores > 0]) / (flagged.sum(1) + max(truth.sum(), 1))
