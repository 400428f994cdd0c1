"""Which samples a step shows, and through which view: a pure function of the seed and the step.

That is all that resuming needs, and all that keeps several processes in step: each takes an
equal part of the same batch, whatever shards its samples lie in.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.geometry import PixelBox, Size, View, ceil_div
from icd_pipeline.erasure.training.data.buckets import assign_sharp_buckets
from icd_pipeline.erasure.training.data.selection import Selection
from icd_pipeline.erasure.training.geom_erasing import (
    cells_in_view,
    choose_view,
    filled_boxes,
    image_size,
)
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Cells, Row, derive_seed


class Example(NamedTuple):
    sample: int  # position in `BatchPlan.samples`
    view: View


class BatchPlan:
    def __init__(
        self,
        selection: Selection,
        recipe: Recipe,
        rungs: Sequence[Sequence[Size]],
        batch: int,
        steps: int,
    ) -> None:
        """`batch` counts the samples of all processes, and `train.epochs` overrules `steps`.

        `rungs` has the buckets on offer at each resolution, the highest first.
        """
        self.samples, self.concepts = selection.samples, selection.concepts
        self.recipe, self.batch_size = recipe, batch
        images = [image_size(sample.row) for sample in self.samples]
        self._sizes = assign_sharp_buckets(images, rungs, batch)
        self.buckets: dict[Size, list[int]] = {}
        for sample, size in enumerate(self._sizes):
            self.buckets.setdefault(size, []).append(sample)
        self.steps_per_epoch = sum(ceil_div(len(bucket), batch) for bucket in self.buckets.values())
        epochs = recipe.train.epochs
        self.steps = epochs * self.steps_per_epoch if epochs else steps
        # Each bucket's last batch is filled up with samples that the epoch also shows elsewhere.
        self.repeats_per_epoch = self.steps_per_epoch * batch - len(self.samples)
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def batch(self, step: int) -> list[Example]:
        """The examples of all processes in this step, which counts from 0."""
        epoch, position = divmod(step, self.steps_per_epoch)
        examples = []
        for sample in self._epoch(epoch)[position].tolist():
            row, size = self.samples[sample].row, self._sizes[sample]
            view = choose_view(row, size, epoch, self.recipe, self.concepts)
            examples.append(Example(sample, view))
        return examples

    def examples(self) -> list[Example]:
        """Each example that the run shows, once. Of fresh views, those of the first epoch."""
        views = self.recipe.train.views
        steps = min(self.steps, self.steps_per_epoch * (1 if views == "fresh" else views))
        return list(dict.fromkeys(example for step in range(steps) for example in self.batch(step)))

    def row(self, example: Example) -> Row:
        return self.samples[example.sample].row

    def cells(self, example: Example) -> list[Cells]:
        return cells_in_view(self.row(example), example.view, self.recipe, self.concepts)

    def filled_boxes(self, example: Example) -> list[PixelBox]:
        return filled_boxes(self.row(example), example.view, self.recipe, self.concepts)

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng(derive_seed(self.recipe.seed, "epoch", epoch))
        size = self.batch_size
        batches = [
            np.resize(random.permutation(bucket), (ceil_div(len(bucket), size), size))
            for bucket in self.buckets.values()
        ]
        return random.permutation(np.concatenate(batches))
