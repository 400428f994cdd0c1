import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.commands import options
from icd_pipeline.erasure.models.record import RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.prompts import read_prompts
from icd_pipeline.erasure.sampling.summary import GenerateSummary
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe
from icd_pipeline.system.output import local_folder


def generate(
    model: str | Path,
    out: str | Path,
    *,
    prompt: str | Sequence[str] = (),
    prompts: str | os.PathLike[str] | None = None,
    negative_prompt: str | None = None,
    count: int | None = None,
    seed: int | None = None,
    lora: str | Path | None = None,
    config: str | Path | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
) -> GenerateSummary:
    """Draw the prompts, or everyday ones, avoiding the run's concepts. The same call resumes."""
    flags = {"generate.negative_prompt": negative_prompt, "generate.count": count, "seed": seed}

    def resolve(record: RunRecord | None) -> Recipe:
        given = load_recipe(recipe, overrides)
        own = {"generate": given.generate.with_defaults(record.generate if record else {})}
        return load_recipe(given, own | {key: one for key, one in flags.items() if one is not None})

    folder, source = local_folder(out), ModelSource.of(model, lora, config)
    wanted = read_prompts(options.listed(prompt), prompts, at_most=resolve(None).generate.count)

    # After the checks that need no torch.
    from icd_pipeline.erasure.models.loading import load
    from icd_pipeline.erasure.sampling.run import draw_folder

    family, _ = load(source)
    record = RunRecord.of_model(source.model)
    chosen = options.listed(concepts) or None
    return draw_folder(family, record, folder, wanted, resolve(record), chosen)


def add_model_parts(parser: ArgumentParser) -> None:
    parser.add_argument("--lora", help="a LoRA of your own, merged into the model first")
    parser.add_argument(
        "--config",
        help="for a .safetensors checkpoint: a diffusers folder or hub name with its "
        "configuration (default: that of the standard model of its kind, from the hub)",
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="the OUT of `icd train`, a diffusers folder, a hub name or a .safetensors checkpoint",
    )
    parser.add_argument("out", metavar="OUT", help="a folder for the images and metadata.jsonl")
    parser.add_argument("--prompt", action="append", help="what to draw; repeatable")
    parser.add_argument(
        "--prompts",
        metavar="FILE",
        help="a text file, a CSV, or a dataset for its test split (default: everyday prompts)",
    )
    parser.add_argument("--negative-prompt", help="your own; the concepts are added to it")
    parser.add_argument("--count", type=int, help="images in all (default: one for each prompt)")
    parser.add_argument("--seed", type=int, help="of the first image; the others count up from it")
    add_model_parts(parser)
    options.add_concepts(parser, "avoid")
    options.add_recipe(parser, "the run's own")
