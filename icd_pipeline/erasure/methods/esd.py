"""Erased Stable Diffusion (Gandikota et al., 2023): learn the frozen model's negative guidance."""

from copy import copy, deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from icd_pipeline.erasure.methods.method import Method, Trial
from icd_pipeline.erasure.methods.objective import OWN_LOSS, ObjectiveJob
from icd_pipeline.erasure.sampling.sampler import Request, Sampler
from icd_pipeline.erasure.training.job import Job
from icd_pipeline.erasure.training.run import run
from icd_pipeline.erasure.training.trainee import Inputs, Trainee
from icd_pipeline.recipe import Recipe

START_GUIDANCE = 3.0
LEFT_BY_U = (".attn2.", "time_embedding.", "conv_norm_out.", "conv_out.")


class Esd(Method):
    layers: Literal["x", "u"]  # cross-attention, or the rest
    eta: float = 1.0
    concept: str | None = None  # its prompt; else the concepts' names

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        return OWN_LOSS | {"train.steps": 1000, "train.learning_rate": 1e-5, "train.cache": False}

    def train(self, trial: Trial, out: Path) -> None:
        concept = self.concept or trial.names
        run(ObjectiveJob(trial, out, lambda job: EsdTrainee(job, self, concept)))

    def changes(self, weights: str) -> bool:
        if self.layers == "x":
            return ".attn2." in weights
        return not any(part in weights for part in LEFT_BY_U)


class EsdTrainee(Trainee):
    """Of a batch it uses only the random numbers: the model draws its own training images."""

    def __init__(self, job: Job, method: Esd, concept: str) -> None:
        super().__init__(job.family, "unet", [()] * len(job.family.encoders), 1)
        self.frozen = deepcopy(self.unet).requires_grad_(False)
        self._teacher = copy(job.family)
        self._teacher.unet = self.frozen
        for name, weights in self.unet.named_parameters():
            weights.requires_grad_(method.changes(name))
        width, height = job.choices.size
        settings = job.recipe.generate.model_copy(update={"width": width, "height": height})
        self._sampler = Sampler(job.family, job.prompter, settings)
        self._concept, self._eta = concept, method.eta

    def forward(self, inputs: Inputs) -> Tensor:
        sampler, count = self._sampler, len(inputs.ids)
        seeds = inputs.noise.flatten(1)[:, 0].contiguous().view(torch.int32).abs().tolist()
        stop = int(inputs.timesteps[0]) * sampler.steps // len(self.kept_signal)
        with self.autocast():
            with torch.no_grad():
                requests = [Request(self._concept, seed, START_GUIDANCE) for seed in seeds]
                noisy, timestep = sampler.denoise(requests, stop)
                named = sampler.encode([self._concept] * count)
                empty, concept = (
                    self._teacher.predict(noisy, timestep, text, inputs.framing).float()
                    for text in (sampler.encode([""] * count, unconditional=True), named)
                )
            # Autocast has cached the weights' casts above, where they carry no gradient.
            torch.clear_autocast_cache()
            predicted = self.family.predict(noisy, timestep, named, inputs.framing)
        return (predicted.float() - (empty - self._eta * (concept - empty))).square().mean()
