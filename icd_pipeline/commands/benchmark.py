import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import (
    Location,
    Names,
    argument,
    concept_flag,
    recipe_flag,
    repeatable,
)
from icd_pipeline.core.concepts import choose_concepts
from icd_pipeline.core.settings import listed
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.benchmark.summary import RECORD, Comparison
from icd_pipeline.erasure.models.settings import SCRATCH, ModelSource
from icd_pipeline.erasure.sampling.prompts import everyday_prompts, read_prompts
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import RecipeLike, load_recipe, with_flags
from icd_pipeline.system.output import claim, local_folder
from icd_pipeline.system.storage import as_path


def benchmark(
    dataset: options.DatasetPath,
    out: Annotated[Location, argument("OUT", "a folder for models, images and the table")],
    model: Annotated[str | Path, Option(help="the model that every method starts from")],
    *,
    methods: Annotated[
        Names, repeatable("--method", "METHOD", "a recipe's row, a built-in name or module:Class")
    ] = None,
    lora: options.Lora = None,
    config: options.Config = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("the dataset's, and six methods")] = None,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("erase and measure")] = None,
    detectors: options.Detectors = None,
    threshold: options.Threshold = None,
) -> Comparison:
    """Train, sample and measure each method under each seed. The same call resumes. The detectors
    and the threshold are the judges'; the training labels stay as the dataset has them.

    `methods` chooses among the recipe's, or adds to them. Returns the table, a row for each method.

    Example: icd benchmark dataset/ table/ --model base/ --method plain --method geom-erasing
    """
    overrides = with_flags(overrides, threshold, detectors, judge=True)
    data, folder = Dataset(dataset), local_folder(out).resolve()
    resolved = load_recipe(recipe, overrides, base=data.recipe_base)
    if methods:
        rows = resolved.benchmark.narrowed(listed(methods))
        resolved = load_recipe(resolved, {"benchmark": rows})
    if model == SCRATCH:
        raise IcdError(
            "a benchmark starts from a model that draws the concept; make one first with "
            "`icd train DATASET BASE --model scratch --set train.name=false "
            "--set train.location=false --set train.reweight=false`"
        )
    counts = data.manifest.counts.concepts
    known = [name for name, count in counts.items() if concepts or count.samples]
    chosen = choose_concepts(concepts, known, "the dataset", only_if_alone=True)
    settings, has_test = resolved.benchmark, bool(data.manifest.counts.test)
    if settings.prompts and not settings.prompts.exists():
        raise IcdError(f"benchmark.prompts: there is no file or dataset {settings.prompts}")
    source = settings.prompts or (dataset if has_test else None)
    prompts = read_prompts((), source, resolved.generate.count) or everyday_prompts()
    reference = settings.reference or (os.fspath(dataset) if has_test else None)

    # After the checks that need no torch.
    from icd_pipeline.erasure.benchmark.run import Benchmark
    from icd_pipeline.erasure.methods.method import Trial

    start = ModelSource.of(model, lora, config)
    trial = Trial(data, start.model, resolved, chosen, prompts, start.lora, start.config)
    with _own_modules(recipe):
        planned = Benchmark(trial, folder, reference)
        with claim(folder, RECORD, inputs=[data.path, as_path(model)]):
            return planned.run()


@contextmanager
def _own_modules(recipe: RecipeLike | None) -> Iterator[None]:
    """Let a user's method be imported from beside the recipe, or from the working directory."""
    folders = [Path(recipe).expanduser().parent] if isinstance(recipe, str | os.PathLike) else []
    added = [str(folder.resolve()) for folder in (*folders, Path())]
    added = [folder for folder in dict.fromkeys(added) if folder not in sys.path]
    sys.path += added  # last, so that a file there cannot hide a library
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]
