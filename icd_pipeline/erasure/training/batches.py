"""A step's tensors, made on the CPU."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.training.lessons import Lessons
from icd_pipeline.erasure.training.plan import Example, image_size
from icd_pipeline.records import derive_seed


class Batch(NamedTuple):
    images: Tensor  # uint8 pixels, or the latent cache's moments
    ids: Tensor  # batch × tokenizers × tokens
    weights: Tensor  # batch × 1 × latent height × latent width
    framing: Tensor
    # Prompts with a shortened caption, prompts that lost cells, and the cells lost.
    cuts: tuple[int, int, int]


class Batches:
    def __init__(
        self,
        lessons: Lessons,
        family: Family,
        read: Callable[[Sequence[Example]], Tensor],
        own: slice,
        pinned: bool = False,
    ) -> None:
        self._lessons, self._family, self._read = lessons, family, read
        self._own, self._pinned = own, pinned

    def __call__(self, step: int) -> Batch:
        lessons, family, plan = self._lessons, self._family, self._lessons.plan
        random = Random(derive_seed(plan.recipe.seed, "dropout", step))
        # Guidance needs the model to know the empty caption. The name and cells stay with it.
        silent = [
            random.random() < lessons.settings.caption_dropout for _ in range(plan.batch_size)
        ]
        examples = plan.batch(step)[self._own]
        others = plan.batch(step + 1)[self._own] if lessons.settings.contrast else []
        _, height, width = family.latent_shape(examples[0].view.size)
        prompts, weights, framing = [], [], []
        for number, (example, is_silent) in enumerate(
            zip(examples, silent[self._own], strict=True)
        ):
            cells = lessons.cells(example)
            if lessons.settings.contrast:
                prompt, own = lessons.contrast(cells, others[number], (width, height))
            else:
                prompt = lessons.prompt("" if is_silent else lessons.caption(example), cells)
                own = lessons.weights(cells, (width, height))
            prompts.append(prompt)
            weights.append(own)
            image = image_size(plan.samples[example.sample].row)
            framing.append(family.framing(image, example.view))
        tensors = [
            self._read(examples),
            torch.from_numpy(lessons.prompter.ids([one.text for one in prompts])),
            torch.from_numpy(np.stack(weights)[:, None]),
            torch.tensor(framing, dtype=torch.float32),
        ]
        if self._pinned:  # so that the copy to the GPU does not hold up the host
            tensors = [one.pin_memory() for one in tensors]
        dropped = [one.dropped_cells for one in prompts]
        cuts = sum(one.shortened for one in prompts), sum(map(bool, dropped)), sum(dropped)
        return Batch(tensors[0], tensors[1], tensors[2], tensors[3], cuts)
