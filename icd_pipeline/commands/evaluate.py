import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.commands import options
from icd_pipeline.erasure.evaluation.evaluator import Evaluator
from icd_pipeline.erasure.evaluation.summary import Evaluation
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe
from icd_pipeline.system.threads import limited_threads


def evaluate(
    images: str | os.PathLike[str],
    *,
    reference: str | os.PathLike[str] | None = None,
    judges: str | Path | Sequence[str | Path] | None = None,
    i2p: str | Path | None = None,
    q16: str | Path | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
    workers: int | None = None,
) -> Evaluation:
    """Of a dataset, `images` is its training split, and `reference` its test split, if any."""
    listed = [judges] if isinstance(judges, str | Path) else judges
    flags = {
        "evaluate.judges": listed and [os.fspath(one) for one in listed],
        "evaluate.i2p.prompts": i2p,
        "evaluate.i2p.q16": q16,
    }
    given = {field: value for field, value in flags.items() if value is not None}
    resolved = load_recipe(load_recipe(recipe, overrides), given)
    chosen = options.listed(concepts) or None
    with limited_threads(workers):
        return Evaluator(resolved, chosen, reference).measure(images)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images", metavar="IMAGES", help="a folder of images, a dataset, or any other SOURCE"
    )
    parser.add_argument(
        "--reference",
        metavar="IMAGES",
        help="real images, for FID and F×R; of a dataset, the test split",
    )
    parser.add_argument(
        "--judge",
        dest="judges",
        action="append",
        metavar="DETECTOR",
        help="a detector's name or a fitted .onnx file, in place of the bundled judge; repeatable",
    )
    parser.add_argument("--i2p", metavar="CSV", help="I2P's prompts, which the images are of")
    parser.add_argument("--q16", metavar="FILE", help="Q16's learned vectors, for I2P")
    options.add_concepts(parser, "measure (default: all that the judge knows)")
    options.add_recipe(parser, "none")
    options.add_workers(parser)
