"""Safe Latent Diffusion (Schramowski et al., 2023): a third prediction steers every step away."""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from icd_pipeline.core.settings import Share
from icd_pipeline.erasure.methods.method import Method, Trial
from icd_pipeline.erasure.models.family import Family, Text
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.sampling.sampler import Request, Sampler

PRESETS = {
    name: dict(zip(("warm_up", "scale", "threshold", "momentum", "beta"), values, strict=True))
    for name, values in {
        "weak": (15, 200, 0, 0, 0),  # the paper's scale; diffusers' preset has 20
        "medium": (10, 1000, 0.01, 0.3, 0.4),
        "strong": (7, 2000, 0.025, 0.5, 0.7),
        "max": (0, 5000, 1, 0.5, 0.7),
    }.items()
}
PRESET_STEPS = 50


class SafeLatentDiffusion(Method):
    warm_up: NonNegativeInt = Field(description="of 50 steps; as large a share of any other count")
    scale: float
    threshold: float
    momentum: float
    beta: Share
    concept: str | None = Field(default=None, description="its prompt; else the concepts' names")

    def sampler(self, trial: Trial, family: Family, prompter: Prompter) -> Sampler:
        return SafeSampler(trial, family, prompter, self)


class SafeSampler(Sampler):
    def __init__(
        self, trial: Trial, family: Family, prompter: Prompter, strength: SafeLatentDiffusion
    ) -> None:
        family.require_negative_prompt("Safe Latent Diffusion")
        super().__init__(family, prompter, trial.recipe.generate)
        self.negative_scale = 1  # the third branch is ours
        self._strength, self._concept = strength, strength.concept or trial.names
        self._warm_up = round(strength.warm_up * self.steps / PRESET_STEPS)
        self._velocity = torch.zeros(())
        # SLD's threshold and momentum are in noise, which falls as a predicted image rises.
        scheduler = self.new_scheduler()
        self._to_noise = [1.0] * len(scheduler.timesteps)
        if family.noise_process.prediction_type == "sample":
            signal_scale, noise_scale = family.noise_process.scales(scheduler.timesteps)
            self._to_noise = (-signal_scale / noise_scale).flatten().tolist()

    def branches(self, requests: Sequence[Request], early: bool) -> list[Text]:
        return [*super().branches(requests, early), self.encode([self._concept] * len(requests))]

    def guide(self, predictions: Sequence[Tensor], scales: Tensor, step: int) -> Tensor:
        (empty, wanted, concept), strength = predictions, self._strength
        velocity = self._velocity if step else 0
        to_noise = self._to_noise[step]
        gap = to_noise * (wanted - concept)
        share = (strength.scale * gap.abs()).clamp(max=1) * (gap < strength.threshold)
        away = share * to_noise * (concept - empty) + strength.momentum * velocity
        self._velocity = strength.beta * velocity + (1 - strength.beta) * away
        return empty + scales * (wanted - empty - (away / to_noise if step >= self._warm_up else 0))
