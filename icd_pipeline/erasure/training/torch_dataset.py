"""A dataset for the user's own loop, with the views, prompts and weights of `icd train`."""

import os
from collections.abc import Sequence
from typing import Any, Self, TypedDict

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from icd_pipeline.core.captions import label
from icd_pipeline.core.geometry import Size
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import override_stored_recipe
from icd_pipeline.erasure.models.prompts import PromptFitter
from icd_pipeline.erasure.models.tokens import location_tokens
from icd_pipeline.erasure.training import filling, geom_erasing
from icd_pipeline.erasure.training.data.images import Spool, render_view
from icd_pipeline.erasure.training.data.intact import showing_odds
from icd_pipeline.erasure.training.survey import survey
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, RecipeLike
from icd_pipeline.records import TRAIN, Row

_COLUMNS = (
    *("key", "source", "source_key", "split", "width", "height", "caption"),
    *("detections", "injected", "offset", "length", "checksum"),
)


class Item(TypedDict):
    key: str
    image: Tensor  # 3 × height × width, from -1 to 1
    prompt: str
    weights: Tensor  # 1 × height/scale × width/scale, averaging 1


class ItemMaker:
    """From a sample's row and encoded image to what a training step takes. It holds no data."""

    def __init__(
        self,
        data: Dataset,
        size: int | Size | None = None,
        scale: int = 8,
        recipe: RecipeLike | None = None,
        overrides: Overrides = (),
        concepts: Sequence[str] | None = None,
    ) -> None:
        """The arguments are `TorchDataset`'s."""
        resolved = override_stored_recipe(
            data, recipe, overrides, concepts, ("captions", "train", "seed")
        )
        train = resolved.train
        if "views" not in train.model_fields_set:  # no latent cache pays for repeating a view
            train = train.model_copy(update={"views": "fresh"})
        resolved = resolved.model_copy(update={"train": train})
        self.concepts = list(filter(resolved.captions.wants, data.manifest.counts.concepts))
        size = size or train.resolution or resolved.size
        self.size, self.scale = (size, size) if isinstance(size, int) else (size[0], size[1]), scale
        if scale < 1 or any(side < 1 or side % scale for side in self.size):
            raise IcdError(f"size must be a multiple of scale, and {size} is none of {scale}")
        self.recipe, self._visibility = survey(data, resolved, self.concepts, self.size)
        has_tokens = self.recipe.train.method == "paper"
        self.location_tokens = location_tokens(resolved.captions.grid) if has_tokens else []
        self._names = geom_erasing.concept_names(self.recipe, self.concepts)
        self._fitter: PromptFitter | None = None

    def fit_prompts(self, *tokenizers: Any) -> None:
        if not all(set(self.location_tokens) <= each.get_vocab().keys() for each in tokenizers):
            raise IcdError("first call tokenizer.add_tokens(dataset.location_tokens)")
        length = min(tokenizer.model_max_length for tokenizer in tokenizers)
        self._fitter = PromptFitter(tokenizers, length)

    def make(self, row: Row, encoded: bytes, epoch: int) -> Item:
        recipe, concepts, (width, height) = self.recipe, self.concepts, self.size
        view = geom_erasing.choose_view(row, self.size, epoch, recipe, concepts)
        cells = geom_erasing.cells_in_view(row, view, recipe, concepts)
        caption = geom_erasing.training_caption(row, recipe)
        prompt = geom_erasing.training_prompt(caption, cells, self._names, recipe, self._fitter)
        latent_size = width // self.scale, height // self.scale
        if boxes := geom_erasing.filled_boxes(row, view, recipe, concepts):
            weights = filling.loss_weights(boxes, self.size, latent_size, self._visibility, recipe)
        else:
            weights = geom_erasing.loss_weights(cells, latent_size, recipe)
        pixels = torch.from_numpy(filling.fill(render_view(encoded, row, view), boxes))
        image = pixels.permute(2, 0, 1).contiguous() / 127.5 - 1
        return Item(
            key=row["key"], image=image, prompt=prompt.text, weights=torch.from_numpy(weights[None])
        )


class TorchDataset(torch.utils.data.Dataset[Item]):
    """An item depends on the recipe's seed, its sample and the epoch alone."""

    def __init__(
        self,
        dataset: str | os.PathLike[str],
        split: str = TRAIN,
        *,
        size: int | Size | None = None,
        scale: int = 8,
        recipe: RecipeLike | None = None,
        overrides: Overrides = (),
        concepts: Sequence[str] | None = None,
    ) -> None:
        """A weight covers `scale` × `scale` pixels: 8 suits Stable Diffusion's latents."""
        data = Dataset(dataset, split)
        if not len(data):
            raise IcdError(f"the dataset has no {split!r} samples")
        self.items = items = ItemMaker(data, size, scale, recipe, overrides, concepts)
        self.recipe, self.concepts = items.recipe, items.concepts
        self.location_tokens, self.size, self.scale = items.location_tokens, items.size, scale
        self._data = data
        self._spool = None if data.random_access else Spool(data, data.rows())
        # Arrow and not Python objects, whose reference counts each worker would copy.
        self._rows = pa.concat_tables(data.table(shard, _COLUMNS) for shard in data.shards)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # for persistent workers

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has its own crops and flips."""
        self._epoch.fill_(epoch)

    def fit_prompts(self, *tokenizers: Any) -> Self:
        """Shorten prompts as `icd train` does, or the tokenizer cuts off their location tokens."""
        self.items.fit_prompts(*tokenizers)
        return self

    def odds(self) -> list[float]:
        """How often `icd train` would show each item, for torch's `WeightedRandomSampler`."""
        rows, captions = self._rows.to_pylist(), self.recipe.captions
        marked = [index for index, row in enumerate(rows) if label(row, captions, self.concepts)]
        marked_rows = [rows[index] for index in marked]
        odds = np.ones(len(rows))
        odds[marked] = showing_odds(self._data, marked_rows, self.recipe, self.concepts)
        return odds.tolist()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Item:
        (row,) = self._rows.slice(range(len(self))[index], 1).to_pylist()
        encoded = self._spool.read(row) if self._spool else self._data.images([row])[0]
        return self.items.make(row, encoded, int(self._epoch))
