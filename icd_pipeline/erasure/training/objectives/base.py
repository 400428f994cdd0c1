"""What the trainer asks of an objective. Only `loss` has no default."""

from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.prompts import Fitted
from icd_pipeline.erasure.training import filling, geom_erasing
from icd_pipeline.erasure.training.data.plan import Example
from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.records import Cells, derive_seed

if TYPE_CHECKING:
    from icd_pipeline.erasure.training.job import TrainingJob

PromptsAndWeights = tuple[list[Fitted], list[NDArray[np.float32]]]


class Objective(nn.Module):
    """Its buffers and submodules, such as a frozen teacher, go to the device with the model."""

    needs_captions = True

    def __init__(self, job: "TrainingJob") -> None:
        super().__init__()
        self.family, self.prompter, self.names = job.family, job.prompter, job.names
        self.recipe, self.plan, self.rank_slice = job.recipe, job.plan, job.rank_slice
        self.visibility = job.visibility
        self.chosen_settings: dict[str, Any] = {}  # `train` fields that it fills in, for icd.json

    def unfreeze(self, model: TrainableModel, job: "TrainingJob") -> None:
        """Choose the weights that learn: by default, those that `train.trainable` names."""
        model.unfreeze(job.choices.trainable, job.trained_token_ids(), self.recipe)

    def prompts_and_weights(
        self, step: int, examples: list[Example], latent_size: Size
    ) -> PromptsAndWeights:
        """The prompt and loss weights for each of this process's examples."""
        recipe, plan = self.recipe, self.plan
        random = Random(derive_seed(recipe.seed, "dropout", step))
        # Guidance needs the model to know the empty caption. The name and cells stay with it.
        dropout = [random.random() < recipe.train.caption_dropout for _ in range(plan.batch_size)]
        prompts, weights = [], []
        for example, is_dropped in zip(examples, dropout[self.rank_slice], strict=True):
            caption = "" if is_dropped else geom_erasing.training_caption(plan.row(example), recipe)
            cells = self.prompt_cells(step, example)
            prompt = geom_erasing.training_prompt(caption, cells, self.names, recipe, self.prompter)
            prompts.append(prompt)
            if boxes := plan.filled_boxes(example):
                sizes = example.view.size, latent_size
                weights.append(filling.loss_weights(boxes, *sizes, self.visibility, recipe))
            else:
                weights.append(geom_erasing.loss_weights(plan.cells(example), latent_size, recipe))
        return prompts, weights

    def prompt_cells(self, step: int, example: Example) -> list[Cells]:
        """The concepts and cells that the example's prompt names."""
        return self.plan.cells(example)

    def loss(self, model: TrainableModel, inputs: StepInputs) -> Tensor:
        """The scalar to minimise, for one micro-batch."""
        raise NotImplementedError
