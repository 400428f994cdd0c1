"""Forget-Me-Not (Zhang et al., 2023): on images of the concept, stop attending to its name."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from icd_pipeline.erasure.methods.attention import cross_attention, mention
from icd_pipeline.erasure.methods.method import Method, Trial
from icd_pipeline.erasure.methods.objective import OWN_LOSS, ObjectiveJob
from icd_pipeline.erasure.training.job import Job
from icd_pipeline.erasure.training.run import run
from icd_pipeline.erasure.training.trainee import Inputs, Trainee
from icd_pipeline.recipe import Recipe


class ForgetMeNot(Method):
    concept: str | None = None  # its words; else the concepts' names

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        return OWN_LOSS | {
            "train.steps": 35,
            "train.learning_rate": 2e-6,
            "train.marked_share": 1,
            "train.gradient_checkpointing": False,  # it would run the layers again, unobserved
        }

    def train(self, trial: Trial, out: Path) -> None:
        run(ObjectiveJob(trial, out, lambda job: FmnTrainee(job, self.concept or trial.names)))


class FmnTrainee(Trainee):
    def __init__(self, job: Job, concept: str) -> None:
        super().__init__(job.family, "unet", [()] * len(job.family.encoders), 1)
        for name, weights in self.unet.named_parameters():
            weights.requires_grad_(".attn2." in name)
        self._sampler = job.sampler
        self._mention = mention(job.prompter, "a photo of", concept, joint=" ")

    def forward(self, inputs: Inputs) -> Tensor:
        signal, spread = self.mixture(inputs.timesteps)
        noisy = signal * inputs.latents + spread * inputs.noise
        with self.autocast(), cross_attention(self.unet) as maps:
            text = self._sampler.encode([self._mention.prompt] * len(noisy))
            self.family.predict(noisy, inputs.timesteps, text, inputs.framing)
        return torch.cat([one[..., self._mention.tokens].flatten() for one in maps]).norm()
