"""The one interface of everything that a benchmark compares."""

from pathlib import Path
from typing import Any, NamedTuple

from icd_pipeline.core.settings import Settings
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.record import RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.prompts import Prompt
from icd_pipeline.erasure.sampling.run import generate_folder
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training.run import train_model
from icd_pipeline.recipe import Recipe

NO_ERASURE = {"train.name": False, "train.location": False, "train.reweight": False}
# Unless the recipe sets them, a model's own run does. All other sampling is alike in every row.
AVOIDANCE = {"negative_window", "negative_cells", "negative_scale"}


class Trial(NamedTuple):
    """What one method has to work with, under one seed."""

    dataset: Dataset
    model: str  # a diffusers folder, a hub name or a checkpoint
    recipe: Recipe  # with the seed, and the row's own settings
    concepts: list[str]
    prompts: list[Prompt]
    lora: str | None = None  # these two belong to `model`, as in `ModelSource`
    config: str | None = None

    @property
    def names(self) -> str:
        """The concepts, as a prompt calls them."""
        return ", ".join(map(self.recipe.captions.name, self.concepts))

    @property
    def source(self) -> ModelSource:
        return ModelSource.of(self.model, self.lora, self.config)

    def with_model(self, model: str) -> "Trial":
        return self._replace(model=model, lora=None, config=None)


class Method(Settings):
    """As it is, it leaves the model alone. Its fields are its row's `options`."""

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        """Recipe fields that make the method what it is. The row's `set` goes over them."""
        return {}

    def train(self, trial: Trial, out: Path) -> None:
        """Leave a model in `out`. After an interruption it is called again with the same `out`."""

    def draw(self, trial: Trial, out: Path) -> None:
        """Leave images in `out`. `trial.model` is now what `train` made, if it made anything."""
        family, _ = load(trial.source, trial.recipe.generate.precision)
        record = RunRecord.of_model(trial.source.model)
        if record:
            stored = {key: value for key, value in record.generate.items() if key in AVOIDANCE}
            sampling = {"generate": trial.recipe.generate.with_defaults(stored)}
            trial = trial._replace(recipe=trial.recipe.model_copy(update=sampling))
        record = self.prepare(trial, family, record)
        sampler = self.sampler(trial, family, Prompter(family))
        generate_folder(family, record, out, trial.prompts, trial.recipe, None, sampler)

    def prepare(self, trial: Trial, family: Family, record: RunRecord | None) -> RunRecord | None:
        """May change the loaded model; the record says what the early steps avoid."""
        return record

    def sampler(self, trial: Trial, family: Family, prompter: Prompter) -> Sampler:
        return Sampler(family, prompter, trial.recipe.generate)

    @property
    def trains(self) -> bool:
        return type(self).train is not Method.train


class FineTune(Method):
    """`icd train`, with whatever the recipe says."""

    def train(self, trial: Trial, out: Path) -> None:
        # Plain training can do without the concept, as on a clean dataset.
        settings = trial.recipe.train
        concepts = trial.concepts if settings.erases or settings.marked_share is not None else None
        train_model(trial.dataset, out, trial.source, trial.recipe, concepts)
