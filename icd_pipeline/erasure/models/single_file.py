"""A whole model in one .safetensors file, as community sites share them."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL
from safetensors import safe_open
from transformers import CLIPTextConfig, CLIPTextModel

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.prediction import marked_scheduler, read_marks
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.errors import IcdError

log = logging.getLogger(__name__)

DENOISER = "model.diffusion_model."
VAE = ("first_stage_model.", "vae.")
SD2_ENCODER = ("cond_stage_model.model.", "conditioner.embedders.0.model.")
CLIP = "cond_stage_model.transformer."
QUANTISED = ("scaled_fp8", ".scale_weight", ".weight_scale", ".absmax")


def load_single_file(
    source: ModelSource, families: list[type[Family]], dtype: torch.dtype
) -> tuple[Any, dict[str, str]]:
    """The pipeline, and the options with which `read_single_file` gives it again."""
    names = _tensor_names(source.model)
    family = next((family for family in families if family.matches_checkpoint(names)), None)
    if family is None:
        raise IcdError(
            f"{source.model} is not a whole checkpoint of Stable Diffusion 1, 2 or XL. SD 3, "
            "Flux and others need a diffusers folder or a hub name, and a LoRA goes in --lora"
        )
    options = {"config": source.config} if source.config else {}
    return read_single_file(family.pipeline_class, source.model, dtype=dtype, **options), options


def read_single_file(
    pipeline_class: Any, path: str, config: str | None = None, dtype: torch.dtype = torch.float32
) -> Any:
    """`from_single_file`, but heeding what the file predicts, and with no weights left out.

    `config` is a diffusers folder or hub name. It also lends its VAE to a file that has none.
    """
    names, marks = _tensor_names(path), read_marks(Path(path))
    # diffusers would guess from the shapes, and a wrong guess trains towards the wrong target.
    if not config and _has(names, SD2_ENCODER):
        raise IcdError(
            f"{path} may predict noise or v; give --config, "
            "a diffusers folder or hub name of a model that predicts the same"
        )
    if not _has(names, DENOISER):
        raise IcdError(f"{path} is not a whole checkpoint: it has no UNet")
    if any(name.endswith(QUANTISED) for name in names):
        raise IcdError(f"{path} is quantised; use the model's fp16 or bf16 file")
    parts = {}
    if not _has(names, VAE):
        parts["vae"] = _borrowed_vae(path, config, dtype)
    if _has(names, CLIP) and f"{CLIP}text_model.embeddings.position_embedding.weight" not in names:
        parts["text_encoder"] = _early_encoder(path, config, dtype)
    pipeline = pipeline_class.from_single_file(path, config=config, dtype=dtype, **parts)
    for component, network in pipeline.components.items():
        if isinstance(network, torch.nn.Module):
            _require_whole(path, component, [n for n, w in network.named_parameters() if w.is_meta])
    pipeline.register_modules(scheduler=marked_scheduler(pipeline.scheduler, marks, Path(path)))
    return pipeline


def _tensor_names(path: str) -> set[str]:
    with safe_open(path, "pt") as file:
        return set(file.keys())


def _has(names: Collection[str], prefixes: str | tuple[str, ...]) -> bool:
    return any(name.startswith(prefixes) for name in names)


def _require_whole(path: str, component: str, missing: Collection[str]) -> None:
    if missing:
        raise IcdError(f"{path} is not a whole checkpoint: its {component} lacks {min(missing)}")


def _borrowed_vae(path: str, config: str | None, dtype: torch.dtype) -> Any:
    remedy = "give --config, a diffusers folder or hub name whose VAE it should use"
    if not config:
        raise IcdError(f"{path} has no VAE; {remedy}")
    options = {"subfolder": "vae", "dtype": dtype, "use_safetensors": True}
    local = [file.name for file in Path(config, "vae").glob("*.safetensors")]
    if local == ["diffusion_pytorch_model.fp16.safetensors"]:
        options["variant"] = "fp16"
    try:
        vae = AutoencoderKL.from_pretrained(config, **options)
    except OSError as error:
        raise IcdError(f"{path} has no VAE, and {config} gives none; {remedy}") from error
    log.info("%s has no VAE, so it gets that of %s.", Path(path).name, config)
    return vae


def _early_encoder(path: str, config: str | None, dtype: torch.dtype) -> Any:
    """Many merges name CLIP's tensors without `text_model.`; diffusers would take `config`'s."""
    if not config:
        raise IcdError(f"{path} names its text encoder in an old way; give --config to load it")
    with safe_open(path, "pt") as file:
        tensors = {
            name.removeprefix(CLIP).removeprefix("text_model."): file.get_tensor(name)
            for name in _tensor_names(path)
            if name.startswith(CLIP)
        }
    encoder = CLIPTextModel(CLIPTextConfig.from_pretrained(config, subfolder="text_encoder"))
    inner = getattr(encoder, "text_model", encoder)  # later versions of transformers have none
    _require_whole(path, "text_encoder", inner.load_state_dict(tensors, strict=False).missing_keys)
    return encoder.to(dtype).eval()
