"""The settings that the recipe leaves open, chosen for the model and the device."""

import logging
from typing import Any, NamedTuple

import torch

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.noise import Diffusion
from icd_pipeline.erasure.models.placement import Savings, needed_savings
from icd_pipeline.erasure.sampling.sampler import settings_for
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
TOKEN_FIELDS = {"token_scale", "noise_shift"}  # those that `with_token_defaults` may fill in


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


def with_family_defaults(recipe: Recipe, family: Family) -> Recipe:
    """The sampling that suits the family, where the recipe leaves it open."""
    train = recipe.train
    if train.embeddings_only:
        family.require_negative_prompt("Model Removal")
    sampling = MODEL_REMOVAL_SAMPLING if train.embeddings_only else {}
    generate = settings_for(family, recipe.generate.with_defaults(sampling))
    return recipe.model_copy(update={"generate": generate})


def with_token_defaults(recipe: Recipe, family: Family) -> Recipe:
    """How location tokens start and learn, as chosen on CLIP's text tower; see docs/results.md."""
    train = recipe.train
    defaults: dict[str, Any] = {}
    has_real_encoder = family.published or family.has_costly_encoders
    if has_real_encoder and not train.embeddings_only:
        # Beside a caption, tokens 50 times as long as its words would drown it.
        defaults["token_scale"] = "word"
    if train.contrast and isinstance(family.noise_process, Diffusion):
        # Whether a mark appears is decided at high noise, to which flow models lean already.
        defaults["noise_shift"] = 3.0
    return recipe.model_copy(update={"train": train.with_defaults(defaults)})


def choose_savings(
    settings: TrainSettings, family: Family, choices: Choices, device: torch.device
) -> Savings:
    """How the frozen weights are made to fit the GPU."""
    if settings.offload and (settings.location or not family.large):
        raise IcdError("train.offload is for the transformer families, with train.location=false")
    can_quantise = family.large and choices.trainable != "unet"
    if settings.quantise and not can_quantise:
        raise IcdError("train.quantise is for a LoRA or tokens on the transformer families")
    can_offload = not settings.location and settings.offload is not False
    needed = needed_savings(family, device, choices.dtype, can_offload)
    offload = needed.offload if settings.offload is None else settings.offload
    quantise = needed.quantise if settings.quantise is None else settings.quantise
    return Savings(offload, quantise and can_quantise)


def choose(settings: TrainSettings, family: Family, device: torch.device) -> Choices:
    """The recipe's values where it has them, and else the family's for this device."""
    trainable = _trainable(settings, family, device)
    learning_rate = family.default_learning_rate(trainable)
    steps, batch_size = family.default_steps_and_batch(trainable, device)
    if (settings.resolution or 0) % family.side_multiple:
        multiple = family.side_multiple
        raise IcdError(f"train.resolution must be a multiple of {multiple} for this model")
    embedding_rate = 0.001 if settings.token_scale == "word" else 0.01
    if trainable == "embeddings":
        embedding_rate = settings.learning_rate or 0.1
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
        return "unet" if settings.scratch.text_tower else "all"
    if family.large:
        return "lora"
    if can_train_whole(family.denoiser, device):
        return "unet"
    log.info("The whole UNet and its optimiser do not fit this GPU, so a LoRA trains instead.")
    return "lora"
