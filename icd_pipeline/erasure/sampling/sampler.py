"""The denoising loop. It matches a stock pipeline, and can change its negative prompt."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family, Text
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Pixels


class Request(NamedTuple):
    """One image to generate. An OUT stores a hash of its repr, so its names must stay."""

    prompt: str
    seed: int
    guidance: float
    negative: str = ""
    early_negative: str = ""  # stands in for `negative` in the early window


def settings_for(family: Family, settings: GenerateSettings) -> GenerateSettings:
    """With the negative window that the family's stock pipeline can follow, unless one is set."""
    if family.has_negative_prompt:
        can_end = family.snippets.after_window
        return settings if can_end else settings.with_defaults({"negative_window": 1})
    settings = settings.with_defaults({"negative_window": 0})
    if settings.negative_window or settings.negative_prompt:
        field = "negative_window" if settings.negative_window else "negative_prompt"
        family.require_negative_prompt(f"generate.{field}")
    return settings


class Sampler:
    """Another kind of guidance is a subclass with its own `branches` and `guide`."""

    def __init__(self, family: Family, prompter: Prompter, settings: GenerateSettings) -> None:
        self.family, self.prompter = family, prompter
        self.steps = settings.steps or family.sampling_steps
        self.window, self.negative_scale = settings.negative_window, settings.negative_scale
        self.guidance = family.guidance if settings.guidance is None else settings.guidance
        width, height = family.native_size
        self.size: Size = settings.width or width, settings.height or height
        if any(side % family.side_multiple for side in self.size):
            raise IcdError(f"generate.width and height must be multiples of {family.side_multiple}")
        if self.steps > (limit := family.pipeline.scheduler.config.num_train_timesteps):
            raise IcdError(f"generate.steps can be at most {limit} for this model")

    @torch.no_grad()
    def generate(self, requests: Sequence[Request]) -> list[Pixels]:
        """Generate one image for each request, in a single batch."""
        latents, _ = self.denoise(requests)
        with torch.autocast(latents.device.type, enabled=False):
            return _to_pixels(self.family.decode(latents))

    @torch.no_grad()
    def denoise(
        self, requests: Sequence[Request], stop: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The finished latents; or with `stop`, the model's input and timestep at that step."""
        family, device = self.family, self.family.denoiser.device
        scheduler, noise_process = self.new_scheduler(), family.noise_process
        # On the CPU and one for each image, so that neither device nor batch changes its noise.
        generators = [torch.Generator().manual_seed(request.seed) for request in requests]
        shape = family.latent_shape(self.size)
        latents = torch.stack([torch.randn(shape, generator=rng) for rng in generators])
        latents = noise_process.first_latents(scheduler, latents.to(device))
        takes_noise = "generator" in inspect.signature(scheduler.step).parameters
        options = {"generator": generators} if takes_noise else {}
        # As in diffusers, a scale of 1 or less means no guidance.
        scales = latents.new_tensor([max(request.guidance, 1) for request in requests])
        told = [family.sampling_time_ids(self.size, request.guidance) for request in requests]
        time_ids = latents.new_tensor(told)

        early_steps = max(1, round(self.window * len(scheduler.timesteps))) if self.window else 0
        for step, timestep in enumerate(scheduler.timesteps):
            if step in (0, early_steps):
                branches = self.branches(requests, early=step < early_steps)
                text = {key: torch.cat([part[key] for part in branches]) for key in branches[0]}
            noisy = noise_process.denoiser_input(scheduler, latents, timestep)
            if step == stop:
                return noisy, timestep
            noisy = noisy.repeat(len(branches), 1, 1, 1).to(family.denoiser.dtype)
            predicted = family.predict(noisy, timestep, text, time_ids.repeat(len(branches), 1))
            predictions = predicted.float().chunk(len(branches))
            guided = self.guide(predictions, scales.view(-1, 1, 1, 1), step)
            latents = scheduler.step(guided, timestep, latents, **options).prev_sample
        return latents, timestep

    def new_scheduler(self) -> Any:
        """Each batch needs its own, as some remember their earlier steps."""
        model_scheduler = self.family.pipeline.scheduler
        scheduler = type(model_scheduler).from_config(model_scheduler.config)
        options = self.family.schedule_options(self.steps, self.size)
        scheduler.set_timesteps(self.steps, device=self.family.denoiser.device, **options)
        return scheduler

    def branches(self, requests: Sequence[Request], early: bool) -> list[Text]:
        """The encoded negative prompts and prompts, which every step predicts for."""
        prompts = [request.prompt for request in requests]
        if not self.family.has_negative_prompt:
            return [self.encode(prompts)]
        usual = [request.negative for request in requests]
        negatives = [request.early_negative for request in requests] if early else usual
        branches = [self.encode(negatives, unconditional=True), self.encode(prompts)]
        if self.negative_scale != 1 and negatives != usual:
            branches.append(self.encode(usual, unconditional=True))
        return branches

    def guide(self, predictions: Sequence[Tensor], scales: Tensor, step: int) -> Tensor:
        """Classifier-free guidance, from one prediction for each of the `branches`."""
        if not self.family.has_negative_prompt:
            return predictions[0]
        avoided, wanted, *without_concepts = predictions
        if without_concepts:
            avoided = without_concepts[0].lerp(avoided, self.negative_scale)
        return self.family.guide(avoided, wanted, scales)

    def encode(self, texts: Sequence[str], unconditional: bool = False) -> Text:
        ids = torch.from_numpy(self.prompter.ids(texts)).to(self.family.denoiser.device)
        return self.family.encode_ids(ids, unconditional)


def _to_pixels(images: Tensor) -> list[Pixels]:
    if not images.isfinite().all():
        raise IcdError("the model's output is not finite; try --set generate.precision=fp32")
    levels = ((images.float() / 2 + 0.5).clamp(0, 1) * 255).round().byte()
    return list(levels.permute(0, 2, 3, 1).contiguous().cpu().numpy())
