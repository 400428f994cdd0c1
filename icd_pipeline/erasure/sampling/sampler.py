"""The denoising loop. It draws what a stock pipeline draws, and can change its negative prompt."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from icd_pipeline.core.geometry import Size, crop_view
from icd_pipeline.erasure.models.family import Family, Text
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Pixels


class Request(NamedTuple):
    """One image to draw."""

    prompt: str
    seed: int
    guidance: float
    negative: str = ""
    early_negative: str = ""  # stands in for `negative` in the early window


class Sampler:
    """Another kind of guidance is a subclass with its own `branches` and `guide`."""

    def __init__(self, family: Family, prompter: Prompter, settings: GenerateSettings) -> None:
        self.family, self.prompter = family, prompter
        self.steps = settings.steps or family.sampling_steps
        self.window, self.negative_scale = settings.negative_window, settings.negative_scale
        self.guidance = family.guidance if settings.guidance is None else settings.guidance
        width, height = family.native_size
        self.size: Size = settings.width or width, settings.height or height
        if any(side % family.scale for side in self.size):
            raise IcdError(f"generate.width and height must be multiples of {family.scale}")
        if self.steps > (limit := family.pipeline.scheduler.config.num_train_timesteps):
            raise IcdError(f"generate.steps can be at most {limit} for this model")

    @torch.no_grad()
    def draw(self, requests: Sequence[Request]) -> list[Pixels]:
        latents, _ = self.denoise(requests)
        with torch.autocast(latents.device.type, enabled=False):
            return _to_pixels(self.family.decode(latents))

    @torch.no_grad()
    def denoise(
        self, requests: Sequence[Request], stop: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The finished latents; or with `stop`, the model's input and timestep at that step."""
        family, device = self.family, self.family.unet.device
        scheduler = self.new_scheduler()
        # On the CPU and one for each image, so that neither device nor batch changes its noise.
        generators = [torch.Generator().manual_seed(one.seed) for one in requests]
        shape = family.latent_shape(self.size)
        latents = torch.stack([torch.randn(shape, generator=own) for own in generators])
        latents = latents.to(device) * scheduler.init_noise_sigma
        takes_noise = "generator" in inspect.signature(scheduler.step).parameters
        options = {"generator": generators} if takes_noise else {}
        # As in diffusers, a scale of 1 or less means no guidance.
        scales = latents.new_tensor([max(one.guidance, 1) for one in requests]).view(-1, 1, 1, 1)
        framing = latents.new_tensor(family.framing(self.size, crop_view(self.size, self.size)))

        early_steps = max(1, round(self.window * len(scheduler.timesteps))) if self.window else 0
        for step, timestep in enumerate(scheduler.timesteps):
            if step in (0, early_steps):
                branches = self.branches(requests, early=step < early_steps)
                text = {key: torch.cat([one[key] for one in branches]) for key in branches[0]}
            noisy = scheduler.scale_model_input(latents, timestep)
            if step == stop:
                return noisy, timestep
            noisy = noisy.repeat(len(branches), 1, 1, 1).to(family.unet.dtype)
            predicted = family.predict(noisy, timestep, text, framing.expand(len(noisy), -1))
            guided = self.guide(predicted.float().chunk(len(branches)), scales, step)
            latents = scheduler.step(guided, timestep, latents, **options).prev_sample
        return latents, timestep

    def new_scheduler(self) -> Any:
        """Each batch needs its own, as some remember their earlier steps."""
        model_scheduler = self.family.pipeline.scheduler
        scheduler = type(model_scheduler).from_config(model_scheduler.config)
        scheduler.set_timesteps(self.steps, device=self.family.unet.device)
        return scheduler

    def branches(self, requests: Sequence[Request], early: bool) -> list[Text]:
        """The prompts that every step predicts for."""
        negatives = [one.early_negative if early else one.negative for one in requests]
        prompts = [one.prompt for one in requests]
        branches = [self.encode(negatives, unconditional=True), self.encode(prompts)]
        if early and self.negative_scale != 1 and negatives != [one.negative for one in requests]:
            branches.append(self.encode([one.negative for one in requests], unconditional=True))
        return branches

    def guide(self, predictions: Sequence[Tensor], scales: Tensor, step: int) -> Tensor:
        avoided, wanted, *without_concepts = predictions
        if without_concepts:
            avoided = without_concepts[0].lerp(avoided, self.negative_scale)
        return avoided + scales * (wanted - avoided)

    def encode(self, texts: Sequence[str], unconditional: bool = False) -> Text:
        ids = torch.from_numpy(self.prompter.ids(texts)).to(self.family.unet.device)
        return self.family.encode_text(ids.transpose(0, 1).contiguous().unbind(), unconditional)


def _to_pixels(images: Tensor) -> list[Pixels]:
    if not images.isfinite().all():
        raise IcdError(
            "the model drew values that are not finite; try --set generate.precision=fp32"
        )
    levels = ((images.float() / 2 + 0.5).clamp(0, 1) * 255).round().byte()
    return list(levels.permute(0, 2, 3, 1).contiguous().cpu().numpy())
