"""A benchmark from dataset to table.

Every model, folder of images and result has in its name a hash of all that decides it. That is
all that resuming needs; methods that train alike share a model, and a changed recipe redoes only
what it changes.
"""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel

from icd_pipeline.data.samples import as_dataset
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.benchmark.implicitness import attention_aucs
from icd_pipeline.erasure.benchmark.report import Report
from icd_pipeline.erasure.benchmark.summary import Comparison, Implicitness, SeedResult, TableRow
from icd_pipeline.erasure.evaluation.evaluator import Evaluator
from icd_pipeline.erasure.evaluation.statistics import correlation
from icd_pipeline.erasure.evaluation.summary import Evaluation
from icd_pipeline.erasure.methods.catalogue import find_method
from icd_pipeline.erasure.methods.method import AVOIDANCE, Method, Trial
from icd_pipeline.erasure.methods.settings import Entry
from icd_pipeline.erasure.models.loading import check_path
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.prompts import Prompt
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.erasure.training.defaults import TOKEN_FIELDS
from icd_pipeline.erasure.training.settings import OPERATIONAL
from icd_pipeline.errors import IcdError, memory_advice
from icd_pipeline.recipe import Recipe, load_recipe
from icd_pipeline.records import checksum_files, derive_seed
from icd_pipeline.system.storage import as_path, describe, walk, write_text

log = logging.getLogger(__name__)

T = TypeVar("T", bound=BaseModel)
SEEDS_APART = 1_000_000  # images' seeds count up, and two runs must share none
GAIN_FIELDS = {"guidance", "negative_scale"}  # of `generate`; they decide a contrast's gain
KEY_VERSION = 2  # raise it when a release changes what the same settings train
LONGEST_NAME = 40  # of a row, in the names of its folders


class RowSetup(NamedTuple):
    """All that one row of the table needs to run."""

    entry: Entry
    method: Method
    recipe: Recipe
    dataset: Dataset

    @property
    def method_key(self) -> str:
        """A user's method goes by its name. Built-in ones of one class can share a model."""
        name = self.entry.kind if ":" in self.entry.kind else type(self.method).__name__
        return f"{name} {self.method.model_dump_json()}"


class Benchmark:
    """Making one checks every row, so that a mistake in the last does not wait for the others."""

    def __init__(self, trial: Trial, out: Path, reference: str | None) -> None:
        self._trial, self._out = trial, out
        self._settings = trial.recipe.benchmark
        self._setups = {entry.name: self._prepare(entry) for entry in self._settings.methods}
        self._evaluator = Evaluator(trial.recipe, trial.concepts, reference)
        judges = [checksum_files(judge.files()) for judge in self._evaluator.detectors]
        metrics = trial.recipe.evaluate.model_dump_json(serialize_as_any=True)
        reference_version = reference and version_of(reference)
        self._measure_key = key_of(metrics, judges, trial.concepts, reference_version)
        inputs = [
            *trial.source,
            trial.dataset.path,
            reference,
            trial.recipe.model_dump(mode="json"),
        ]
        self._report = Report(out, inputs)

    def _prepare(self, entry: Entry) -> RowSetup:
        method, preset = find_method(entry)
        for field in entry.set:
            if field.partition(".")[0] not in ("train", "generate", "captions"):
                raise IcdError(
                    f"{entry.name}: `set` takes train, generate and captions, not {field}"
                )
        if entry.images and not entry.images.exists():
            raise IcdError(f"{entry.name}: there are no images at {entry.images}")
        if not (entry.after or entry.images):
            check_path(ModelSource.of(entry.model or self._trial.model, None, None))
        fields = preset | method.overrides(self._trial.recipe, self._trial.concepts)
        recipe = load_recipe(self._trial.recipe, fields | entry.set)
        dataset = Dataset(entry.dataset) if entry.dataset else self._trial.dataset
        return RowSetup(entry, method, recipe, dataset)

    def run(self) -> Comparison:
        """Train, generate and measure what OUT lacks, writing the table after every result."""
        settings, rows = self._settings, [TableRow(name=name) for name in self._setups]
        out, concepts = self._out, self._trial.concepts
        comparison = Comparison(key_version=KEY_VERSION, out=out, concepts=concepts, rows=rows)
        self._report.keep_earlier(KEY_VERSION)
        self._write(comparison)
        for row, setup in zip(rows, self._setups.values(), strict=True):
            for seed in self._seeds(setup):
                log.info("%s, seed %d", row.name, seed)
                try:
                    row.add(self._result(setup, seed))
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
            setup = self._setups[row.name]
            if row.name in tested and row.results and not setup.entry.images:
                try:
                    with memory_advice("set benchmark.implicitness=[]"):
                        tests = [self._implicitness(setup, row, name) for name in row.icr]
                    comparison.implicitness += tests
                except IcdError as error:
                    row.failure = f"in the tests of implicitness, {error}"
        self._write(comparison)
        self._report.write_pictures(comparison, settings.sheet_images)
        return comparison

    def _seeds(self, setup: RowSetup) -> list[int]:
        seeds = list(dict.fromkeys(setup.entry.seeds or self._settings.seeds))
        return seeds[:1] if setup.entry.images else seeds

    def _result(
        self, setup: RowSetup, seed: int, prompts: list[Prompt] | None = None
    ) -> SeedResult:
        if images := setup.entry.images:
            key = version_of(images)
        else:
            trial, model_key = self._trained(setup, seed)
            recipe = load_recipe(trial.recipe, {"seed": seed * SEEDS_APART})
            trial = trial._replace(recipe=recipe, prompts=prompts or trial.prompts)
            # A field that the recipe sets is one that the model's own run may not replace.
            fixed = sorted(AVOIDANCE & recipe.generate.model_fields_set)
            sampling = recipe.generate.model_dump_json(exclude={"batch_size"}), fixed
            key = key_of(model_key, setup.method_key, trial.names, sampling, seed, trial.prompts)
            images = self._folder("images", setup, seed, key)
            _fill_once(images, lambda: setup.method.draw(trial, images))
        manifest = setup.dataset.manifest
        key = key_of(key, self._measure_key, manifest.fingerprint)
        evaluation = self._cached(
            key, Evaluation, lambda: self._evaluator.measure(images, manifest)
        )
        return SeedResult(seed=seed, images=images, evaluation=evaluation)

    def _trained(self, setup: RowSetup, seed: int) -> tuple[Trial, str]:
        """The trial, whose model is now the method's result; and that model's key."""
        entry, method = setup.entry, setup.method
        if entry.after:
            earlier = self._setups[entry.after]
            seeds = self._seeds(earlier)
            start, key = self._trained(earlier, seed if seed in seeds else seeds[0])
        else:
            start = self._trial.with_model(entry.model) if entry.model else self._trial
            key = " ".join(map(version_of, filter(None, start.source)))
        recipe = load_recipe(setup.recipe, {"seed": seed})
        trial = start._replace(dataset=setup.dataset, recipe=recipe)
        if not method.trains:
            return trial, key
        # Rows that differ only in sampling share this model, so it remembers none of theirs,
        # but for what decides a contrast's gain.
        sampling = self._trial.recipe.generate.model_dump(exclude_unset=True, exclude=AVOIDANCE)
        gain = recipe.generate.model_dump(include=GAIN_FIELDS if recipe.train.contrast else set())
        neutral = recipe.model_copy(update={"generate": GenerateSettings(**sampling | gain)})
        data = setup.dataset.manifest.fingerprint, trial.concepts
        # Without the defaults, so that a new setting leaves finished rows alone.
        training = recipe.train.model_dump_json(exclude=OPERATIONAL, exclude_defaults=True), gain
        # Unless they are set, these follow the model; so to set their own default is a change.
        if pinned := sorted(TOKEN_FIELDS & recipe.train.model_fields_set):
            key = key_of(key, pinned)
        captions = recipe.captions.model_dump_json()
        key = key_of(key, setup.method_key, training, captions, data, seed, KEY_VERSION)
        folder = self._folder("models", setup, seed, key)
        _fill_once(folder, lambda: method.train(trial._replace(recipe=neutral), folder))
        return trial.with_model(str(folder)), key

    def _implicitness(self, setup: RowSetup, row: TableRow, concept: str) -> Implicitness:
        seed, usual = row.results[0].seed, row.results[0].evaluation
        trial, model_key = self._trained(setup, seed)
        name = trial.recipe.captions.name(concept)
        prompts = [prompt._replace(text=f"{prompt.text}, {name}") for prompt in trial.prompts]
        named = self._result(setup, seed, prompts).evaluation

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

        data = setup.dataset.manifest.fingerprint, trial.recipe.captions
        key = key_of(model_key, data, row.name, concept, usual, named)
        return self._cached(key, Implicitness, measure)

    def _write(self, comparison: Comparison) -> None:
        comparison.rate(self._settings.untreated, self._settings.clean)
        self._report.write_tables(comparison)

    def _folder(self, kind: str, setup: RowSetup, seed: int, key: str) -> Path:
        """Named for the row that made it first, so that other rows find it by its key alone."""
        name = "-".join(re.findall(r"\w+", setup.entry.name.lower()))[:LONGEST_NAME] or "method"
        new = self._out / kind / f"{name}-seed{seed}-{key}"
        return next(new.parent.glob(f"*-{key}"), new)

    def _cached(self, key: str, kind: type[T], measure: Callable[[], T]) -> T:
        path = self._out / "results" / f"{key}.json"
        if path.exists():
            try:
                return kind.model_validate_json(path.read_bytes())
            except ValueError:
                log.warning("%s is damaged, and is made again.", path)
        result = self._report.shareable(measure())
        write_text(path, result.model_dump_json())
        return result


def key_of(*parts: object) -> str:
    """A file name that depends on the parts' text alone."""
    return f"{derive_seed(*parts):016x}"


def version_of(location: str | Path) -> str:
    """Changes when a model or a set of images does. A hub name stands for itself."""
    if (dataset := as_dataset(location)) is not None:
        return dataset.manifest.fingerprint
    path = as_path(location)
    if path.is_file():
        return key_of(describe(path.parent, path.name))
    return key_of(sorted(walk(path))) if path.is_dir() else str(location)


def _fill_once(folder: Path, fill: Callable[[], None]) -> None:
    """Call `fill` until it has once ended well, or again if the folder has been deleted."""
    done = folder.with_suffix(".done")
    if not (folder.exists() and done.exists()):
        done.unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        fill()
        done.touch()
