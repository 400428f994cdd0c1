"""From a folder, a hub name or a single file to a `Family`, on the CPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import torch
import transformers
from huggingface_hub import snapshot_download

from icd_pipeline.erasure.models import families
from icd_pipeline.erasure.models.adapter import EMBEDDINGS, LORA, load_adapter
from icd_pipeline.erasure.models.base_model import Base
from icd_pipeline.erasure.models.family import Family, fingerprint
from icd_pipeline.erasure.models.lora import merge_lora
from icd_pipeline.erasure.models.record import RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.models.single_file import load_single_file
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import checksum_files, derive_seed
from icd_pipeline.system.devices import Precision, best_device
from icd_pipeline.system.plugins import all_classes

EXPECTED = "a diffusers folder, a hub name or one .safetensors checkpoint"


class Origin(NamedTuple):
    """The model under a run, as its card's code loads it."""

    source: ModelSource
    options: dict[str, str]  # with which stock diffusers loads the same weights
    fingerprint: str = ""  # of a large model


def all_families() -> list[type[Family]]:
    """A family comes before the one that it refines, if it says which pipelines are its own."""
    found = all_classes(families.__name__, Family)
    return sorted(found, key=lambda cls: ("matches_pipeline" not in vars(cls), -len(cls.__mro__)))


def load_or_create(
    source: ModelSource, recipe: Recipe, device: torch.device
) -> tuple[Family, Origin]:
    """`load` for training, unless `source` names a model that some family makes from nothing."""
    for family in all_families():
        if created := family.create(source.model, recipe, device):
            if source.lora or source.config:
                raise IcdError(
                    f"--model {source.model} starts from nothing, so it takes no --lora or --config"
                )
            return created, Origin(source, {})
    trains_whole = recipe.train.trainable == "unet"
    return load(source, "fp32" if trains_whole else recipe.train.precision)


def load(source: ModelSource, precision: Precision = "auto") -> tuple[Family, Origin]:
    """A large model comes in the `precision` that it will compute in; any other in float32."""
    check_path(source)
    with _explained(f"the model {source.model}"):
        record = None if source.is_single_file else RunRecord.of_model(source.model)
    if record and _base(record):
        return _run_on_its_base(source, record, precision)
    with quietly(), _explained(f"the model {source.model}"):
        if source.is_single_file:
            pipeline, options = load_single_file(source, all_families(), torch.float32)
        else:
            pipeline, options = _folder(source, precision)
    kind = next((family for family in all_families() if family.matches_pipeline(pipeline)), None)
    if kind is None:
        raise IcdError(_unsupported(source, type(pipeline).__name__))
    family = kind(pipeline)
    family.check(source.model)
    if family.large:
        family.file_fingerprint = fingerprint(family.denoiser, *family.encoders, signs_only=True)
    if source.lora:
        with quietly(), _explained(f"the LoRA {source.lora}"):
            merge_lora(pipeline, source.lora)
        is_file = Path(source.lora).is_file()
        _mark(family, checksum_files([Path(source.lora)]) if is_file else Path(source.lora).name)
    return family, Origin(source, options, family.file_fingerprint or "")


def _base(record: RunRecord) -> Base | None:
    """What a run must be loaded on, if it holds only what it trained."""
    stored = (record.summary or {}).get("base")
    return Base.model_validate(stored) if stored else None


def _run_on_its_base(
    source: ModelSource, record: RunRecord, precision: Precision
) -> tuple[Family, Origin]:
    base, run = _base(record), Path(source.model)
    assert base
    if source.lora:
        raise IcdError(
            f"{source.model} is itself a LoRA, and takes no --lora; train it on a model with yours"
        )
    if not run.exists():
        with _explained(f"the model {source.model}"):
            run = Path(snapshot_download(source.model, allow_patterns=[LORA, EMBEDDINGS]))
    family, origin = load(base.find(run), precision)
    if origin.fingerprint != base.fingerprint:
        raise IcdError(f"{origin.source.model} is not the model that {source.model} started from")
    with quietly(), _explained(f"the model {source.model}"):
        _mark(family, checksum_files(load_adapter(family, run, record.grid, base.takes_lora)))
    return family, origin


def _mark(family: Family, change: str) -> None:
    """Add to a large model's fingerprint, which is not taken from its weights again."""
    if family.file_fingerprint:
        family.file_fingerprint = f"{derive_seed(family.file_fingerprint, change):016x}"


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
        if not ((path / "model_index.json").is_file() or (record and _base(record))):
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


def _folder(source: ModelSource, precision: Precision) -> tuple[Any, dict[str, str]]:
    index = diffusers.DiffusionPipeline.load_config(source.model)
    kind = index.get("_class_name")
    family = next((each for each in all_families() if each.pipeline_class.__name__ == kind), None)
    if family is None:
        raise IcdError(_unsupported(source, kind))  # before gigabytes are fetched
    dtype = family.compute_dtype(precision, best_device()) if family.large else torch.float32
    # Such as SD 3's T5, which a folder may leave out though the pipeline asks for it.
    absent = {name: None for name, entry in index.items() if entry == [None, None]}

    def attempt(**options: str) -> tuple[Any, dict[str, str]]:
        return diffusers.DiffusionPipeline.from_pretrained(
            source.model, dtype=dtype, use_safetensors=True, **absent, **options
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
    return ", ".join(family.title for family in all_families() if family.published)


def _unsupported(source: ModelSource, kind: object) -> str:
    advice = f"use one of these, text to image: {_known()}"
    return f"{source.model} is a {kind} that cannot be erased here; {advice}"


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
