"""From a folder, a hub name or a single file to a `Family`, in float32 on the CPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from icd_pipeline.erasure.models import families
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.lora import merge_lora
from icd_pipeline.erasure.models.record import RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.models.single_file import load_single_file
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.plugins import all_classes

EXPECTED = "a diffusers folder, a hub name or one .safetensors checkpoint"


def all_families() -> list[type[Family]]:
    """A family comes before the one that it refines, if it says which pipelines are its own."""
    found = all_classes(families.__name__, Family)
    return sorted(found, key=lambda cls: ("matches_pipeline" not in vars(cls), -len(cls.__mro__)))


def load_or_create(
    source: ModelSource, recipe: Recipe, device: torch.device
) -> tuple[Family, dict[str, str]]:
    """`load`, unless `source` names a model that some family makes from nothing."""
    for family in all_families():
        if created := family.create(source.model, recipe, device):
            if source.lora or source.config:
                raise IcdError(
                    f"--model {source.model} starts from nothing, so it takes no --lora or --config"
                )
            return created, {}
    return load(source)


def load(source: ModelSource) -> tuple[Family, dict[str, str]]:
    """The model, and the options with which stock diffusers loads the same weights."""
    check_path(source)
    with quietly(), _explained(f"the model {source.model}"):
        if source.is_single_file:
            pipeline, options = load_single_file(source, all_families(), torch.float32)
        else:
            pipeline, options = _folder(source)
    family = next((family for family in all_families() if family.matches_pipeline(pipeline)), None)
    if family is None:
        raise IcdError(_unsupported(source, type(pipeline).__name__))
    unet = pipeline.unet.config
    if not unet.in_channels == unet.out_channels == pipeline.vae.config.latent_channels:
        raise IcdError(f"{source.model} is not a text-to-image model: its UNet takes other inputs")
    if unet.time_cond_proj_dim:
        raise IcdError(f"{source.model} is distilled to need no guidance, which erasure relies on")
    if source.lora:
        with quietly(), _explained(f"the LoRA {source.lora}"):
            merge_lora(pipeline, source.lora)
    return family(pipeline), options


def check_path(source: ModelSource) -> None:
    """Refuse what is plainly no model, without loading anything."""
    path = Path(source.model)
    for file in (path, Path(source.lora or "")):
        if file.is_file() and file.suffix != ".safetensors":
            raise IcdError(f"{file} is not a .safetensors file; pickled weights are never opened")
    if path.is_dir():
        record = RunRecord.read(path)
        if record and not record.finished:
            raise IcdError(f"{path} is an unfinished run; repeat its `icd train` to finish it")
        if not (path / "model_index.json").is_file():
            raise IcdError(f"{path} has no model_index.json; a model is {EXPECTED}")
    elif not path.exists() and _is_meant_as_path(source.model):
        raise IcdError(f"there is no model at {source.model}; a model is {EXPECTED}")
    if source.lora and not Path(source.lora).exists() and _is_meant_as_path(source.lora):
        raise IcdError(f"there is no LoRA at {source.lora}")
    if source.config and not source.is_single_file:
        raise IcdError(f"--config describes a single .safetensors file, which {path} is not")


def _is_meant_as_path(name: str) -> bool:
    """A hub name is `owner/model`; anything else need not be looked for on the network."""
    return name.count("/") != 1 or name.startswith((".", "/", "~")) or name.endswith(".safetensors")


def _folder(source: ModelSource) -> tuple[Any, dict[str, str]]:
    index = diffusers.DiffusionPipeline.load_config(source.model)
    kind = index.get("_class_name")
    if kind not in [family.pipeline_class.__name__ for family in all_families()]:
        raise IcdError(_unsupported(source, kind))  # before gigabytes are fetched

    def attempt(**options: str) -> tuple[Any, dict[str, str]]:
        return diffusers.DiffusionPipeline.from_pretrained(
            source.model, dtype=torch.float32, use_safetensors=True, **options
        ), options

    folder = Path(source.model)
    if folder.is_dir():
        # A download may hold only a variant, such as unet/diffusion_pytorch_model.fp16.safetensors.
        for component in sorted(index):
            files = sorted((folder / component).glob("*.safetensors"))
            if files and all(len(file.suffixes) > 1 for file in files):
                return attempt(variant=files[0].suffixes[0][1:].split("-")[0])
        return attempt()
    try:
        return attempt()
    except OSError as error:
        try:
            return attempt(variant="fp16")
        except (OSError, ValueError):
            raise error from None


def _known() -> str:
    return " or ".join(family.title for family in all_families() if family.published)


def _unsupported(source: ModelSource, kind: object) -> str:
    return f"{source.model} is a {kind} that cannot be erased here; use {_known()}, text to image"


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (IcdError, MemoryError):
        raise
    except Exception as error:  # each of five libraries has its own ways to refuse a file
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise IcdError(f"cannot load {what}: {cause}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Without the libraries' progress bars, one for each component read or written."""
    remarks = logging.getLogger("diffusers.pipelines.pipeline_utils")
    remarks.addFilter(_is_news)
    logs = (diffusers.utils.logging, transformers.utils.logging)
    shown = [log for log in logs if log.is_progress_bar_enabled()]
    for log in shown:
        log.disable_progress_bar()
    try:
        yield
    finally:
        remarks.removeFilter(_is_news)
        for log in shown:
            log.enable_progress_bar()


def _is_news(record: logging.LogRecord) -> bool:
    """diffusers runs its own tiny autoencoder, yet remarks on meeting one."""
    return not record.getMessage().startswith("Expected types for vae")
