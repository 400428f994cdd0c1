"""What the flow-matching transformers have in common. Each is a subclass, in `families/`."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from diffusers.pipelines.flux.pipeline_flux import calculate_shift
from torch import Tensor, nn

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.noise import FlowMatching, NoiseProcess
from icd_pipeline.errors import IcdError
from icd_pipeline.system.devices import Precision, choose_dtype

PATCH = 2  # latents along one side of the transformer's token


class FlowTransformer(Family):
    denoiser_name = "transformer"
    large = True
    has_cross_attention = False
    # The image's projections in each attention, and then the prompt's.
    lora_targets = (
        *("to_q", "to_k", "to_v", "to_out.0"),
        *("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
    )
    learning_rates: ClassVar = {"unet": 1e-5, "lora": 1e-4}
    packs_patches: ClassVar[bool] = True  # the denoiser takes `pack`ed latents

    @classmethod
    def compute_dtype(cls, precision: Precision, device: torch.device) -> torch.dtype:
        """Even where bfloat16 is slow: these models overflow in float16."""
        if precision == "auto" and device.type == "cuda":
            return torch.bfloat16
        return choose_dtype(precision, device)

    def check(self, name: str) -> None:
        config = self.denoiser.config
        patch_values = PATCH**2 if self.packs_patches else 1
        if config.in_channels != self.latent_channels * patch_values:
            raise IcdError(f"{name} is not a text-to-image model: it takes other inputs")
        scheduler = self.pipeline.scheduler
        if type(scheduler) is not FlowMatchEulerDiscreteScheduler:
            raise IcdError(f"{name} has a {type(scheduler).__name__}, which is not supported")

    @property
    def side_multiple(self) -> int:
        return self.scale * PATCH

    @property
    def size_multiple(self) -> int:
        return 4 * self.side_multiple

    @property
    def native_size(self) -> Size:
        side = self.pipeline.default_sample_size * self.scale
        return side, side

    @cached_property
    def noise_process(self) -> NoiseProcess:
        return FlowMatching(self.pipeline.scheduler)

    def schedule_options(self, steps: int, size: Size) -> dict[str, Any]:
        """Even steps, which the scheduler moves towards high noise, and more for large images."""
        config = self.pipeline.scheduler.config
        patches = (size[0] // self.side_multiple) * (size[1] // self.side_multiple)
        lengths = config.base_image_seq_len, config.max_image_seq_len
        mu = calculate_shift(patches, *lengths, config.base_shift, config.max_shift)
        return {"sigmas": np.linspace(1, 1 / steps, steps), "mu": mu}

    def default_steps_and_batch(self, trainable: str, device: torch.device) -> tuple[int, int]:
        return (100, 1) if device.type == "cpu" else (1000, 4)

    def normalise(self, latents: Tensor) -> Tensor:
        return super().normalise(latents - self.vae.config.shift_factor)

    def denormalise(self, latents: Tensor) -> Tensor:
        return super().denormalise(latents) + self.vae.config.shift_factor

    def vae_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if dtype == torch.float16 else dtype


def pack(latents: Tensor) -> Tensor:
    """From batch × channels × height × width to batch × patches × a patch's values."""
    return nn.functional.pixel_unshuffle(latents, PATCH).flatten(2).transpose(1, 2)


def unpack(patches: Tensor, like: Tensor) -> Tensor:
    """`pack` undone, to the shape of `like`."""
    rows = like.shape[2] // PATCH
    return nn.functional.pixel_shuffle(patches.transpose(1, 2).unflatten(2, (rows, -1)), PATCH)
