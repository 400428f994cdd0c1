"""torch.compile, for runs that are long enough to earn back its warm-up."""

import logging
from typing import Any

import torch
from diffusers import UNet2DConditionModel

log = logging.getLogger(__name__)

# In a prototype on an H100, compiling SD 1.5's whole UNet took 145 s and saved 29% of every step.
WARM_UP_SECONDS = 145
SAVED_SHARE = 0.29
UNET_BLOCKS = ("ResnetBlock2D", "Transformer2DModel")


def worthwhile(remaining_seconds: float, shapes: int) -> str:
    """What to compile. Every shape of batch is compiled anew.

    Blocks of one shape share their code, so they warm up sooner than the whole UNet does; that
    also fuses across blocks, and is chosen once the warm-up hardly counts.
    """
    repaid = remaining_seconds * SAVED_SHARE / (WARM_UP_SECONDS * shapes)
    return "whole" if repaid > 4 else "blocks" if repaid > 1 else "never"


def compile_denoiser(denoiser: Any, how: str) -> None:
    """In place, so that weights keep their names and a checkpoint fits either way."""
    if how == "never":
        return
    log.info("Compiling the denoiser (train.compile=%s); the next steps take minutes.", how)
    config = torch._dynamo.config
    # All blocks of a class count as one function, which would be given up after 8 shapes.
    config.recompile_limit = config.accumulated_recompile_limit = 4096
    config.suppress_errors = True  # with no C compiler for Triton, it warns and trains uncompiled
    # A transformer names the classes of its blocks; a UNet's are larger than those that it names.
    is_unet = isinstance(denoiser, UNet2DConditionModel)
    kinds = UNET_BLOCKS if is_unet else denoiser._no_split_modules
    blocks = [layer for layer in denoiser.modules() if type(layer).__name__ in kinds]
    for part in blocks if how == "blocks" else [denoiser]:
        part.compile(dynamic=False)
