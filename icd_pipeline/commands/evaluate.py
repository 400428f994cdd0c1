from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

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
from icd_pipeline.erasure.evaluation.evaluator import Evaluator
from icd_pipeline.erasure.evaluation.summary import Evaluation
from icd_pipeline.recipe import RecipeLike, given_flags, load_recipe, with_flags
from icd_pipeline.system.threads import limited_threads


def evaluate(
    images: Annotated[Location, argument("IMAGES", "a folder of images, or any other SOURCE")],
    *,
    reference: Annotated[Location | None, Option(help="real images, for FID and F×R")] = None,
    judges: Annotated[
        str | Path | Sequence[Any] | None,
        repeatable("--judge", "DETECTOR", f"in place of the bundled judge: {options.DETECTORS}"),
    ] = None,
    detectors: Annotated[Sequence[Any], repeatable("--detector", "DETECTOR", "as --judge")] = (),
    threshold: options.Threshold = None,
    i2p: Annotated[Location | None, Option(help="the CSV of I2P's prompts for the images")] = None,
    q16: Annotated[Location | None, Option(help="the file of Q16's vectors, for I2P")] = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("none")] = None,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("measure (default: all that the judges know)")] = None,
    workers: options.Workers = None,
) -> Evaluation:
    """Measure how often images hold each concept, and their quality. Of a dataset, the images are
    its training split, and the reference is its test split.

    Returns each figure; `icr` is the percentage of `images` that hold each concept.

    Example: icd evaluate images/ --reference dataset/ --concept qr --detector zxing
    """
    overrides = with_flags(overrides, threshold, [*listed(judges), *listed(detectors)], judge=True)
    i2p_files = given_flags({"evaluate.i2p.prompts": i2p, "evaluate.i2p.q16": q16})
    resolved = load_recipe(load_recipe(recipe, overrides), i2p_files)
    chosen = listed(concepts) or None
    with limited_threads(workers):
        return Evaluator(resolved, chosen, reference).measure(images)
