"""`icd fit-detector`: train a detector from injected marks, boxed images, or both."""

import os
import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.commands import options
from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import unknown
from icd_pipeline.detector_training.fit.settings import FitSource
from icd_pipeline.detector_training.fit.summary import FitSummary
from icd_pipeline.detector_training.score.labelled import injected_concepts
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe
from icd_pipeline.system.storage import refuse_inside
from icd_pipeline.system.threads import limited_threads

IN_FOLDER = "detector.onnx"


def fit_detector(
    sources: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    logos: str | Path | None = None,
    concepts: Sequence[str] | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    workers: int | None = None,
) -> FitSummary:
    """`sources` add to the recipe's `fit.sources`. `out` is an .onnx file, or a folder for one."""
    wanted = options.listed(concepts)
    base = None
    if logos is not None:
        if len(wanted) > 1:
            raise IcdError("--logos shows one concept; give a recipe's `inject` for several")
        wanted = wanted or ["logo"]
        base = {"inject": {wanted[0]: {**LOGOS, "folder": logos}}}
    settings = load_recipe(recipe, overrides, base)
    paths = options.listed(sources)
    listed = [*settings.fit.sources, *(FitSource(path=os.fspath(path)) for path in paths)]
    if not listed:
        raise IcdError("give images to learn from: icd fit-detector PHOTOS OUT.onnx")
    chosen = _concepts(wanted, settings, listed)
    injectors = {name: one for name, one in settings.inject.items() if name in chosen and one.share}
    for injector in injectors.values():
        injector.files()  # a bad folder is refused before minutes of work
    fit_settings = settings.fit.model_copy(update={"sources": listed})
    settings = settings.model_copy(update={"inject": injectors, "fit": fit_settings})
    detector, card = _destination(Path(out).expanduser(), listed)

    from icd_pipeline.detector_training.fit.run import fit

    with limited_threads(workers):
        return fit(settings, chosen, detector, card)


# Wider than the stamp injector's defaults: a detector should know a logo however it is placed.
LOGOS = {"share": 0.75, "size": [0.08, 0.55], "opacity": [0.45, 1]}


def _concepts(wanted: list[str], recipe: Recipe, sources: list[FitSource]) -> list[str]:
    named = [source.concept for source in sources if source.concept]
    concepts = wanted or [*recipe.inject, *named]
    concepts = concepts or [
        one for source in sources for one in injected_concepts(source.path) or []
    ]
    if not concepts:
        raise IcdError(
            "say what to find: --logos FOLDER, a --recipe that injects marks, or --concept NAME "
            "for boxed images"
        )
    for concept in concepts:
        if not re.fullmatch(r"\w[\w -]*", concept):
            raise IcdError(
                f"a concept's name has letters, digits, spaces and dashes, not {concept!r}"
            )
    for concept in [] if wanted else recipe.fit.false_alarms:
        if concept not in concepts:
            raise IcdError(f"fit.false_alarms: {unknown('concept', concept, concepts)}")
    return sorted(set(concepts), key=concept_order)


def _destination(out: Path, sources: list[FitSource]) -> tuple[Path, Path]:
    detector = out if out.suffix == ".onnx" else out / IN_FOLDER
    card = detector.with_suffix(".md")
    for path in (detector, card):
        if path.exists():
            raise IcdError(f"{path} exists, and is not overwritten; give another OUT")
    for source in sources:
        refuse_inside(detector.resolve(), Path(source.path).expanduser().resolve())
    detector.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(detector.parent, os.W_OK):
        raise IcdError(f"cannot write in {detector.parent}")
    return detector, card


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="*",
        default=[],
        help="photos to draw marks on, images with `boxes` in their metadata, or a built dataset",
    )
    parser.add_argument("out", metavar="OUT", help=f"an .onnx file, or a folder for {IN_FOLDER}")
    parser.add_argument("--logos", metavar="FOLDER", help="PNG files of the mark to find")
    options.add_concepts(parser, "learn (default: the recipe's; `logo` with --logos)")
    options.add_recipe(parser, "none")
    options.add_workers(parser)
