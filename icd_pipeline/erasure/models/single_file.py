"""A whole model in one .safetensors file, as community sites share them."""

from typing import Any

import torch
from safetensors import safe_open

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.errors import IcdError


def load_single_file(
    source: ModelSource, families: list[type[Family]], dtype: torch.dtype
) -> tuple[Any, dict[str, str]]:
    """The pipeline, and the options with which stock diffusers loads the same weights."""
    with safe_open(source.model, "pt") as file:
        names = file.keys()
    family = next((family for family in families if family.matches_checkpoint(names)), None)
    if family is None:
        known = " or ".join(family.title for family in families if family.published)
        raise IcdError(
            f"{source.model} is not a whole checkpoint of {known}; a LoRA goes in --lora"
        )
    # diffusers would guess from the shapes, and a wrong guess trains towards the wrong target.
    of_sd2 = ("cond_stage_model.model.", "conditioner.embedders.0.model.")
    if not source.config and ("v_pred" in names or any(name.startswith(of_sd2) for name in names)):
        raise IcdError(
            f"{source.model} may predict noise or v; give --config, "
            "a diffusers folder or hub name of a model that predicts the same"
        )
    options = {"config": source.config} if source.config else {}
    load_file = family.pipeline_class.from_single_file
    return load_file(source.model, dtype=dtype, **options), options
