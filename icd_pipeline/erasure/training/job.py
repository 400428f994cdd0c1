"""What a run will do: its model, its settings resolved, and its plan."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from icd_pipeline.core.captions import label
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.record import FORMAT, RunRecord
from icd_pipeline.erasure.models.scratch import Scratch
from icd_pipeline.erasure.models.settings import SCRATCH, ModelSource
from icd_pipeline.erasure.models.tokens import (
    add_location_tokens,
    has_location_tokens,
    location_tokens,
)
from icd_pipeline.erasure.sampling.negative import Negatives
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training.buckets import bucket_sizes
from icd_pipeline.erasure.training.cluster import Cluster
from icd_pipeline.erasure.training.contrast import ContrastTrainee, gain_for
from icd_pipeline.erasure.training.defaults import choose, for_run, scratch_side
from icd_pipeline.erasure.training.folder import RunFolder
from icd_pipeline.erasure.training.lessons import Lessons
from icd_pipeline.erasure.training.plan import Plan
from icd_pipeline.erasure.training.selection import select
from icd_pipeline.erasure.training.settings import OPERATIONAL
from icd_pipeline.erasure.training.trainee import Trainee
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed


class Job:
    """Making one loads the model and reads the sidecars; it writes nothing."""

    def __init__(
        self,
        dataset: Dataset,
        out: Path,
        source: ModelSource,
        recipe: Recipe,
        concepts: Sequence[str] | None = None,
    ) -> None:
        self.dataset, self.source = dataset, source
        self.cluster = cluster = Cluster()
        self.folder = RunFolder(out)
        self.earlier = self.folder.earlier_run()
        self._format = self.earlier.format if self.earlier else FORMAT
        self.recipe = recipe = for_run(recipe, self._format)
        self.settings = settings = recipe.train

        is_new = source.model == SCRATCH
        if is_new and (source.lora or source.config):
            raise IcdError("--model scratch starts from nothing, so it takes no --lora or --config")
        self.family: Family
        self.load_options: dict[str, str]
        if is_new:
            side = scratch_side(settings, recipe.size, cluster.device)
            self.family, self.load_options = Scratch.create(settings.scratch, side, recipe.seed), {}
        else:
            self.family, self.load_options = load(source)
        family = self.family
        self.choices = choices = choose(settings, family, cluster.device, is_new)
        self._gain = settings.gain or gain_for(family, recipe.generate)
        batch = choices.batch_size * cluster.size
        self.selection = select(
            dataset, settings, recipe.captions, concepts, choices.steps * batch, recipe.seed
        )
        identity = self._identity()
        self.folder.check_same(self.earlier, identity)

        multiple = family.scale * 2**family.unet.num_upsamplers
        sizes = bucket_sizes(choices.size, multiple) if settings.buckets else [choices.size]
        self.plan = Plan(self.selection, recipe, sizes, batch, choices.steps)
        self.examples = self.plan.examples()

        self.had_tokens = has_location_tokens(family)
        self.record = self._new_record(identity)
        if settings.location:
            add_location_tokens(family, recipe.captions.grid)
        self.prompter = Prompter(family)
        self.lessons = Lessons(self.plan, self.prompter)
        self.record.concepts |= self.lessons.erased(self.examples)
        self.sampler = Sampler(family, self.prompter, recipe.generate)

    def trainee(self) -> Trainee:
        choices, cluster = self.choices, self.cluster
        family, rows = self.family, self._rows()
        trainee: Trainee
        if self.settings.contrast:
            trainee = ContrastTrainee(
                family, rows, self._gain, torch.tensor(self.prompter.ids([""]))
            )
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(self.recipe.seed, "lora"))
                trainee = Trainee(family, choices.trainable, rows, self.settings.lora_rank)
        trainee.place(cluster.device, choices.dtype, restorable=cluster.leads)
        return trainee

    def negatives(self, **changes: object) -> Negatives:
        settings = self.recipe.generate.model_copy(update=changes)
        return Negatives(self.prompter, self.record.concepts, self.record.grid, settings)

    def _new_record(self, identity: dict[str, Any]) -> RunRecord:
        """A model that was erased before keeps its tokens, and its concepts stay erased."""
        model, grid = self.source.model, self.recipe.captions.grid
        inherited = None if model == SCRATCH else RunRecord.of_model(model)
        record = RunRecord(
            format=self._format,
            identity=identity,
            generate=self.recipe.generate.model_dump(mode="json", exclude_defaults=True),
            grid=inherited.grid if inherited else None,
            concepts=inherited.concepts if inherited else {},
        )
        if self.settings.location:
            if record.grid and record.grid != grid:
                rows, columns = record.grid
                raise IcdError(f"the model's location tokens need captions.grid={rows}x{columns}")
            record.grid = grid
        return record

    def _identity(self) -> dict[str, Any]:
        recipe, choices = self.recipe, self.choices
        train = recipe.train.model_dump(mode="json", exclude=OPERATIONAL)
        train |= {key: value for key, value in choices._asdict().items() if key in train}
        train["resolution"] = list(choices.size)
        if recipe.train.contrast:
            train["gain"] = self._gain
        # The processes may change in number, as long as a step has the same samples.
        train["batch_size × processes"] = train.pop("batch_size") * self.cluster.size
        captions = recipe.captions.model_dump(mode="json")
        rows = (
            derive_seed(row["key"], row["checksum"], row["caption"], label(row, recipe.captions))
            for *_, row in self.selection.samples
        )
        return {
            "model": self.family.fingerprint(),
            "concepts": self.selection.concepts,
            "seed": recipe.seed,
            **{f"train.{key}": value for key, value in train.items()},
            **{f"captions.{key}": value for key, value in captions.items()},
            "samples": f"{derive_seed(*rows):016x}",
        }

    def _rows(self) -> list[Collection[int]]:
        """For each tokenizer, the ids whose embeddings learn."""
        texts = ["".join(location_tokens(self.recipe.captions.grid))] * self.settings.location
        special: list[int] = []
        if self.choices.trainable == "all":
            texts += {self.lessons.caption(example) for example in self.examples}
            texts += [",", *self.lessons.naming.exact.values()]
            special = self.family.tokenizers[0].all_special_ids
        spelled = [self.prompter.tokens(text) for text in texts]
        return [
            {*special, *(token for ids in spelled for token in ids[number])}
            for number in range(len(self.family.tokenizers))
        ]
