"""A benchmark from dataset to table.

Every model, folder of images and result is named by a hash of all that decides it. That is all
that resuming needs; methods that train alike share a model, and a changed recipe redoes only
what it changes.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.benchmark import figures, keys
from icd_pipeline.erasure.benchmark.implicitness import attention_aucs
from icd_pipeline.erasure.benchmark.settings import Entry
from icd_pipeline.erasure.benchmark.summary import (
    FORMAT,
    RECORD,
    Comparison,
    Implicitness,
    Result,
    Row,
)
from icd_pipeline.erasure.evaluation.evaluator import Evaluator
from icd_pipeline.erasure.evaluation.statistics import correlation
from icd_pipeline.erasure.evaluation.summary import Evaluation
from icd_pipeline.erasure.methods.catalogue import find_method
from icd_pipeline.erasure.methods.method import AVOIDANCE, Method, Trial
from icd_pipeline.erasure.models.loading import check_path
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.prompts import Prompt
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.errors import IcdError, memory_advice
from icd_pipeline.recipe import Recipe, load_recipe
from icd_pipeline.records import checksum_files
from icd_pipeline.system.storage import write_text, writing

log = logging.getLogger(__name__)

T = TypeVar("T", bound=BaseModel)
SEEDS_APART = 1_000_000  # images' seeds count up, and two runs must share none
PUSH = {"guidance", "negative_scale"}


class Done(BaseModel):
    format: int = FORMAT


class Planned(NamedTuple):
    entry: Entry
    method: Method
    recipe: Recipe
    dataset: Dataset


class Benchmark:
    """Making one checks every row, so that a mistake in the last does not wait for the others."""

    def __init__(self, trial: Trial, out: Path, reference: str | None) -> None:
        self._trial, self._out, self._reference = trial, out, reference
        self._settings = trial.recipe.benchmark
        self._plans = {entry.name: self._plan(entry) for entry in self._settings.methods}
        self._evaluator = Evaluator(trial.recipe, trial.concepts, reference)
        judges = [checksum_files(one.files()) for one in self._evaluator.detectors]
        metrics = trial.recipe.evaluate.model_dump_json(serialize_as_any=True)
        self._measure_key = keys.of(
            metrics, judges, trial.concepts, reference and keys.version(reference)
        )

    def _plan(self, entry: Entry) -> Planned:
        method, preset = find_method(entry)
        for field in entry.set:
            if field.partition(".")[0] not in ("train", "generate", "captions"):
                raise IcdError(
                    f"{entry.name}: `set` takes train, generate and captions, not {field}"
                )
        if entry.images and not entry.images.exists():
            raise IcdError(f"{entry.name}: there are no images at {entry.images}")
        if model := entry.model or (None if entry.after or entry.images else self._trial.model):
            check_path(ModelSource.of(model, None, None))
        own = preset | method.overrides(self._trial.recipe, self._trial.concepts)
        recipe = load_recipe(self._trial.recipe, own | entry.set)
        dataset = Dataset(entry.dataset) if entry.dataset else self._trial.dataset
        return Planned(entry, method, recipe, dataset)

    def run(self) -> Comparison:
        settings, rows = self._settings, [Row(name=name) for name in self._plans]
        comparison = Comparison(out=self._out, concepts=self._trial.concepts, rows=rows)
        self._write(comparison)
        for row, plan in zip(rows, self._plans.values(), strict=True):
            for seed in self._seeds(plan):
                log.info("%s, seed %d", row.name, seed)
                try:
                    row.add(self._result(plan, seed))
                except IcdError as error:  # the other methods are still worth their hours
                    log.warning("%s failed: %s", row.name, error)
                    row.failure = str(error)
                    break
                finally:
                    self._write(comparison)
        if not any(row.results for row in rows):
            raise IcdError(rows[0].failure)
        tested = [settings.untreated] if settings.implicitness is None else settings.implicitness
        for row in rows:
            plan = self._plans[row.name]
            if row.name in tested and row.results and not plan.entry.images:
                try:
                    with memory_advice("set benchmark.implicitness=[]"):
                        tests = [self._implicitness(plan, row, one) for one in row.icr]
                    comparison.implicitness += tests
                except IcdError as error:
                    row.failure = f"in the tests of implicitness, {error}"
        self._write(comparison)
        with writing(self._out / "plot.png") as file:
            figures.plot(comparison, file)
        with writing(self._out / "sheet.png") as file:
            figures.sheet(comparison, settings.sheet_images, file)
        return comparison

    def _seeds(self, plan: Planned) -> list[int]:
        seeds = list(dict.fromkeys(plan.entry.seeds or self._settings.seeds))
        return seeds[:1] if plan.entry.images else seeds

    def _result(self, plan: Planned, seed: int, prompts: list[Prompt] | None = None) -> Result:
        if images := plan.entry.images:
            key = keys.version(images)
        else:
            trial, model_key = self._trained(plan, seed)
            recipe = load_recipe(trial.recipe, {"seed": seed * SEEDS_APART})
            trial = trial._replace(recipe=recipe, prompts=prompts or trial.prompts)
            sampling = keys.sampling(recipe.generate)
            key = keys.of(
                model_key, keys.method(plan.method), trial.names, sampling, seed, trial.prompts
            )
            images = self._out / "images" / key
            self._once(images, lambda: plan.method.draw(trial, images))
        manifest = plan.dataset.manifest
        evaluation = _kept(
            self._out / "results" / f"{keys.of(key, self._measure_key, manifest.fingerprint)}.json",
            Evaluation,
            lambda: self._evaluator.measure(images, manifest),
        )
        return Result(seed=seed, images=images, evaluation=evaluation)

    def _trained(self, plan: Planned, seed: int) -> tuple[Trial, str]:
        """The trial, whose model is now the method's result; and that model's key."""
        entry, method = plan.entry, plan.method
        if entry.after:
            earlier = self._plans[entry.after]
            seeds = self._seeds(earlier)
            start, key = self._trained(earlier, seed if seed in seeds else seeds[0])
            model = start.model
        else:
            model = entry.model or self._trial.model
            key = keys.version(model)
        recipe = load_recipe(plan.recipe, {"seed": seed})
        trial = self._trial._replace(dataset=plan.dataset, model=model, recipe=recipe)
        if not method.trains:
            return trial, key
        # Rows that differ only in sampling share this model, so it remembers none of theirs,
        # but for what decides a contrast's gain.
        sampling = self._trial.recipe.generate.model_dump(exclude_unset=True, exclude=AVOIDANCE)
        push = recipe.generate.model_dump(include=PUSH if recipe.train.contrast else set())
        neutral = recipe.model_copy(update={"generate": GenerateSettings(**sampling | push)})
        data = plan.dataset.manifest.fingerprint, trial.concepts
        key = keys.of(key, keys.method(method), keys.lesson(recipe, push), data, seed)
        folder = self._out / "models" / key
        self._once(folder, lambda: method.train(trial._replace(recipe=neutral), folder))
        return trial._replace(model=str(folder)), key

    def _once(self, folder: Path, fill: Callable[[], None]) -> None:
        def finish() -> Done:
            folder.mkdir(parents=True, exist_ok=True)
            fill()
            return Done()

        mark = folder.with_suffix(".done")
        if not folder.exists():
            mark.unlink(missing_ok=True)
        _kept(mark, Done, finish)

    def _implicitness(self, plan: Planned, row: Row, concept: str) -> Implicitness:
        seed, usual = row.results[0].seed, row.results[0].evaluation
        trial, model_key = self._trained(plan, seed)
        name = trial.recipe.captions.name(concept)
        prompts = [one._replace(text=f"{one.text}, {name}") for one in trial.prompts]
        named = self._result(plan, seed, prompts).evaluation

        def measure() -> Implicitness:
            found = usual.presence[concept].found, named.presence[concept].found
            attention, control = attention_aucs(trial, concept)
            return Implicitness(
                method=row.name,
                concept=concept,
                icr=usual.icr[concept],
                icr_when_named=named.icr[concept],
                correlation=correlation(found, (usual.images, named.images)),
                attention_auc=attention,
                control_auc=control,
            )

        data = plan.dataset.manifest.fingerprint, trial.recipe.captions
        key = keys.of(model_key, data, row.name, concept, usual, named)
        return _kept(self._out / "results" / f"{key}.json", Implicitness, measure)

    def _write(self, comparison: Comparison) -> None:
        comparison.rate(self._settings.untreated, self._settings.clean)
        write_text(self._out / RECORD, comparison.model_dump_json(indent=1))
        pictures = "![ICR against image quality](plot.png)\n\n![The same seeds](sheet.png)"
        write_text(self._out / "benchmark.md", f"{comparison}\n\n{pictures}\n")


def _kept(path: Path, kind: type[T], make: Callable[[], T]) -> T:
    if path.exists():
        try:
            return kind.model_validate_json(path.read_bytes())
        except ValueError:
            log.warning("%s is damaged, and is made again.", path)
    made = make()
    write_text(path, made.model_dump_json())
    return made
