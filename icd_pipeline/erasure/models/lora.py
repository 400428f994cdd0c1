"""Merging a user's LoRA into the model that it was made for."""

from typing import Any

from icd_pipeline.errors import IcdError


def merge_lora(pipeline: Any, lora: str) -> None:
    pipeline.load_lora_weights(lora, use_safetensors=True)
    if not any(pipeline.get_list_adapters().values()):
        raise IcdError(f"the LoRA {lora} holds no weights for this model")
    pipeline.fuse_lora(safe_fusing=True)
    pipeline.unload_lora_weights()
