"""What a run adds to its base model, a LoRA and location tokens: writing it and reading it back."""

from pathlib import Path

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor

from icd_pipeline.core.geometry import Grid
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.tokens import add_location_tokens, location_tokens

LORA = "pytorch_lora_weights.safetensors"  # the name that diffusers looks for
EMBEDDINGS = "exports/location-tokens.safetensors"
EARLIER = "earlier"  # peft's name for the LoRA of a run that this one starts from


def lora_names(family: Family) -> list[str]:
    """The LoRAs that lie beside the denoiser's weights."""
    return list(getattr(family.denoiser, "peft_config", ()))


def lora_weights(family: Family) -> dict[str, Tensor]:
    """All those as one, whose rank is the sum of theirs. Each one's alpha is its rank."""
    loras = [
        get_peft_model_state_dict(family.denoiser, adapter_name=name) for name in lora_names(family)
    ]
    joined = {}
    for name in loras[0]:
        rank_axis = 0 if ".lora_A." in name else 1
        joined[name] = torch.cat([lora[name].float().cpu() for lora in loras], rank_axis)
    return joined


def save_tokens(family: Family, grid: Grid, run: Path) -> None:
    ids = [each.convert_tokens_to_ids(location_tokens(grid)) for each in family.tokenizers]
    save_file(token_vectors(family, ids), run / EMBEDDINGS)


def token_vectors(family: Family, ids: list[list[int]]) -> dict[str, Tensor]:
    """Tokens × width for each encoder, as an embedding file holds them."""
    return {
        key: encoder.get_input_embeddings().weight[rows].detach().float().cpu()
        for key, encoder, rows in zip(family.embedding_keys, family.encoders, ids, strict=True)
    }


@torch.no_grad()
def load_adapter(family: Family, run: Path, grid: Grid | None, has_lora: bool) -> list[Path]:
    """Add the run's LoRA and tokens to its base model. Returns the files that were read."""
    files = []
    if has_lora:
        # Not merged: most of so small a change would be rounded away in 16 bits.
        lora = load_file(run / LORA)
        family.denoiser.load_lora_adapter(lora, prefix=family.denoiser_name, adapter_name=EARLIER)
        family.denoiser.requires_grad_(False)
        files.append(run / LORA)
    if grid:
        add_location_tokens(family, grid)
        vectors = load_file(run / EMBEDDINGS)
        parts = zip(family.embedding_keys, family.tokenizers, family.encoders, strict=True)
        for key, tokenizer, encoder in parts:
            table = encoder.get_input_embeddings().weight
            table[tokenizer.convert_tokens_to_ids(location_tokens(grid))] = vectors[key].to(table)
        files.append(run / EMBEDDINGS)
    return files
