"""The forward process: how latents are noised, and what the denoiser should then predict."""

from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from icd_pipeline.errors import IcdError


class NoiseProcess:
    """DDPM, on the schedule of a pipeline's scheduler."""

    def __init__(self, scheduler: Any) -> None:
        if "beta_schedule" not in scheduler.config:  # DDPMScheduler would make one up
            kind = type(scheduler).__name__
            raise IcdError(f"the model's noise schedule ({kind}) cannot be trained here")
        self.scheduler = DDPMScheduler.from_config(scheduler.config)
        self.num_timesteps = len(self.scheduler)
        self.prediction_type = self.scheduler.config.prediction_type
        if self.prediction_type not in ("epsilon", "v_prediction", "sample"):
            raise IcdError(f"a model that predicts {self.prediction_type!r} cannot be trained here")

    def sample_timesteps(self, count: int, generator: torch.Generator, shift: float) -> Tensor:
        """Uniform timesteps; a `shift` above 1 moves them towards high noise."""
        total = self.num_timesteps
        timesteps = torch.randint(total, (count,), generator=generator, device=generator.device)
        if shift == 1:
            return timesteps
        share = (timesteps + 0.5) / total
        return (total * shift * share / (1 + (shift - 1) * share)).long()

    def add_noise(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        return self.scheduler.add_noise(latents, noise, timesteps)

    def target(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """What the denoiser should predict from the noisy latents."""
        if self.prediction_type == "v_prediction":
            return self.scheduler.get_velocity(latents, noise, timesteps)
        return noise if self.prediction_type == "epsilon" else latents
