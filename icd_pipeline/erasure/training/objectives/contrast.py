"""Model Removal's loss: the tokens learn to be a negative prompt, not to describe an image.

A negative prompt pushes the image away by (guidance - 1) × its difference from the empty prompt.
So in a concept's cells that difference should lead to the image, and elsewhere away from it.
Only 1/gain of it counts, so the tokens learn to make it `gain` times as large, which makes up for
a low guidance. They then need nothing of the sampler, and work in any tool.
"""

from itertools import cycle
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from icd_pipeline.core.geometry import Size, cell_weights, weight_map
from icd_pipeline.erasure.training.data.plan import Example
from icd_pipeline.erasure.training.geom_erasing import training_prompt
from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective, PromptsAndWeights
from icd_pipeline.records import Cells

if TYPE_CHECKING:
    from icd_pipeline.erasure.training.job import TrainingJob

USUAL_PUSH = 6.5  # that of Stable Diffusion's guidance, at which the paper's tokens work


class ContrastObjective(Objective):
    needs_captions = False
    empty_ids: Tensor

    def __init__(self, job: "TrainingJob") -> None:
        super().__init__(job)
        push = (job.sampler.guidance - 1) * job.sampler.negative_scale
        self.gain = job.settings.gain or (max(1, USUAL_PUSH / push) if push > 0 else 1)
        self.chosen_settings = {"gain": self.gain}
        self.register_buffer("empty_ids", torch.tensor(job.prompter.ids([""])), persistent=False)

    def prompts_and_weights(
        self, step: int, examples: list[Example], latent_size: Size
    ) -> PromptsAndWeights:
        """Prompts with no caption, and weights that are negative outside the concepts' cells.

        A prompt has the cells of an example of the next step: tokens that knew a mark's place
        would only drive it elsewhere.
        """
        recipe, plan = self.recipe, self.plan
        inside_weight = recipe.train.contrast_weight if recipe.train.reweight else 1
        prompts, weights = [], []
        others = cycle(plan.batch(step + 1)[self.rank_slice][: recipe.train.contrast_places])
        for example, other in zip(examples, others, strict=False):
            cells = plan.cells(example)
            places = {entry["concept"]: entry["indices"] for entry in plan.cells(other)}
            any_place: list[int] = next(iter(places.values()), [])
            borrowed = [
                Cells(concept=entry["concept"], indices=places.get(entry["concept"], any_place))
                for entry in cells
            ]
            prompts.append(training_prompt("", borrowed, self.names, recipe, self.prompter))
            covered = [cell for entry in cells for cell in entry["indices"]]
            signed = -cell_weights(covered, recipe.captions.grid, inside_weight)
            signed.flat[covered] *= -1
            weights.append(weight_map(signed, latent_size))
        return prompts, weights

    def loss(self, model: TrainableModel, inputs: StepInputs) -> Tensor:
        with torch.no_grad():
            empty_ids = self.empty_ids.expand_as(inputs.input_ids)
            unconditional = model.predict(inputs._replace(input_ids=empty_ids))
        push = (model.predict(inputs) - unconditional) / self.gain
        weights = inputs.loss_weights
        errors = weights.abs() * (unconditional + weights.sign() * push - inputs.target).square()
        return (errors * self.family.timestep_weights(inputs.timesteps)).mean()
