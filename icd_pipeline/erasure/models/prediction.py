"""What a single-file checkpoint says that it predicts, which diffusers does not read."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from diffusers import EulerDiscreteScheduler
from safetensors import safe_open

from icd_pipeline.errors import IcdError

STATED = {
    "v": "v_prediction",
    "v_prediction": "v_prediction",
    "epsilon": "epsilon",
    "eps": "epsilon",
}


class Marks(NamedTuple):
    prediction_type: str | None  # in diffusers' words; None if the file does not say
    zero_snr: bool


def read_marks(path: Path) -> Marks:
    """From the marks of ComfyUI, AUTOMATIC1111, kohya and Stability's model specification."""
    with safe_open(path, "pt") as file:
        names = set(file.keys())
        header = {key: value.lower() for key, value in (file.metadata() or {}).items()}
        schedule = file.get_tensor("alphas_cumprod") if "alphas_cumprod" in names else None
    if any(name.startswith("edm_") for name in names):
        raise IcdError(f"{path} has an EDM noise schedule, which cannot be trained here")

    # Merging tools copy headers, and write "epsilon" unasked; nothing says "v" by accident.
    stated = _stated_beside(path) or header.get("modelspec.prediction_type")
    if "v_pred" in names or header.get("ss_v_parameterization") == "true":
        stated = "v"
    if stated and stated not in STATED:
        raise IcdError(f"{path} says that it predicts {stated!r}, which cannot be trained here")
    marked = "ztsnr" in names or header.get("ss_zero_terminal_snr") == "true"
    ends_in_noise = schedule is not None and schedule[-1].item() < 1e-6
    return Marks(STATED.get(stated or ""), marked or ends_in_noise)


def _stated_beside(path: Path) -> str | None:
    """AUTOMATIC1111 reads a model's original configuration from a file of the same name."""
    beside = path.with_suffix(".yaml")
    if not beside.is_file():
        return None
    match yaml.safe_load(beside.read_bytes()):
        case {"model": {"params": {"parameterization": str(stated)}}}:
            return stated
    return None


def marked_scheduler(scheduler: Any, marks: Marks, path: Path) -> Any:
    """The configuration's scheduler, changed to what the file says."""
    configured = scheduler.config.get("prediction_type")
    if marks.prediction_type == "epsilon" and configured != "epsilon":
        raise IcdError(
            f"{path} says that it predicts noise, and --config says {configured}. Give a --config "
            f"that agrees; or if the file is wrong, write {path.with_suffix('.yaml').name} beside "
            "it, with `model: {params: {parameterization: v}}`"
        )
    prediction_type = marks.prediction_type or configured
    if marks.zero_snr and prediction_type == "epsilon":
        raise IcdError(
            f"{path} has zero terminal SNR, with which a model cannot predict noise; "
            "if it predicts v, give a --config that does"
        )
    kind, changes = type(scheduler), {"prediction_type": prediction_type}
    if marks.zero_snr:
        # Sampling must start from the last timestep, where the image is all noise.
        changes |= {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
        if "rescale_betas_zero_snr" not in inspect.signature(kind).parameters:  # as SD 1.5's PNDM
            kind = EulerDiscreteScheduler
    elif prediction_type == configured:
        return scheduler
    return kind.from_config(scheduler.config, **changes)
