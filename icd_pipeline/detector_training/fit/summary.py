"""What a fit reports: on the terminal, and in the card beside the detector."""

from pathlib import Path, PurePath

import yaml
from pydantic import BaseModel

from icd_pipeline.data.shards.card import public_recipe
from icd_pipeline.detector_training.score.metrics import Rates
from icd_pipeline.detectors.heatmap.model_file import ModelInfo
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.markdown import fenced, fill, plain


class HeldOutScore(BaseModel):
    concept: str
    images_from: str
    cell: Rates | None  # None where no image holds the concept
    image: Rates


class FitSummary(BaseModel):
    detector: Path
    card: Path
    model: ModelInfo
    images: dict[str, int]  # by what they were used for
    scores: list[HeldOutScore]
    seconds: float

    def __str__(self) -> str:
        return (
            f"Wrote {self.detector} and its card {self.card} in {self.seconds:.0f} s.\n"
            f"{self._scores()}\n"
            f"Use it: icd annotate SOURCE OUT --set detectors={self.detector}"
        )

    def card_text(self, recipe: Recipe) -> str:
        sections = {"seed", "inject", "fit"}
        used = recipe.model_dump(mode="json", serialize_as_any=True, include=sections)
        return fill(
            "fitted-detector.md",
            backbone=plain(self.model.backbone),
            scores=fenced(self._scores()),
            recipe=fenced(yaml.safe_dump(public_recipe(used), sort_keys=False), "yaml"),
        )

    def _scores(self) -> str:
        lines = [
            f"Trained on {self.images['train']} images, calibrated on {self.images['calibrate']}, "
            f"and scored on {self.images['score']} others:",
            f"  {'concept':<14}{'images from':<24}{'cell F1':>8}{'found':>12}{'false alarms':>14}",
        ]
        for score in self.scores:
            f1 = f"{score.cell.f1:.3f}" if score.cell else "-"
            found = _share(score.image.recall, score.image.positives)
            alarms = _share(score.image.false_alarms, score.image.negatives)
            name = PurePath(score.images_from).name or score.images_from
            lines.append(f"  {score.concept:<13} {name:<23} {f1:>8}{found:>12}{alarms:>14}")
        return "\n".join(lines)


def _share(rate: float | None, count: int) -> str:
    return "-" if rate is None else f"{round(rate * count)} of {count}"
