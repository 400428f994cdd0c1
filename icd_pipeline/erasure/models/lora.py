"""Merging a user's LoRA into the model that it was made for: all of it, or not at all.

diffusers' own loader gives layers the wrong alpha, drops a DoRA's magnitudes, and passes over
layers that it cannot place.
"""

import math
import re
from typing import Any

import torch
from torch import Tensor, nn

from icd_pipeline.erasure.models.lora_file import by_layer, read_lora, split_key
from icd_pipeline.erasure.models.lora_kinds import Parts, merged_weight, scale
from icd_pipeline.erasure.models.original_names import unet_layer_names
from icd_pipeline.errors import IcdError

# What may come before a layer's path, besides the component's own name.
DENOISER_PREFIXES = ("", "lora_unet", "lora_transformer", "lycoris", "diffusion_model")
PREFIXES: dict[str, tuple[str, ...]] = {
    "unet": DENOISER_PREFIXES,
    "transformer": DENOISER_PREFIXES,
    "text_encoder": ("lora_te", "lora_te1", "text_encoders.clip_l.transformer"),
    "text_encoder_2": ("lora_te2", "text_encoders.clip_g.transformer"),
    "text_encoder_3": (),
}
T5_PREFIXES = ("lora_te3", "text_encoders.t5xxl.transformer")  # whichever component it is


@torch.no_grad()
def merge_lora(pipeline: Any, lora: str) -> None:
    """Add a LoRA's file, folder or hub name to the pipeline's weights, at full strength."""
    tensors, settings = read_lora(lora)
    layers, changes = _layers(pipeline), by_layer(tensors, settings)
    if not changes:
        raise IcdError(f"the LoRA {lora} holds no weights")
    foreign = {name: parts for name, parts in changes.items() if _spelled(name) not in layers}
    if foreign and hasattr(pipeline, "transformer"):
        placed = {name: parts for name, parts in changes.items() if name not in foreign}
        changes = placed | _in_diffusers_layout(pipeline, foreign, tensors)
    if unknown := [name for name in changes if _spelled(name) not in layers]:
        raise IcdError(
            f"the LoRA {lora} is for another model: this one lacks {len(unknown)} of its "
            f"{len(changes)} layers, such as {unknown[0]}"
        )
    for name, parts in changes.items():
        try:
            _merge_layer(layers[_spelled(name)], parts)
        except KeyError as error:
            raise IcdError(f"the LoRA {lora} is damaged: {name} lacks its {error}") from error
        except (ValueError, RuntimeError) as error:
            raise IcdError(f"the LoRA {lora} does not fit this model at {name}: {error}") from error


def _merge_layer(layer: Any, parts: Parts) -> None:
    if parts.keys() - {"diff_b", "alpha"} or "diff_b" not in parts:
        layer.weight.copy_(merged_weight(layer.weight.float(), parts))
    if "diff_b" in parts:
        layer.bias += parts["diff_b"]
    if not all(weights.isfinite().all() for weights in layer.parameters()):
        raise ValueError("the merged weights are not finite")


def _layers(pipeline: Any) -> dict[str, nn.Module]:
    """Every layer that has a weight, under each name that a file may give it."""
    layers = {}
    for component, prefixes in PREFIXES.items():
        if (network := getattr(pipeline, component, None)) is None:
            continue
        if type(network).__name__ == "T5EncoderModel":
            prefixes += T5_PREFIXES
        original = unet_layer_names(network) if component == "unet" else {}
        for path, layer in network.named_modules():
            if isinstance(getattr(layer, "weight", None), Tensor):
                for prefix in (component, *prefixes):
                    layers[_spelled(f"{prefix}.{path}")] = layer
                    layers[_spelled(f"{prefix}.{original.get(path, path)}")] = layer
    return layers


def _spelled(name: str) -> str:
    """One spelling for a layer's name. kohya's has no dots, so it cannot be read back as a path."""
    name = re.sub(r"base_model_model_|text_model_|processor_", "", name.replace(".", "_"))
    # Before peft, diffusers hung LoRAs on attention processors, under names of its own.
    name = re.sub(r"self_attn_to_(q|k|v|out)_lora$", r"self_attn_\1_proj", name)
    name = re.sub(r"to_out_lora$", "to_out_0", name)
    return name.removesuffix("_lora").strip("_")


def _in_diffusers_layout(
    pipeline: Any, foreign: dict[str, Parts], tensors: dict[str, Tensor]
) -> dict[str, Parts]:
    """A transformer's original code fuses layers that diffusers keeps apart; it can split them.

    Returns `foreign` as it is unless all of it was converted.
    """
    if any(parts.keys() - {"alpha"} != {"down", "up"} for parts in foreign.values()):
        raise ValueError(
            "under the original names of a transformer's layers, only plain LoRAs load"
        )
    # With each alpha already applied, the conversion has none to get wrong.
    plain = {}
    for key in tensors:
        name, part = split_key(key)
        if parts := foreign.get(name):
            rank = len(parts["down"])
            neutral = {"up": parts["up"] * scale(parts, rank), "alpha": torch.tensor(float(rank))}
            plain[key] = (parts | neutral)[part]
    before = _energy(by_layer(plain, {}))
    try:
        converted = by_layer(pipeline.lora_state_dict(plain), {})
    except (KeyError, ValueError):
        return foreign
    return converted if math.isclose(_energy(converted), before, rel_tol=1e-9) else foreign


def _energy(changes: dict[str, Parts]) -> float:
    """Splitting layers keeps this sum, and dropping one lowers it."""
    return sum(float(parts["up"].double().square().sum()) for parts in changes.values())
