"""Reading a LoRA: from a file, a folder or a hub name to each layer's tensors."""

import json
import logging
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, list_repo_files
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import safe_open
from torch import Tensor

from icd_pipeline.erasure.models.lora_kinds import PART_NAMES, Parts
from icd_pipeline.errors import IcdError

log = logging.getLogger(__name__)

USUAL_NAME = "pytorch_lora_weights.safetensors"
PEFT_WEIGHTS, PEFT_CONFIG = "adapter_model.safetensors", "adapter_config.json"
BUNDLED = "bundle_emb."
OTHER_KINDS = {"oft_": "an OFT", ".on_input": "an IA3", ".a1.weight": "a GLoRA"}
_KEY = re.compile(rf"(.+?)\.({'|'.join(map(re.escape, PART_NAMES))})")


def read_lora(lora: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Its tensors, and peft's settings if it has them, as in `unet.lora_alpha`."""
    path = _weights_file(lora)
    with safe_open(path, "pt") as file:
        names, header = file.keys(), file.metadata() or {}
        tensors = {name: file.get_tensor(name) for name in names if not name.startswith(BUNDLED)}
    if triggers := sorted({name.split(".")[1] for name in names if name.startswith(BUNDLED)}):
        log.warning(
            "The LoRA's bundled embeddings are left out, as in ComfyUI, so these stay plain "
            "words: %s.",
            ", ".join(triggers),
        )
    if path.name == PEFT_WEIGHTS:
        return tensors, json.loads(path.with_name(PEFT_CONFIG).read_bytes())
    return tensors, json.loads(header.get("lora_adapter_metadata", "{}"))


def _weights_file(lora: str) -> Path:
    path = Path(lora)
    if path.is_file():
        return path
    if path.is_dir():
        return path / _only_weights(lora, [file.name for file in path.iterdir()])
    with suppress(RemoteEntryNotFoundError):
        return Path(hf_hub_download(lora, USUAL_NAME))
    name = _only_weights(lora, list_repo_files(lora))
    if name == PEFT_WEIGHTS:
        hf_hub_download(lora, PEFT_CONFIG)
    return Path(hf_hub_download(lora, name))


def _only_weights(lora: str, names: list[str]) -> str:
    if USUAL_NAME in names:
        return USUAL_NAME
    weights = [name for name in names if name.endswith(".safetensors")]
    if len(weights) != 1:
        raise IcdError(f"{lora} has {len(weights)} .safetensors files; give --lora the LoRA's own")
    return weights[0]


def split_key(key: str) -> tuple[str, str]:
    """A tensor's layer, as the file names it, and which of the layer's parts it is."""
    if match := _KEY.fullmatch(key):
        return match[1], PART_NAMES[match[2]]
    kind = next((kind for sign, kind in OTHER_KINDS.items() if sign in key), None)
    what = f"it is {kind}" if kind else f"its tensor {key} is of no known kind"
    raise ValueError(f"{what}; LoRA, LoCon, DoRA, LoHa and LoKr can be merged")


def by_layer(tensors: dict[str, Tensor], settings: dict[str, Any]) -> dict[str, Parts]:
    """Each layer's parts, with an alpha among them wherever `settings` imply one."""
    layers: dict[str, Parts] = defaultdict(dict)
    for key, tensor in sorted(tensors.items()):
        layer, part = split_key(key)
        layers[layer][part] = tensor.float()
    for layer, parts in layers.items():
        if settings and "alpha" not in parts:
            parts["alpha"] = torch.tensor(_peft_alpha(layer, parts, settings))
    return layers


def _peft_alpha(layer: str, parts: Parts, settings: dict[str, Any]) -> float:
    def setting(name: str) -> Any:
        return settings.get(f"{layer.partition('.')[0]}.{name}", settings.get(name))

    if setting("peft_type") not in (None, "LORA"):
        raise ValueError(f"it is peft's {setting('peft_type')}, of which only LORA can be merged")
    rank = len(parts.get("down", ()))
    patterns = setting("alpha_pattern") or {}
    matches = [alpha for end, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({end})", layer)]
    alpha = matches[0] if matches else setting("lora_alpha")
    if alpha is None:  # the settings are those of another component
        return rank
    return alpha * rank**0.5 if setting("use_rslora") else alpha
