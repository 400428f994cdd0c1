"""The denoising loop. It matches a stock pipeline, and can change its negative prompt."""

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
    """One image to generate. An OUT stores a hash of its repr, so its names must stay."""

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
        family, device = self.family, self.family.unet.device
        scheduler = self.new_scheduler()
        # On the CPU and one for each image, so that neither device nor batch changes its noise.
        generators = [torch.Generator().manual_seed(request.seed) for request in requests]
        shape = family.latent_shape(self.size)
        latents = torch.stack([torch.randn(shape, generator=rng) for rng in generators])
        latents = latents.to(device) * scheduler.init_noise_sigma
        takes_noise = "generator" in inspect.signature(scheduler.step).parameters
        options = {"generator": generators} if takes_noise else {}
        # As in diffusers, a scale of 1 or less means no guidance.
        scales = latents.new_tensor([max(request.guidance, 1) for request in requests])
        time_ids = latents.new_tensor(family.time_ids(self.size, crop_view(self.size, self.size)))

        early_steps = max(1, round(self.window * len(scheduler.timesteps))) if self.window else 0
        for step, timestep in enumerate(scheduler.timesteps):
            if step in (0, early_steps):
                branches = self.branches(requests, early=step < early_steps)
                text = {key: torch.cat([part[key] for part in branches]) for key in branches[0]}
            noisy = scheduler.scale_model_input(latents, timestep)
            if step == stop:
                return noisy, timestep
            noisy = noisy.repeat(len(branches), 1, 1, 1).to(family.unet.dtype)
            predicted = family.predict(noisy, timestep, text, time_ids.expand(len(noisy), -1))
            predictions = predicted.float().chunk(len(branches))
            guided = self.guide(predictions, scales.view(-1, 1, 1, 1), step)
            latents = scheduler.step(guided, timestep, latents, **options).prev_sample
        return latents, timestep

    def new_scheduler(self) -> Any:
        """Each batch needs its own, as some remember their earlier steps."""
        model_scheduler = self.family.pipeline.scheduler
        scheduler = type(model_scheduler).from_config(model_scheduler.config)
        scheduler.set_timesteps(self.steps, device=self.family.unet.device)
        return scheduler

    def branches(self, requests: Sequence[Request], early: bool) -> list[Text]:
        """The encoded negative prompts and prompts, which every step predicts for."""
        usual = [request.negative for request in requests]
        negatives = [request.early_negative for request in requests] if early else usual
        prompts = [request.prompt for request in requests]
        branches = [self.encode(negatives, unconditional=True), self.encode(prompts)]
        if self.negative_scale != 1 and negatives != usual:
            branches.append(self.encode(usual, unconditional=True))
        return branches

    def guide(self, predictions: Sequence[Tensor], scales: Tensor, step: int) -> Tensor:
        """Classifier-free guidance, from one prediction for each of the `branches`."""
        avoided, wanted, *without_concepts = predictions
        if without_concepts:
            avoided = without_concepts[0].lerp(avoided, self.negative_scale)
        return avoided + scales * (wanted - avoided)

    def encode(self, texts: Sequence[str], unconditional: bool = False) -> Text:
        ids = torch.from_numpy(self.prompter.ids(texts)).to(self.family.unet.device)
        return self.family.encode_text(ids.transpose(0, 1).contiguous().unbind(), unconditional)


def _to_pixels(images: Tensor) -> list[Pixels]:
    if not images.isfinite().all():
        raise IcdError("the model's output is not finite; try --set generate.precision=fp32")
    levels = ((images.float() / 2 + 0.5).clamp(0, 1) * 255).round().byte()
    return list(levels.permute(0, 2, 3, 1).contiguous().cpu().numpy())
