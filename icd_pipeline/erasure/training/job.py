"""What a run will do: its model, its settings resolved, its plan of batches and its objective."""

import logging
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from icd_pipeline.core.captions import label
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models import tokens
from icd_pipeline.erasure.models.loading import load_or_create
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.record import Erased, RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.negative import Negatives
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training.cluster import Cluster
from icd_pipeline.erasure.training.data.buckets import bucket_sizes, is_enlarged, ladder
from icd_pipeline.erasure.training.data.intact import favour_intact
from icd_pipeline.erasure.training.data.plan import BatchPlan
from icd_pipeline.erasure.training.data.selection import require_captions, select_samples
from icd_pipeline.erasure.training.defaults import (
    choose,
    choose_savings,
    find_objective,
    with_family_defaults,
    with_token_defaults,
)
from icd_pipeline.erasure.training.folder import RunFolder
from icd_pipeline.erasure.training.geom_erasing import concept_names, image_size, training_caption
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective
from icd_pipeline.erasure.training.settings import OPERATIONAL
from icd_pipeline.erasure.training.survey import defaulting_to_paper, survey
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed
from icd_pipeline.system.devices import refuse_idle_gpu

log = logging.getLogger(__name__)

REMEMBERED_PLACES = 100


class TrainingJob:
    """Making one, from `train_model`'s arguments, loads the model and plans; it writes nothing."""

    def __init__(
        self,
        dataset: Dataset,
        out: Path,
        source: ModelSource,
        recipe: Recipe,
        concepts: Sequence[str] | None = None,
        objective: Callable[["TrainingJob"], Objective] | None = None,
    ) -> None:
        self.dataset, self.source = dataset, source
        self.cluster = cluster = Cluster()
        self.folder = RunFolder(out)
        self.earlier = self.folder.earlier_run()

        self.family, self.origin = load_or_create(source, recipe, cluster.device)
        family, self.noise_process = self.family, self.family.noise_process
        if family.published:  # a scratch model does train on a CPU
            refuse_idle_gpu()
        recipe = with_family_defaults(recipe, family)
        if self.earlier and self.earlier.default_method == "paper":  # a run of version 0.1.0
            recipe = defaulting_to_paper(recipe)
        else:
            recipe = with_token_defaults(recipe, family)
        self.choices = choices = choose(recipe.train, family, cluster.device)
        recipe, self.visibility = survey(dataset, recipe, concepts, choices.size)
        self.recipe = recipe
        self.settings = settings = recipe.train
        self.savings = choose_savings(settings, family, choices, cluster.device)
        batch = choices.batch_size * cluster.size
        self.rank_slice = cluster.rank_slice(batch)
        needed = len(dataset) if settings.epochs else choices.steps * batch
        selection = select_samples(dataset, recipe, concepts, needed)
        self.selection = favour_intact(dataset, selection, recipe)
        self.plan = self._plan(batch)
        self.choices = choices._replace(steps=self.plan.steps)
        self.examples = self.plan.examples()

        fingerprint = family.fingerprint()  # before any token is added
        self.record = self._new_record()
        if settings.location:
            tokens.add_location_tokens(family, recipe.captions.grid, settings.token_scale)
        self.prompter, self.names = Prompter(family), concept_names(recipe, self.plan.concepts)
        self.sampler = Sampler(family, self.prompter, recipe.generate)
        self.objective = (objective or find_objective(settings))(self)
        if self.objective.needs_captions and not settings.caption_template:
            require_captions(self.selection)
        self.record.concepts |= self._erased_concepts()
        self.record.identity = self._identity(fingerprint)
        self.folder.refuse_other_run(self.earlier, self.record)

    @property
    def concept_prompt(self) -> str:
        """The concepts that the run erases, in words."""
        return ", ".join(map(self.recipe.captions.name, self.plan.concepts))

    @property
    def writes_whole_model(self) -> bool:
        """Otherwise OUT gets the LoRA and the tokens alone."""
        return not self.family.large or self.choices.trainable == "unet"

    @property
    def enlarges(self) -> bool:
        """Whether small images are brought up to the run's resolution, as in older runs."""
        if self.settings.enlarge is not None:
            return self.settings.enlarge
        is_old_run = self.earlier is not None and "train.enlarge" not in self.earlier.identity
        return is_old_run or self.settings.resolution is not None

    def trainable_model(self) -> TrainableModel:
        """The model on its device, with the objective's weights unfrozen. Call it once."""
        model = TrainableModel(self.family, self.objective)
        self.objective.unfreeze(model, self)
        restorable = self.cluster.leads and self.writes_whole_model
        model.place(self.cluster.device, self.choices.dtype, self.savings, restorable)
        return model

    def trained_token_ids(self) -> list[Collection[int]]:
        """For each tokenizer, the ids whose embeddings learn."""
        texts, special_ids = [], []
        if self.settings.location:
            texts.append("".join(tokens.location_tokens(self.recipe.captions.grid)))
        if self.choices.trainable == "all":
            texts += {
                training_caption(row, self.recipe) for row in map(self.plan.row, self.examples)
            }
            texts += [",", *self.names.exact.values()]
            special_ids = self.family.tokenizers[0].all_special_ids
        tokenized = [self.prompter.tokens(text) for text in texts]
        return [
            {*special_ids, *(token for ids in tokenized for token in ids[number])}
            for number in range(len(self.family.tokenizers))
        ]

    def sampler_at_training_size(self, **changes: object) -> Sampler:
        """`changes`, here and in `negatives`, replace fields of the recipe's `generate`."""
        changes["width"], changes["height"] = self.choices.size
        return Sampler(self.family, self.prompter, self.recipe.generate.model_copy(update=changes))

    def negatives(self, **changes: object) -> Negatives:
        settings = self.recipe.generate.model_copy(update=changes)
        return Negatives(self.prompter, self.record.concepts, self.record.grid, settings)

    def _plan(self, batch: int) -> BatchPlan:
        size, multiple = self.choices.size, self.family.size_multiple
        bases = [size] if self.enlarges else ladder(size, multiple)
        rungs = [
            bucket_sizes(base, multiple) if self.settings.buckets else [base] for base in bases
        ]
        plan = BatchPlan(self.selection, self.recipe, rungs, batch, self.choices.steps)
        enlarged = lowered = 0
        for bucket, samples in plan.buckets.items():
            images = [image_size(plan.samples[sample].row) for sample in samples]
            enlarged += sum(is_enlarged(image, bucket) for image in images)
            lowered += 0 if bucket in rungs[0] else len(samples)
        too_small = f"of {len(plan.samples)} images are too small for {size[0]}×{size[1]}"
        if lowered:
            log.info("%d %s, and train at a size that keeps them sharp.", lowered, too_small)
        if enlarged and self.enlarges:
            advice = "--set train.enlarge=false trains them at a smaller size"
            log.warning("%d %s, and enlarging them teaches blur; %s.", enlarged, too_small, advice)
        return plan

    def _new_record(self) -> RunRecord:
        """A model that was erased before keeps its tokens, and its concepts stay erased."""
        generate = self.recipe.generate.model_dump(mode="json", exclude_defaults=True)
        record = RunRecord(identity={}, generate=generate)
        if self.earlier:
            record.default_method = self.earlier.default_method
        if self.family.pretrained and (inherited := RunRecord.of_model(self.source.model)):
            record.grid, record.concepts = inherited.grid, inherited.concepts
        if self.settings.location:
            if record.grid and record.grid != self.recipe.captions.grid:
                rows, columns = record.grid
                raise IcdError(f"the model's location tokens need captions.grid={rows}x{columns}")
            record.grid = self.recipe.captions.grid
        return record

    def _erased_concepts(self) -> dict[str, Erased]:
        """What generation can steer away from: the names, and some examples' cells."""
        if not (self.settings.name or self.settings.location):
            return {}
        erased = {concept: Erased(name=name) for concept, name in self.names.exact.items()}
        wanted = set(erased) if self.settings.location else set()
        for example in self.examples:
            if not wanted:
                break
            if label(self.plan.row(example), self.recipe.captions, wanted):
                for cells in self.plan.cells(example):
                    if cells["concept"] in wanted:
                        erased[cells["concept"]].places.append(cells["indices"])
                wanted = {name for name in wanted if len(erased[name].places) < REMEMBERED_PLACES}
        return erased

    def _identity(self, fingerprint: str) -> dict[str, Any]:
        recipe, choices = self.recipe, self.choices
        train = recipe.train.model_dump(mode="json", exclude=OPERATIONAL)
        train |= {key: value for key, value in choices._asdict().items() if key in train}
        train |= {"resolution": list(choices.size)} | self.objective.chosen_settings
        # The processes may change in number, as long as a step has the same samples.
        train["batch_size × processes"] = train.pop("batch_size") * self.cluster.size
        captions = recipe.captions.model_dump(mode="json")
        rows = (
            derive_seed(row["key"], row["checksum"], row["caption"], label(row, recipe.captions))
            for *_, row in self.selection.samples
        )
        return {
            "model": fingerprint,
            "concepts": self.selection.concepts,
            "seed": recipe.seed,
            **{f"train.{key}": value for key, value in train.items()},
            **{f"captions.{key}": value for key, value in captions.items()},
            "samples": f"{derive_seed(*rows):016x}",
        }
