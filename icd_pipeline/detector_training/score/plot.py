"""Precision against recall, by cell and by image, for each detector."""

from collections.abc import Sequence
from typing import BinaryIO, get_args

from matplotlib.figure import Figure

from icd_pipeline.detector_training.score.metrics import precision_recall
from icd_pipeline.detector_training.score.predictions import Level, Predictions


def plot_curves(all_predictions: Sequence[Predictions], file: BinaryIO) -> None:
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    for axes, level in zip(figure.subplots(1, 2), get_args(Level), strict=True):
        axes.set(title=f"By {level}", xlabel="recall", ylabel="precision")
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        lines, names, labelled = [], [], False
        for index, predictions in enumerate(all_predictions):
            scores, truth = predictions.cases(level)
            labelled |= bool(truth.any())
            curve = precision_recall(scores, truth)
            if not len(curve.recall):
                continue
            # As steps from recall 0, so that a detector with one confidence has a line too.
            recall, precision = [0, *curve.recall], [curve.precision[0], *curve.precision]
            lines += axes.step(recall, precision, where="pre", color=f"C{index}")
            names.append(f"{predictions.name}: {predictions.concept}".replace("$", r"\$"))
            if used := (curve.thresholds >= predictions.threshold).sum():
                axes.plot(recall[used], precision[used], "o", color=f"C{index}")
        if lines:
            axes.legend(lines, names, loc="lower left", title="● at the threshold")
        else:
            note = "nothing was found" if labelled else f"no {level} is labelled with the concept"
            axes.text(0.5, 0.5, note, ha="center", color="grey")
    figure.savefig(file, format="png", dpi=110)
