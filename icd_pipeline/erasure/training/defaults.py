"""The settings that the recipe leaves open, chosen for the model and the device."""

import logging
from typing import NamedTuple

import torch

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.training.memory import can_train_whole
from icd_pipeline.erasure.training.settings import Trainable, TrainSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.devices import choose_dtype, has_fast_bf16

log = logging.getLogger(__name__)

# A frozen model is still apt to draw the concept, so it must be steered away in every step.
MODEL_REMOVAL_SAMPLING = {"negative_window": 1, "negative_cells": "typical"}
TRAIN_IN_FORMAT_1 = {"inside_weight": 0.5, "contrast": False}


class Choices(NamedTuple):
    trainable: Trainable
    steps: int
    batch_size: int
    learning_rate: float
    embedding_learning_rate: float
    size: Size  # buckets have about its area
    dtype: torch.dtype


def for_run(recipe: Recipe, record_format: int) -> Recipe:
    """A run goes on with the defaults that it started from."""
    if record_format == 1:
        given = recipe.train.model_fields_set
        then = {key: value for key, value in TRAIN_IN_FORMAT_1.items() if key not in given}
        return recipe.model_copy(update={"train": recipe.train.model_copy(update=then)})
    sampling = MODEL_REMOVAL_SAMPLING if recipe.train.embeddings_only else {}
    return recipe.model_copy(update={"generate": recipe.generate.with_defaults(sampling)})


def scratch_side(settings: TrainSettings, dataset_size: int, device: torch.device) -> int:
    side = settings.resolution or min(dataset_size, 32 if device.type == "cpu" else 64)
    if settings.resolution and side % 8:
        raise IcdError("train.resolution must be a multiple of 8 for --model scratch")
    return side // 8 * 8


def choose(settings: TrainSettings, family: Family, device: torch.device, is_new: bool) -> Choices:
    trainable = _trainable(settings, family, device, is_new)
    on_cpu = device.type == "cpu"
    if family.has_latents:  # on a CPU, a run can only be a rehearsal
        steps, batch_size = (100, 4) if on_cpu else (2000, 16)
    else:
        steps = {"all": 1000 if on_cpu else 3000, "embeddings": 800}.get(trainable, 400)
        batch_size = 32 if on_cpu else 256
    if (settings.resolution or 0) % family.scale:
        raise IcdError(f"train.resolution must be a multiple of {family.scale} for this model")
    dtype = choose_dtype(settings.precision, device)
    if settings.precision == "auto" and not family.has_latents and has_fast_bf16(device):
        dtype = torch.bfloat16
    alone = trainable == "embeddings"
    return Choices(
        trainable=trainable,
        steps=settings.steps or steps,
        batch_size=settings.batch_size or batch_size,
        learning_rate=settings.learning_rate or family.learning_rates.get(trainable, 0),
        embedding_learning_rate=settings.embedding_learning_rate
        or (settings.learning_rate or 0.1 if alone else 0.01),
        size=(settings.resolution,) * 2 if settings.resolution else family.native_size,
        dtype=dtype,
    )


def _trainable(
    settings: TrainSettings, family: Family, device: torch.device, is_new: bool
) -> Trainable:
    if settings.embeddings_only:
        return "embeddings"
    if settings.trainable:
        if settings.trainable not in family.learning_rates:
            raise IcdError(f"train.trainable={settings.trainable} is for --model scratch only")
        return settings.trainable
    if is_new:
        return "all"
    if can_train_whole(family.unet, device):
        return "unet"
    log.info("The whole UNet and its optimiser do not fit this GPU, so a LoRA trains instead.")
    return "lora"
