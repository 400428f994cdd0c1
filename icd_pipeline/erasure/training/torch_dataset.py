"""A dataset for the user's own loop, with the views, prompts and weights of `icd train`."""

import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypedDict, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from icd_pipeline.core.geometry import Size
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.stored_recipe import recaptioned
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.tokens import location_tokens
from icd_pipeline.erasure.training.lessons import Lessons
from icd_pipeline.erasure.training.pictures import Pictures
from icd_pipeline.erasure.training.plan import Plan
from icd_pipeline.erasure.training.selection import Drawn, Selection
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
        data = _Seekable(dataset, split)
        if not len(data):
            raise IcdError(f"the dataset has no {split!r} samples")
        resolved = recaptioned(data, recipe, overrides, concepts, ("captions", "train", "seed"))
        train = resolved.train
        if "views" not in train.model_fields_set:  # no latent cache pays for repeating a view
            train = train.model_copy(update={"views": "fresh"})
        self.recipe = resolved.model_copy(update={"train": train})
        self.concepts = list(filter(resolved.captions.wants, data.manifest.counts.concepts))
        self.location_tokens = location_tokens(resolved.captions.grid)
        size = size or train.resolution or resolved.size
        self.size, self.scale = (size, size) if isinstance(size, int) else (size[0], size[1]), scale
        if scale < 1 or any(side < 1 or side % scale for side in self.size):
            raise IcdError(f"size must be a multiple of scale, and {size} is none of {scale}")
        data.spool()
        self._data = data
        # Arrow and not Python objects, whose reference counts each worker would copy.
        self._rows = pa.concat_tables(data.table(shard, _COLUMNS) for shard in data.shards)
        self._prompter: Prompter = _NoLimit()
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # for persistent workers

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has its own crops and flips."""
        self._epoch.fill_(epoch)

    def fit_prompts(self, *tokenizers: Any) -> Self:
        """Shorten prompts as `icd train` does, or the tokenizer cuts off their location tokens."""
        if not all(set(self.location_tokens) <= one.get_vocab().keys() for one in tokenizers):
            raise IcdError("first call tokenizer.add_tokens(dataset.location_tokens)")
        no_limit = SimpleNamespace(config=SimpleNamespace(max_position_embeddings=sys.maxsize))
        model = SimpleNamespace(tokenizers=tokenizers, encoders=[no_limit] * len(tokenizers))
        self._prompter = Prompter(cast(Any, model))
        return self

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Item:
        (row,) = self._rows.slice(range(len(self))[index], 1).to_pylist()
        # A plan of this sample alone has one step an epoch.
        alone = Selection([Drawn(0, 0, 0, True, row)], self.concepts, 1)
        plan = Plan(alone, self.recipe, [self.size], 1, 1)
        (example,) = plan.batch(int(self._epoch))
        lessons = Lessons(plan, self._prompter)
        cells = lessons.cells(example)
        weights = lessons.weights(cells, (self.size[0] // self.scale, self.size[1] // self.scale))
        (pixels,) = Pictures(self._data, plan, Path()).read([example])
        return Item(
            key=row["key"],
            image=pixels.permute(2, 0, 1).contiguous() / 127.5 - 1,
            prompt=lessons.prompt(lessons.caption(example), cells).text,
            weights=torch.from_numpy(weights)[None],
        )


class _NoLimit(Prompter):
    def __init__(self) -> None:
        self.room = sys.maxsize

    def count(self, text: str) -> int:
        return 0


class _Seekable(Dataset):
    """Images that cannot be fetched alone are copied once, to a file that all workers read."""

    _copy: Path | None = None

    @property
    def random_access(self) -> bool:
        return True

    def spool(self) -> None:
        if super().random_access:
            return
        folder = tempfile.TemporaryDirectory(prefix="icd-")
        weakref.finalize(self, folder.cleanup)
        copy, keys, offsets = Path(folder.name) / "images", [], []
        with copy.open("wb") as file:
            for row in self.rows():
                keys.append(row["key"])
                offsets.append(file.tell())
                file.write(Dataset.images(self, [row])[0])
        order = np.argsort(keys)
        self._copy, self._keys, self._offsets = (
            copy,
            np.array(keys)[order],
            np.array(offsets)[order],
        )

    def images(self, rows: Sequence[Row]) -> list[bytes]:
        if self._copy is None:
            return super().images(rows)
        found = []
        with self._copy.open("rb") as file:
            for row in rows:
                file.seek(self._offsets[self._keys.searchsorted(row["key"])])
                found.append(file.read(row["length"]))
        return found
