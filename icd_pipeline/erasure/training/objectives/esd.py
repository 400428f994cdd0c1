"""Erased Stable Diffusion (Gandikota et al., 2023): learn the frozen model's negative guidance."""

from copy import copy, deepcopy

import torch
from torch import Tensor

from icd_pipeline.erasure.sampling.sampler import Request
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective

START_GUIDANCE = 3.0
FROZEN_IN_ESD_U = (".attn2.", "time_embedding.", "conv_norm_out.", "conv_out.")


class EsdObjective(Objective):
    """Of a batch it uses only the random numbers: the model draws its own training images."""

    def __init__(
        self, job: TrainingJob, concept: str = "", layers: str = "x", eta: float = 1
    ) -> None:
        super().__init__(job)
        self.family.require_cross_attention("ESD")
        self.concept, self.layers, self.eta = concept or job.concept_prompt, layers, eta
        self.sampler = job.sampler_at_training_size()

    def unfreeze(self, model: TrainableModel, job: TrainingJob) -> None:
        self.teacher = copy(self.family)
        self.teacher.denoiser = self.frozen_denoiser = deepcopy(model.denoiser)
        for name, weights in model.denoiser.named_parameters():
            in_esd_u = not any(part in name for part in FROZEN_IN_ESD_U)
            weights.requires_grad_(".attn2." in name if self.layers == "x" else in_esd_u)

    def loss(self, model: TrainableModel, inputs: StepInputs) -> Tensor:
        sampler, count = self.sampler, len(inputs.noise)
        seeds = inputs.noise.flatten(1)[:, 0].contiguous().view(torch.int32).abs().tolist()
        stop = int(inputs.timesteps[0]) * sampler.steps // self.family.noise_process.num_timesteps
        stop = min(stop, sampler.steps - 1)  # flow matching's timesteps include the last
        with model.autocast():
            with torch.no_grad():
                requests = [Request(self.concept, seed, START_GUIDANCE) for seed in seeds]
                noisy_latents, timestep = sampler.denoise(requests, stop)
                named = sampler.encode([self.concept] * count)
                empty, concept = (
                    self.teacher.predict(noisy_latents, timestep, text, inputs.time_ids).float()
                    for text in (sampler.encode([""] * count, unconditional=True), named)
                )
            # Autocast has cached the weights' casts above, where they carry no gradient.
            torch.clear_autocast_cache()
            predicted = self.family.predict(noisy_latents, timestep, named, inputs.time_ids)
        target = empty - self.eta * (concept - empty)
        return (predicted.float() - target).square().mean()
