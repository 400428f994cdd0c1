"""Stable Diffusion's tensors under their original names, which AUTOMATIC1111 and ComfyUI read."""

import re
from typing import Any

import torch
from torch import Tensor

from icd_pipeline.erasure.models.original_names import unet_layer_names
from icd_pipeline.erasure.models.saving import CLIP_PREFIX

Tensors = dict[str, Tensor]

_VAE = {
    "conv_norm_out": "norm_out",
    "conv_shortcut": "nin_shortcut",
    "mid_block.resnets.0": "mid.block_1",
    "mid_block.resnets.1": "mid.block_2",
    "mid_block.attentions.0": "mid.attn_1",
    "group_norm": "norm",
    "to_out.0": "proj_out",
    **{f"to_{part}": part for part in "qkv"},
    "resnets": "block",
    "downsamplers.0": "downsample",
    "upsamplers.0": "upsample",
    "down_blocks": "down",
}
_OPEN_CLIP = {
    "embeddings.token_embedding": "token_embedding",
    "embeddings.position_embedding.weight": "positional_embedding",
    "encoder.layers": "transformer.resblocks",
    "final_layer_norm": "ln_final",
    "layer_norm1": "ln_1",
    "layer_norm2": "ln_2",
    "fc1": "c_fc",
    "fc2": "c_proj",
    "self_attn": "attn",
}


def unet_and_vae(pipeline: Any) -> Tensors:
    """Also the empty tensors by which a checkpoint says how it was trained."""
    tensors = _under("model.diffusion_model.", _unet(pipeline.unet))
    tensors |= _under("first_stage_model.", _vae(pipeline.vae))
    schedule = pipeline.scheduler.config
    if schedule.get("prediction_type") == "v_prediction":
        tensors["v_pred"] = torch.empty(0)
    if schedule.get("rescale_betas_zero_snr"):
        tensors["ztsnr"] = torch.empty(0)
    return tensors


def clip(encoder: Any, tokenizer: Any, prefix: str) -> Tensors:
    return _under(prefix + CLIP_PREFIX, _text_weights(encoder, tokenizer))


def open_clip(encoder: Any, tokenizer: Any, prefix: str) -> Tensors:
    weights = _text_weights(encoder, tokenizer)
    tensors = {_renamed(name, _OPEN_CLIP): tensor for name, tensor in weights.items()}
    for name in [name for name in tensors if ".q_proj." in name]:  # all three are one matrix
        parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        tensors[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    if "text_projection.weight" in tensors:
        tensors["text_projection"] = tensors.pop("text_projection.weight").T
    return _under(prefix, tensors)


def from_open_clip(encoder: Any, tensors: Tensors) -> Tensors:
    """The encoder's weights, out of those of an open_clip model."""
    weights = {}
    for name in encoder.state_dict():
        theirs = _renamed(name.removeprefix(CLIP_PREFIX), _OPEN_CLIP)
        if part := re.search(r"\b([qkv])_proj\.", theirs):
            joined = tensors[theirs.replace(part[0], "in_proj_")]
            weights[name] = joined.chunk(3)["qkv".index(part[1])]
        else:
            weights[name] = tensors[theirs]
    return weights


def _text_weights(encoder: Any, tokenizer: Any) -> Tensors:
    """Without added tokens: those tools have CLIP's own vocabulary, and no room for more."""
    weights = {
        name.removeprefix(CLIP_PREFIX): tensor for name, tensor in encoder.state_dict().items()
    }
    table = "embeddings.token_embedding.weight"
    return weights | {table: weights[table][: tokenizer.vocab_size]}


def _unet(unet: Any) -> Tensors:
    layers, tensors = unet_layer_names(unet), {}
    for name, tensor in unet.state_dict().items():
        layer, _, kind = name.rpartition(".")
        tensors[f"{layers[layer]}.{kind}"] = tensor
    return tensors


def _vae(vae: Any) -> Tensors:
    last = len(vae.decoder.up_blocks) - 1
    names = _VAE | {f"up_blocks.{level}": f"up.{last - level}" for level in range(last + 1)}
    return {
        # The original's attention has 1×1 convolutions.
        _renamed(name, names): tensor[..., None, None] if tensor.ndim == 2 else tensor
        for name, tensor in vae.state_dict().items()
    }


def _renamed(name: str, names: dict[str, str]) -> str:
    for ours, theirs in names.items():
        if ours in name:
            name = re.sub(rf"\b{re.escape(ours)}\b", theirs, name)
    return name


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}
