"""Data Removal's objective, and plain fine-tuning's: the diffusion loss, weighted by cell."""

from torch import Tensor

from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective


class DiffusionObjective(Objective):
    def loss(self, model: TrainableModel, inputs: StepInputs) -> Tensor:
        errors = inputs.loss_weights * (model.predict(inputs) - inputs.target).square()
        return (errors * self.family.timestep_weights(inputs.timesteps)).mean()
