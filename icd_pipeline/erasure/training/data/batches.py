"""A step's tensors, made on the CPU."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.erasure.training.data.plan import Example
from icd_pipeline.erasure.training.geom_erasing import image_size
from icd_pipeline.erasure.training.job import TrainingJob


class Truncations(NamedTuple):
    """What prompts lost to the tokenizer's limit."""

    captions_shortened: int = 0
    prompts_with_dropped_cells: int = 0
    cells_dropped: int = 0


class Batch(NamedTuple):
    images: Tensor  # uint8 pixels, or the latent cache's moments
    input_ids: Tensor  # batch × tokenizers × tokens
    loss_weights: Tensor  # batch × 1 × latent height × latent width
    time_ids: Tensor  # each image's size and crop, for a family that is told them
    truncations: Truncations


def make_batch(job: TrainingJob, read: Callable[[Sequence[Example]], Tensor], step: int) -> Batch:
    """This process's part of the step. `read` gives the examples' pixels or cached latents."""
    plan, family = job.plan, job.family
    examples = plan.batch(step)[job.rank_slice]
    _, height, width = family.latent_shape(examples[0].view.size)
    prompts, weights = job.objective.prompts_and_weights(step, examples, (width, height))
    time_ids = [
        family.time_ids(image_size(plan.row(example)), example.view) for example in examples
    ]
    tensors = [
        read(examples),
        torch.from_numpy(job.prompter.ids([prompt.text for prompt in prompts])),
        torch.from_numpy(np.stack(weights)[:, None]),
        torch.tensor(time_ids, dtype=torch.float32),
    ]
    if job.cluster.device.type == "cuda":  # so that the copy to the GPU does not hold up the host
        tensors = [tensor.pin_memory() for tensor in tensors]
    dropped = [prompt.dropped_cells for prompt in prompts]
    shortened = sum(prompt.shortened for prompt in prompts)
    truncations = Truncations(shortened, sum(map(bool, dropped)), sum(dropped))
    return Batch(tensors[0], tensors[1], tensors[2], tensors[3], truncations)
