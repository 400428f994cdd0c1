"""Which samples a step shows, and through which view: a pure function of the seed and the step.

That is all that resuming needs, and all that keeps several processes in step: each takes an
equal part of the same batch, whatever shards its samples lie in.
"""

from collections.abc import Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.captions import ConceptBoxes, label
from icd_pipeline.core.geometry import Size, View, crop_view
from icd_pipeline.erasure.training.buckets import assign
from icd_pipeline.erasure.training.selection import Selection
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Row, derive_seed


class Example(NamedTuple):
    sample: int  # position in `Plan.samples`
    view: View


def image_size(row: Row) -> Size:
    assert row["width"] and row["height"]  # every successful row has them
    return row["width"], row["height"]


class Plan:
    def __init__(
        self, selection: Selection, recipe: Recipe, sizes: Sequence[Size], batch: int, steps: int
    ) -> None:
        """`batch` counts the samples of all processes."""
        self.samples, self.concepts = selection.samples, selection.concepts
        self.recipe, self.batch_size, self.steps = recipe, batch, steps
        self._sizes = assign([image_size(one.row) for one in self.samples], sizes, batch)
        self.buckets: dict[Size, list[int]] = {}
        for sample, size in enumerate(self._sizes):
            self.buckets.setdefault(size, []).append(sample)
        self.steps_per_epoch = sum(-(-len(own) // batch) for own in self.buckets.values())
        # Each bucket's last batch is filled up with samples that the epoch also shows elsewhere.
        self.repeats_per_epoch = self.steps_per_epoch * batch - len(self.samples)
        self._epoch = lru_cache(maxsize=2)(self._shuffle)

    def batch(self, step: int) -> list[Example]:
        epoch, position = divmod(step, self.steps_per_epoch)
        views = self.recipe.train.views
        turn = epoch if views == "fresh" else epoch % views
        samples = self._epoch(epoch)[position].tolist()
        return [Example(sample, self._view(sample, turn)) for sample in samples]

    def examples(self) -> list[Example]:
        """Each that the run shows, once. Of fresh views, those of the first epoch."""
        views = self.recipe.train.views
        steps = min(self.steps, self.steps_per_epoch * (1 if views == "fresh" else views))
        return list(dict.fromkeys(one for step in range(steps) for one in self.batch(step)))

    def boxes(self, example: Example) -> ConceptBoxes:
        row = self.samples[example.sample].row
        return label(row, self.recipe.captions, self.concepts, example.view)

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng(derive_seed(self.recipe.seed, "epoch", epoch))
        batches = [
            np.resize(random.permutation(own), (-(-len(own) // self.batch_size), self.batch_size))
            for own in self.buckets.values()
        ]
        return random.permutation(np.concatenate(batches))

    def _view(self, sample: int, turn: int) -> View:
        settings, row = self.recipe.train, self.samples[sample].row
        random = Random(derive_seed(self.recipe.seed, "view", row["key"], turn))
        at, heads = (random.random(), random.random()), random.random() < 0.5
        image, size = image_size(row), self._sizes[sample]
        view = crop_view(image, size, at if settings.crop == "random" else (0.5, 0.5))
        is_blank = settings.embeddings_only and not self.boxes(Example(sample, view))
        if is_blank and (marks := label(row, self.recipe.captions, self.concepts)):
            # With its mark cropped away the sample would teach nothing: slide over to the mark.
            x0, y0, x1, y1 = next(iter(marks.values()))[0]
            at = min((x0 + x1) / 2 / image[0], 1), min((y0 + y1) / 2 / image[1], 1)
            view = crop_view(image, size, at)
        return view._replace(flip=settings.flip and heads)
