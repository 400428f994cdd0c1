"""The settings that the recipe leaves open, chosen for the model and the device."""

import logging
from typing import NamedTuple

import torch

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.training import objectives
from icd_pipeline.erasure.training.memory import can_train_whole
from icd_pipeline.erasure.training.objectives.base import Objective
from icd_pipeline.erasure.training.settings import Trainable, TrainSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.plugins import find_class, plugin_files

log = logging.getLogger(__name__)

# A frozen model is still apt to draw the concept, so it must be steered away in every step.
MODEL_REMOVAL_SAMPLING = {"negative_window": 1, "negative_cells": "typical"}


class Choices(NamedTuple):
    trainable: Trainable
    steps: int
    batch_size: int
    learning_rate: float
    embedding_learning_rate: float
    size: Size  # buckets have about its area
    dtype: torch.dtype


def find_objective(settings: TrainSettings) -> type[Objective]:
    name = settings.objective or ("contrast" if settings.contrast else "diffusion")
    try:
        return find_class(name, plugin_files(objectives.__name__), Objective)
    except ValueError as error:
        raise IcdError(f"train.objective: {error}") from None


def with_sampling_defaults(recipe: Recipe) -> Recipe:
    sampling = MODEL_REMOVAL_SAMPLING if recipe.train.embeddings_only else {}
    return recipe.model_copy(update={"generate": recipe.generate.with_defaults(sampling)})


def choose(settings: TrainSettings, family: Family, device: torch.device) -> Choices:
    """The recipe's values where it has them, and else the family's for this device."""
    trainable = _trainable(settings, family, device)
    learning_rate = family.default_learning_rate(trainable)
    steps, batch_size = family.default_steps_and_batch(trainable, device)
    if (settings.resolution or 0) % family.scale:
        raise IcdError(f"train.resolution must be a multiple of {family.scale} for this model")
    embedding_rate = (settings.learning_rate or 0.1) if trainable == "embeddings" else 0.01
    return Choices(
        trainable=trainable,
        steps=settings.steps or steps,
        batch_size=settings.batch_size or batch_size,
        learning_rate=settings.learning_rate or learning_rate,
        embedding_learning_rate=settings.embedding_learning_rate or embedding_rate,
        size=(settings.resolution,) * 2 if settings.resolution else family.native_size,
        dtype=family.training_dtype(settings.precision, device),
    )


def _trainable(settings: TrainSettings, family: Family, device: torch.device) -> Trainable:
    if settings.embeddings_only:
        return "embeddings"
    if settings.trainable:
        return settings.trainable
    if not family.pretrained:
        return "all"
    if can_train_whole(family.unet, device):
        return "unet"
    log.info("The whole UNet and its optimiser do not fit this GPU, so a LoRA trains instead.")
    return "lora"
