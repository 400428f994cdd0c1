"""Forget-Me-Not (Zhang et al., 2023): on images of the concept, stop attending to its name."""

import torch
from torch import Tensor

from icd_pipeline.erasure.models.attention import cross_attention, mention
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective


class ForgetMeNotObjective(Objective):
    def __init__(self, job: TrainingJob, concept: str = "") -> None:
        super().__init__(job)
        self.family.require_cross_attention("Forget-Me-Not")
        self.mention = mention(job.prompter, "a photo of", concept or job.concept_prompt, joint=" ")

    def unfreeze(self, model: TrainableModel, job: TrainingJob) -> None:
        for name, weights in model.denoiser.named_parameters():
            weights.requires_grad_(".attn2." in name)

    def loss(self, model: TrainableModel, inputs: StepInputs) -> Tensor:
        ids = self.prompter.ids([self.mention.prompt] * len(inputs.noise))
        with cross_attention(model.denoiser) as maps:
            model.predict(inputs._replace(input_ids=inputs.input_ids.new_tensor(ids)))
        return torch.cat([layer[..., self.mention.tokens].flatten() for layer in maps]).norm()
