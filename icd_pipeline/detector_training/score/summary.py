"""What `icd score-detector` returns, prints and saves."""

from pathlib import Path

from pydantic import BaseModel

from icd_pipeline.detector_training.score.metrics import Rates
from icd_pipeline.detector_training.score.predictions import Score
from icd_pipeline.detector_training.score.scorer import Scorer
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import redact, write_text, writing

PLOT, SCORES = "precision-recall.png", "scores.json"


class ScoreSummary(BaseModel):
    format_version: int = 1
    images: int
    skipped: dict[str, int]
    scores: list[Score]
    plot: str | None = None

    def __str__(self) -> str:
        skips = "".join(f"; skipped {count} {reason}" for reason, count in self.skipped.items())
        lines = [f"Scored {self.images} images{skips}."]
        for score in self.scores:
            lines.append(
                f"\n{score.concept}, by {score.detector}: threshold {score.threshold:g}, "
                f"{score.images_per_second:.1f} images a second"
            )
            if score.image.positives:
                lines.append("            precision  recall      F1     AUC   best F1 (threshold)")
                lines += [_line("by cell", score.cell)] if score.cell else []
                lines.append(_line("by image", score.image))
            if (share := score.image.false_alarms) is not None:
                lines.append(
                    f"  false alarms on {share:.1%} of {score.image.negatives} clean images"
                )
        lines.append(
            f"\nPlot: {self.plot}" if self.plot else "\nGive a folder OUT to get the plot."
        )
        return "\n".join(lines)


def _line(level: str, rates: Rates) -> str:
    figures = rates.precision, rates.recall, rates.f1, rates.auc, rates.best_f1
    shown = ["-" if figure is None else f"{figure:.3f}" for figure in figures]
    at = "" if rates.best_threshold is None else f" ({rates.best_threshold:g})"
    return f"  {level:<9}{{:>10}}{{:>8}}{{:>8}}{{:>8}}{{:>10}}".format(*shown) + at


def summarize(
    scorer: Scorer, source: object, concepts: list[str], out: Path | None
) -> ScoreSummary:
    """The finished scorer's scores, which are also saved with their plot if there is an `out`."""
    if not scorer.images and "unlabelled" in scorer.skipped:
        raise IcdError(
            f"{source} has no labels for {' or '.join(concepts)}: give its metadata `boxes`, or a "
            f"true/false field `has_{concepts[0]}`, or say with --clean that no image holds it"
        )
    if not scorer.images:
        skipped = dict(scorer.skipped) or "none"
        raise IcdError(f"no image of {source} could be scored; skipped: {skipped}")
    summary = ScoreSummary(images=scorer.images, skipped=scorer.skipped, scores=scorer.scores())
    if out is not None:
        from icd_pipeline.detector_training.score.plot import plot_curves

        summary.plot = redact(str(out / PLOT))
        shared = summary.model_copy(update={"plot": PLOT})  # which names none of the user's folders
        write_text(out / SCORES, shared.model_dump_json(indent=2))
        with writing(out / PLOT) as file:
            plot_curves(scorer.predictions, file)
    return summary
