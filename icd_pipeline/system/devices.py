"""The device that networks run on, and the number format that suits it.

Nothing here imports torch until it is called, since that takes seconds.
"""

import logging
import os
import re
import shutil
import subprocess
import textwrap
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Literal

from icd_pipeline.errors import IcdError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

Precision = Literal["auto", "bf16", "fp16", "fp32"]
DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
PROCESSES_A_GPU = 16  # by default; each holds its own CUDA context and copy of the models
_GPU_NAME = re.compile(r"\d+|(GPU|MIG)-.+")


def visible_gpus() -> list[str]:
    """The NVIDIA GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that names no card, so "-1" hides them all.
        return list(takewhile(_GPU_NAME.fullmatch, map(str.strip, chosen.split(","))))
    return _installed_gpus()


def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


@cache
def best_device() -> "torch.device":
    """The accelerator if there is one, or else the CPU. A GPU that cannot be used is an error."""
    import torch

    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type == "cpu" and (reason := _why_gpu_is_idle()):
        log.warning("Running on the CPU: %s.", reason)
    # Under a launcher, probing would open a context on the first GPU in every process.
    if device.type == "cuda" and "LOCAL_RANK" not in os.environ:
        try:  # a card is "available" even if it is full, or older than this build of torch
            torch.ones(1, device=device).item()
        except RuntimeError as error:
            raise IcdError(
                f"the GPU cannot be used ({textwrap.shorten(str(error), 120)}); if it is full, "
                "lower --workers. With an empty CUDA_VISIBLE_DEVICES, the run stays on the CPU"
            ) from error
    return device


def refuse_idle_gpu() -> None:
    """For work that a CPU can only rehearse: it must not take a GPU's place unasked."""
    if best_device().type == "cpu" and (reason := _why_gpu_is_idle()):
        raise IcdError(
            f"{reason}. Update the driver, or install a build of torch that suits it. "
            "With an empty CUDA_VISIBLE_DEVICES, the run is a short rehearsal on the CPU"
        )


def _why_gpu_is_idle() -> str | None:
    """None if the machine has no NVIDIA GPU, or the user has hidden it."""
    import torch

    if not visible_gpus() or not _installed_gpus():
        return None
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # an old driver; a build without CUDA
        cause = textwrap.shorten(str(error), 120).rstrip(".")
        return f"torch {torch.__version__} cannot use this machine's GPU ({cause})"
    return None


def has_fast_bf16(device: "torch.device") -> bool:
    """Whether the device computes in bfloat16 itself; emulated, it is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(precision: Precision, device: "torch.device") -> "torch.dtype":
    """The precision's torch type; for "auto", half precision on a GPU and float32 elsewhere."""
    import torch

    if precision != "auto":
        return getattr(torch, DTYPE_NAMES[precision])
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_fast_bf16(device) else torch.float16
