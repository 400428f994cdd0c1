"""The baselines that train with an objective of their own, at their published settings."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from icd_pipeline.erasure.methods.method import NO_ERASURE, Method, Trial
from icd_pipeline.erasure.training.objectives.esd import EsdObjective
from icd_pipeline.erasure.training.objectives.fmn import ForgetMeNotObjective
from icd_pipeline.erasure.training.run import train_model
from icd_pipeline.recipe import Recipe

# The loss sees the concept's name, never the captions; each step is one sample, as published.
OWN_LOSS = NO_ERASURE | {
    "train.trainable": "unet",
    "train.epochs": None,
    "train.batch_size": 1,
    "train.optimiser": "adamw",
    "train.noise_shift": 1,
    "train.schedule": "constant",
    "train.warmup": 0,
    "train.buckets": False,
    "train.compile": "never",
}


class Esd(Method):
    layers: Literal["x", "u"]  # cross-attention, or the rest
    eta: float = 1.0
    concept: str | None = None  # its prompt; else the concepts' names

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        return OWN_LOSS | {"train.steps": 1000, "train.learning_rate": 1e-5, "train.cache": False}

    def train(self, trial: Trial, out: Path) -> None:
        concept = self.concept or trial.names
        objective = partial(EsdObjective, concept=concept, layers=self.layers, eta=self.eta)
        train_model(trial.dataset, out, trial.source, trial.recipe, trial.concepts, objective)


class ForgetMeNot(Method):
    concept: str | None = None  # its words; else the concepts' names

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        return OWN_LOSS | {
            "train.steps": 35,
            "train.learning_rate": 2e-6,
            "train.marked_share": 1,
            "train.gradient_checkpointing": False,  # it would run the layers again, unobserved
        }

    def train(self, trial: Trial, out: Path) -> None:
        objective = partial(ForgetMeNotObjective, concept=self.concept or trial.names)
        train_model(trial.dataset, out, trial.source, trial.recipe, trial.concepts, objective)
