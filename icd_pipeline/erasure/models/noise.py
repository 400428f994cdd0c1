"""The forward process: how latents are noised, and what the denoiser should then predict."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from icd_pipeline.errors import IcdError


class NoiseProcess(ABC):
    """Timesteps are those that the denoiser is told: from 0, clean, to `num_timesteps`."""

    num_timesteps: int
    prediction_type: str  # as diffusers names it; "sample" is the clean latents

    @abstractmethod
    def sample_timesteps(self, count: int, generator: torch.Generator, shift: float) -> Tensor:
        """Random timesteps to train at; a `shift` above 1 moves them towards high noise."""

    @abstractmethod
    def scales(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """The factors on the latents and on the noise, each batch × 1 × 1 × 1."""

    @abstractmethod
    def target(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """What the denoiser should predict from the noisy latents."""

    def add_noise(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        signal_scale, noise_scale = self.scales(timesteps)
        return signal_scale * latents + noise_scale * noise

    def first_latents(self, scheduler: Any, noise: Tensor) -> Tensor:
        """What sampling with `scheduler` starts from."""
        return noise

    def denoiser_input(self, scheduler: Any, latents: Tensor, timestep: Tensor) -> Tensor:
        """`scheduler`'s latents, at the scale that the denoiser was trained on."""
        return latents


class Diffusion(NoiseProcess):
    """DDPM, on the schedule of a pipeline's scheduler."""

    def __init__(self, scheduler: Any) -> None:
        # DDPMScheduler would make a schedule up.
        if "beta_schedule" not in scheduler.config or scheduler.config.get("use_flow_sigmas"):
            kind = type(scheduler).__name__
            raise IcdError(f"the model's noise schedule ({kind}) cannot be trained here")
        self.scheduler = DDPMScheduler.from_config(scheduler.config)
        self.num_timesteps = len(self.scheduler)
        self.prediction_type = self.scheduler.config.prediction_type
        if self.prediction_type not in ("epsilon", "v_prediction", "sample"):
            raise IcdError(f"a model that predicts {self.prediction_type!r} cannot be trained here")

    def sample_timesteps(self, count: int, generator: torch.Generator, shift: float) -> Tensor:
        total = self.num_timesteps
        timesteps = torch.randint(total, (count,), generator=generator, device=generator.device)
        if shift == 1:
            return timesteps
        share = (timesteps + 0.5) / total
        return (total * shift * share / (1 + (shift - 1) * share)).long()

    def scales(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        # Kept on the device, so that no later step waits for the copy.
        self.scheduler.alphas_cumprod = self.scheduler.alphas_cumprod.to(timesteps.device)
        alphas_cumprod = self.scheduler.alphas_cumprod[timesteps.long()].view(-1, 1, 1, 1)
        return alphas_cumprod.sqrt(), (1 - alphas_cumprod).sqrt()

    def target(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        if self.prediction_type == "v_prediction":
            return self.scheduler.get_velocity(latents, noise, timesteps)
        return noise if self.prediction_type == "epsilon" else latents

    def first_latents(self, scheduler: Any, noise: Tensor) -> Tensor:
        return noise * scheduler.init_noise_sigma

    def denoiser_input(self, scheduler: Any, latents: Tensor, timestep: Tensor) -> Tensor:
        return scheduler.scale_model_input(latents, timestep)


class FlowMatching(NoiseProcess):
    """A straight line from the latents to the noise; the denoiser predicts its direction."""

    def __init__(self, scheduler: Any, logit_normal: bool = False) -> None:
        """`logit_normal` trains mostly at middling noise, where the default is uniform."""
        config, self._logit_normal = scheduler.config, logit_normal
        self.num_timesteps = config.num_train_timesteps
        self.prediction_type = config.get("prediction_type", "flow_prediction")
        # As in diffusers' scripts, a shift that follows the image's size is for sampling alone.
        self._shift = 1 if config.get("use_dynamic_shifting") else config.get("shift", 1)

    def sample_timesteps(self, count: int, generator: torch.Generator, shift: float) -> Tensor:
        if self._logit_normal:
            shares = torch.randn(count, generator=generator, device=generator.device).sigmoid()
        else:
            shares = torch.rand(count, generator=generator, device=generator.device)
        total, shift = self.num_timesteps, shift * self._shift
        sigmas = (shares * total).ceil().clamp(min=1) / total
        return total * shift * sigmas / (1 + (shift - 1) * sigmas)

    def scales(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        sigmas = timesteps.view(-1, 1, 1, 1) / self.num_timesteps
        return 1 - sigmas, sigmas

    def target(self, latents: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        return latents if self.prediction_type == "sample" else noise - latents
