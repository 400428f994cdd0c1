import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.commands import options
from icd_pipeline.data.executors.resume import sole_writer
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.benchmark.concepts import chosen_concepts
from icd_pipeline.erasure.benchmark.summary import RECORD, Comparison
from icd_pipeline.erasure.models.settings import SCRATCH
from icd_pipeline.erasure.sampling.prompts import everyday_prompts, read_prompts
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe
from icd_pipeline.system.output import local_folder
from icd_pipeline.system.storage import as_path, is_litter, refuse_inside


def benchmark(
    dataset: str | os.PathLike[str],
    out: str | Path,
    model: str | Path,
    *,
    methods: Sequence[str] | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
) -> Comparison:
    """Train, draw and measure each method under each seed. The same call resumes."""
    data, folder = Dataset(dataset), local_folder(out).resolve()
    resolved = load_recipe(recipe, overrides, base=data.recipe_base)
    if methods:
        listed = options.listed(methods)
        resolved = load_recipe(resolved, {"benchmark": resolved.benchmark.narrowed(listed)})
    if model == SCRATCH:
        raise IcdError(
            "a benchmark starts from a model that draws the concept; make one first with "
            "`icd train DATASET BASE --model scratch --set train.name=false "
            "--set train.location=false --set train.reweight=false`"
        )
    chosen = chosen_concepts(data.manifest, concepts)
    settings, has_test = resolved.benchmark, bool(data.manifest.counts.test)
    source = settings.prompts or (dataset if has_test else None)
    prompts = read_prompts((), source, resolved.generate.count) or everyday_prompts()
    reference = settings.reference or (os.fspath(dataset) if has_test else None)
    _check_out(folder, [data.path, as_path(model)])

    # After the checks that need no torch.
    from icd_pipeline.erasure.benchmark.run import Benchmark
    from icd_pipeline.erasure.methods.method import Trial

    trial = Trial(data, os.fspath(model), resolved, chosen, prompts)
    planned = Benchmark(trial, folder, reference)
    with sole_writer(folder):
        return planned.run()


def _check_out(folder: Path, inputs: list[Path]) -> None:
    for one in inputs:
        refuse_inside(folder, one)
    if folder.is_file():
        raise IcdError(f"{folder} is a file; OUT must be a folder")
    others = [one for one in folder.glob("*") if not is_litter(one.name)]
    if others and not (folder / RECORD).exists():
        raise IcdError(f"{folder} is not empty and holds no benchmark; choose another OUT")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="from `icd build`, `annotate` or `mix`")
    parser.add_argument("out", metavar="OUT", help="a folder for models, images and the table")
    parser.add_argument("--model", required=True, help="the model that every method starts from")
    parser.add_argument(
        "--method",
        dest="methods",
        action="append",
        help="only this one: of the recipe's, built in, or module:Class; repeatable",
    )
    options.add_concepts(parser, "erase and measure")
    options.add_recipe(parser, "the dataset's own, and six methods")
