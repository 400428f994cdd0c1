"""`icd score-detector`: measure detectors against boxes, image labels or injected truth."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from icd_pipeline.commands import options
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.detector_training.score.labelled import Part, read_labelled
from icd_pipeline.detector_training.score.metrics import Rates
from icd_pipeline.detector_training.score.tally import Score
from icd_pipeline.detector_training.score.trial import Trial
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import as_path, redact, refuse_inside, write_text, writing
from icd_pipeline.system.threads import limited_threads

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


def score_detector(
    source: SourceLike,
    out: str | Path | None = None,
    *,
    detectors: Sequence[Any] | None = None,
    concepts: Sequence[str] | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    part: str = "0/1",
    clean: bool = False,
    workers: int | None = None,
) -> ScoreSummary:
    """`detectors` replace the recipe's, which also gives the grid, thresholds and floor."""
    settings = _recipe(recipe, overrides, detectors)
    chosen = _concepts(settings, concepts)
    if out is not None:
        out = as_path(out)
        if isinstance(source, str | Path):
            refuse_inside(out, as_path(source))
        out.mkdir(parents=True, exist_ok=True)
    trial = Trial(settings.detectors, chosen, settings.captions, settings.detection_floor)
    samples = read_labelled(source, chosen, settings.source, Part.parse(part), clean)
    with limited_threads(workers), progress_bar("images", iterable=samples, delay=1) as counted:
        trial.run(counted)
    if not trial.images:
        raise IcdError(_nothing_scored(source, chosen, dict(trial.skipped)))
    summary = ScoreSummary(images=trial.images, skipped=trial.skipped, scores=trial.scores())
    if out is not None:
        from icd_pipeline.detector_training.score.plot import plot_curves

        summary.plot = redact(str(out / PLOT))
        with writing(out / PLOT) as file:
            plot_curves(list(trial.teams), file)
        write_text(out / SCORES, summary.model_dump_json(indent=2))
    return summary


def _recipe(recipe: RecipeLike | None, overrides: Overrides, detectors: Any) -> Recipe:
    if not detectors:
        return load_recipe(recipe or "annotate", overrides)
    listed = detectors if isinstance(detectors, list | tuple) else [detectors]
    return load_recipe(load_recipe(recipe, {"detectors": list(map(_entry, listed))}), overrides)


def _entry(detector: Any) -> Any:
    """On the command line, a detector with settings is written as in a recipe."""
    if not (isinstance(detector, str) and detector.lstrip().startswith("{")):
        return str(detector) if isinstance(detector, Path) else detector
    try:
        return yaml.safe_load(detector)
    except yaml.YAMLError as error:
        raise IcdError(f"--detector {detector} is not valid YAML: {error}") from None


def _concepts(recipe: Recipe, wanted: Sequence[str] | None) -> list[str]:
    known = list(dict.fromkeys(one for detector in recipe.detectors for one in detector.concepts()))
    if not known:
        raise IcdError("the recipe has no detectors; name one with --detector")
    chosen = list(dict.fromkeys(options.listed(wanted) or known))
    if missing := [concept for concept in chosen if concept not in known]:
        raise IcdError(f"no detector here finds {missing[0]!r}; they find: {', '.join(known)}")
    return chosen


def _nothing_scored(source: str | Path, concepts: list[str], skipped: dict[str, int]) -> str:
    if "unlabelled" not in skipped:
        return f"no image of {source} could be scored; skipped: {skipped or 'none'}"
    return (
        f"{source} has no labels for {' or '.join(concepts)}: give its metadata `boxes`, or a "
        f"true/false field `has_{concepts[0]}`, or say with --clean that no image holds it"
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="labelled images, or a built dataset")
    parser.add_argument("out", metavar="OUT", nargs="?", help=f"a folder for {PLOT} and {SCORES}")
    parser.add_argument(
        "--detector",
        dest="detectors",
        action="append",
        metavar="DETECTOR",
        help="a name, a fitted detector's file, or settings such as '{name: yolo, weights: a.pt}'; "
        "repeatable (default: the recipe's)",
    )
    options.add_concepts(parser, "score")
    options.add_recipe(parser, "annotate")
    parser.add_argument(
        "--part", metavar="K/N", help="only every Nth sample, from number K (0 first)"
    )
    parser.add_argument("--clean", action="store_true", help="images with no label count as clean")
    options.add_workers(parser)
