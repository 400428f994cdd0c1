"""The result, in the forms that other tools read."""

from pathlib import Path

from diffusers.utils import convert_state_dict_to_diffusers, convert_state_dict_to_kohya
from peft import get_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from icd_pipeline.core.geometry import Grid
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.loading import quietly
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.tokens import location_tokens
from icd_pipeline.errors import IcdError

LORA = "pytorch_lora_weights.safetensors"  # the name that diffusers looks for
KOHYA_LORA = "exports/icd-lora.safetensors"
EMBEDDINGS = "exports/location-tokens.safetensors"
NEGATIVE = "exports/icd-negative.safetensors"


def export(out: Path, family: Family, prompter: Prompter, grid: Grid | None, negative: str) -> None:
    """Save the pipeline, and beside it any LoRA, location tokens and negative embedding."""
    is_lora = bool(getattr(family.unet, "peft_config", None))
    if grid or negative or is_lora:
        (out / "exports").mkdir(exist_ok=True)
    try:
        if grid:
            tokens = "".join(location_tokens(grid))
            save_file(_vectors(family, prompter, tokens), out / EMBEDDINGS)
        if negative:
            save_file(_vectors(family, prompter, negative), out / NEGATIVE)
        if is_lora:
            _export_lora(out, family)
            family.pipeline.fuse_lora(components=["unet"])
            family.pipeline.unload_lora_weights()
        with quietly():
            family.save(out)
    except SafetensorError as error:
        raise IcdError(f"cannot write the model to {out}: {error}") from error


def _vectors(family: Family, prompter: Prompter, text: str) -> dict[str, Tensor]:
    """The text's token embeddings, tokens × width for each encoder, as embedding files hold."""
    spelled = prompter.tokens(text)
    # Both of SDXL's must be equally long, and its tokenizers differ on "!".
    length = min(map(len, spelled))
    return {
        key: encoder.get_input_embeddings().weight[ids[-length:]].detach()
        for key, encoder, ids in zip(family.embedding_keys, family.encoders, spelled, strict=True)
    }


def _export_lora(out: Path, family: Family) -> None:
    weights = get_peft_model_state_dict(family.unet)
    family.pipeline.save_lora_weights(
        out, unet_lora_layers=convert_state_dict_to_diffusers(weights), weight_name=LORA
    )
    kohya = convert_state_dict_to_kohya({f"unet.{name}": value for name, value in weights.items()})
    # Its alphas are integers, where kohya's own files have floats.
    save_file({name: value.float() for name, value in kohya.items()}, out / KOHYA_LORA)
