from collections.abc import Sequence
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
from icd_pipeline.core.settings import listed
from icd_pipeline.erasure.models.record import RunRecord
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.prompts import read_prompts
from icd_pipeline.erasure.sampling.summary import GenerateSummary
from icd_pipeline.recipe import Recipe, RecipeLike, given_flags, load_recipe
from icd_pipeline.system.output import local_folder


def generate(
    model: Annotated[
        str | Path, argument("MODEL", "train's OUT, a diffusers folder, a hub name or a checkpoint")
    ],
    out: Annotated[Location, argument("OUT", "a folder for the images and metadata.jsonl")],
    *,
    prompt: Annotated[str | Sequence[str], repeatable("--prompt", "TEXT", "what to draw")] = (),
    prompts: Annotated[
        Location | None, Option(metavar="FILE", help="text, a CSV, or a dataset for its captions")
    ] = None,
    negative_prompt: Annotated[str | None, Option(help="the concepts are added to it")] = None,
    count: Annotated[int | None, Option(help="images in all (default: one per prompt)")] = None,
    seed: Annotated[int | None, Option(help="of the first image; the others count up")] = None,
    lora: options.Lora = None,
    config: options.Config = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("the run's")] = None,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("avoid")] = None,
) -> GenerateSummary:
    """Draw the prompts, or everyday ones, avoiding the run's concepts. The same call resumes.

    `prompt` is text, and `prompts` a file of them. Returns what was written to `out`.

    Example: icd generate erased/ images/ --prompt "a dog on a beach" --count 4
    """
    flags = {"generate.negative_prompt": negative_prompt, "generate.count": count, "seed": seed}

    def resolve(record: RunRecord | None) -> Recipe:
        given = load_recipe(recipe, overrides)
        fields = {"generate": given.generate.with_defaults(record.generate if record else {})}
        return load_recipe(given, fields | given_flags(flags))

    folder, source = local_folder(out), ModelSource.of(model, lora, config)
    wanted = read_prompts(listed(prompt), prompts, at_most=resolve(None).generate.count)

    # After the checks that need no torch.
    from icd_pipeline.erasure.models.loading import load
    from icd_pipeline.erasure.sampling.run import generate_folder

    family, _ = load(source, resolve(None).generate.precision)
    record = RunRecord.of_model(source.model)
    chosen = listed(concepts) or None
    return generate_folder(family, record, folder, wanted, resolve(record), chosen)
