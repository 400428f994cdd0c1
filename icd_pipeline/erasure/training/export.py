"""The result, in the forms that other tools read."""

from pathlib import Path

from diffusers.utils import convert_state_dict_to_diffusers, convert_state_dict_to_kohya
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import nn

from icd_pipeline.erasure.models import adapter
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.loading import quietly
from icd_pipeline.erasure.models.placement import count_weights
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.errors import IcdError

KOHYA_LORA = "exports/icd-lora.safetensors"
NEGATIVE = "exports/icd-negative.safetensors"
CHECKPOINT = "exports/icd-checkpoint.safetensors"


def export(job: TrainingJob) -> None:
    """Save any LoRA, location tokens and negative embedding, and the whole model if it is due."""
    out, family, grid = job.folder.path, job.family, job.record.grid
    negative = job.negatives(negative_cells="typical", negative_window=1).prompt("", 0).text
    (out / "exports").mkdir(exist_ok=True)
    try:
        if grid:
            adapter.save_tokens(family, grid, out)
        if negative and family.has_negative_prompt:
            _export_negative(out, family, job.prompter.tokens(negative))
        if has_lora(job):
            _export_lora(out, family)
        if job.writes_whole_model:
            if adapter.lora_names(family):
                family.pipeline.fuse_lora(components=[family.denoiser_name])
                family.pipeline.unload_lora_weights()
            with quietly():
                family.save(out)
        if has_checkpoint(job):
            tensors = family.checkpoint_tensors().items()
            halved = {name: tensor.half().contiguous() for name, tensor in tensors}
            save_file(halved, out / CHECKPOINT)
    except SafetensorError as error:
        raise IcdError(f"cannot write the model to {out}: {error}") from error
    if not any((out / "exports").iterdir()):
        (out / "exports").rmdir()


def has_lora(job: TrainingJob) -> bool:
    """Whether the result is a LoRA, be it this run's or the one that it started from."""
    return job.choices.trainable != "unet" and bool(adapter.lora_names(job.family))


def has_checkpoint(job: TrainingJob) -> bool:
    """Whether users of AUTOMATIC1111 and ComfyUI need the whole model."""
    changes_weights = job.choices.trainable not in ("lora", "embeddings")
    return changes_weights and job.family.published and not job.family.large


def size(job: TrainingJob, trained_bytes: int) -> int:
    """About how many bytes `export` writes."""
    if not job.writes_whole_model:
        return trained_bytes
    components = job.family.pipeline.components.values()
    weights = count_weights(*(part for part in components if isinstance(part, nn.Module)))
    return weights * (4 + 2 if has_checkpoint(job) else 4)


def _export_negative(out: Path, family: Family, ids: list[list[int]]) -> None:
    if not family.large:  # AUTOMATIC1111 needs SDXL's two equally long, and they differ on "!"
        ids = [spelled[-min(map(len, ids)) :] for spelled in ids]
    save_file(adapter.token_vectors(family, ids), out / NEGATIVE)


def _export_lora(out: Path, family: Family) -> None:
    weights = adapter.lora_weights(family)
    if family.large:  # ComfyUI reads these very names
        family.pipeline.save_lora_weights(
            out, transformer_lora_layers=weights, weight_name=adapter.LORA
        )
        return
    family.pipeline.save_lora_weights(
        out, unet_lora_layers=convert_state_dict_to_diffusers(weights), weight_name=adapter.LORA
    )
    kohya = convert_state_dict_to_kohya({f"unet.{name}": value for name, value in weights.items()})
    # Its alphas are integers, where kohya's own files have floats.
    save_file({name: value.float() for name, value in kohya.items()}, out / KOHYA_LORA)
