from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.core.settings import listed
from icd_pipeline.detector_training.fit.request import IN_FOLDER, destination, resolve
from icd_pipeline.detector_training.fit.summary import FitSummary
from icd_pipeline.recipe import RecipeLike
from icd_pipeline.system.threads import limited_threads


def fit_detector(
    sources: Annotated[
        str | Path | Sequence[str | Path],
        argument("SOURCE", "photos to draw marks on, images with `boxes` metadata, or a dataset"),
    ],
    out: Annotated[Location, argument("OUT", f"an .onnx file, or a folder for {IN_FOLDER}")],
    *,
    logos: Annotated[Location | None, Option(help="a folder of PNGs of the mark to find")] = None,
    concepts: Annotated[Names, concept_flag("learn (default: the recipe's, or `logo`)")] = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("none")] = None,
    overrides: options.Set = (),
    workers: options.Workers = None,
) -> FitSummary:
    """Train a detector from injected marks, boxed images, or both.

    `sources` add to the recipe's `fit.sources`. Returns the detector's file and held-out scores.

    Example: icd fit-detector photos/ acme.onnx --logos logos/ --concept acme
    """
    settings, chosen = resolve(listed(sources), logos, listed(concepts), recipe, overrides)
    detector, card = destination(Path(out).expanduser(), settings.fit.sources)

    from icd_pipeline.detector_training.fit.run import fit

    with limited_threads(workers):
        return fit(settings, chosen, detector, card)
