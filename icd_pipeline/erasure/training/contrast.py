"""Model Removal's loss: the tokens learn to be a negative prompt, not to describe an image.

A negative prompt pushes the image away by (guidance - 1) × its difference from the empty prompt.
So in a concept's cells that difference should lead to the image, and elsewhere away from it.
Only 1/gain of it counts, so the tokens learn to make it `gain` times as large, which makes up for
a low guidance. They then need nothing of the sampler, and work in any tool.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.erasure.training.trainee import Inputs, Trainee

USUAL_PUSH = 6.5  # that of Stable Diffusion's guidance, at which the paper's tokens work


def gain_for(family: Family, sampling: GenerateSettings) -> float:
    guidance = family.guidance if sampling.guidance is None else sampling.guidance
    push = (guidance - 1) * sampling.negative_scale
    return max(1, USUAL_PUSH / push) if push > 0 else 1


class ContrastTrainee(Trainee):
    """Its weights are negative outside the concept's cells."""

    empty: Tensor

    def __init__(
        self, family: Family, rows: list[Collection[int]], gain: float, empty: Tensor
    ) -> None:
        """`empty` has the ids of one empty prompt."""
        super().__init__(family, "embeddings", rows, lora_rank=1)
        self._gain = gain
        self.register_buffer("empty", empty, persistent=False)

    def errors(self, noisy: Tensor, target: Tensor, inputs: Inputs) -> Tensor:
        with torch.no_grad():
            usual = self.predict(noisy, inputs._replace(ids=self.empty.expand_as(inputs.ids)))
        push = (self.predict(noisy, inputs) - usual) / self._gain
        return inputs.weights.abs() * (usual + inputs.weights.sign() * push - target).square()
