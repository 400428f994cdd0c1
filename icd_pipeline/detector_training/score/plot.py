"""Precision against recall, by cell and by image, for each detector."""

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.figure import Figure

from icd_pipeline.detector_training.score.metrics import precision_recall
from icd_pipeline.detector_training.score.tally import Level, Tally


def plot_curves(tallies: Sequence[Tally], file: BinaryIO) -> None:
    levels: tuple[Level, ...] = ("cell", "image")
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    for axes, level in zip(figure.subplots(1, 2), levels, strict=True):
        axes.set(title=f"By {level}", xlabel="recall", ylabel="precision")
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
        lines, names, labelled = [], [], False
        for index, tally in enumerate(tallies):
            scores, truth = tally.cases(level)
            labelled |= bool(truth.any())
            curve = precision_recall(scores, truth)
            if not len(curve.recall):
                continue
            # As steps from recall 0, so that a detector with one confidence has a line too.
            recall, precision = [0, *curve.recall], [curve.precision[0], *curve.precision]
            lines += axes.step(recall, precision, where="pre", color=f"C{index}")
            names.append(f"{tally.detector}: {tally.concept}".replace("$", r"\$"))
            if used := (curve.thresholds >= tally.threshold).sum():
                axes.plot(recall[used], precision[used], "o", color=f"C{index}")
        if lines:
            axes.legend(lines, names, loc="lower left", title="● at the threshold")
        else:
            note = "nothing was found" if labelled else f"no {level} is labelled with the concept"
            axes.text(0.5, 0.5, note, ha="center", color="grey")
    figure.savefig(file, format="png", dpi=110)
