"""What `icd fit-detector` was asked for, checked before torch loads."""

import os
import re
from pathlib import Path

from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import unknown
from icd_pipeline.detector_training.fit.settings import FitSource
from icd_pipeline.detector_training.score.labelled import injected_concepts
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe
from icd_pipeline.system.storage import refuse_inside

IN_FOLDER = "detector.onnx"
# Wider than the stamp injector's defaults: a detector should know a logo however it is placed.
LOGOS = {"share": 0.75, "size": [0.08, 0.55], "opacity": [0.45, 1]}


def resolve(
    paths: list[str | Path],
    logos: str | os.PathLike[str] | None,
    wanted: list[str],
    recipe: RecipeLike | None,
    overrides: Overrides,
) -> tuple[Recipe, list[str]]:
    """The recipe with every source and only the injectors it needs, and the concepts to learn."""
    base = None
    if logos is not None:
        if len(wanted) > 1:
            raise IcdError("--logos shows one concept; give a recipe's `inject` for several")
        wanted = wanted or ["logo"]
        base = {"inject": {wanted[0]: {**LOGOS, "folder": logos}}}
    settings = load_recipe(recipe, overrides, base)
    sources = [*settings.fit.sources, *(FitSource(path=os.fspath(path)) for path in paths)]
    if not sources:
        raise IcdError("give images to learn from: icd fit-detector PHOTOS OUT.onnx")
    chosen = _concepts(wanted, settings, sources)
    injectors = {
        name: injector
        for name, injector in settings.inject.items()
        if name in chosen and injector.share
    }
    for injector in injectors.values():
        injector.files()  # a bad folder is refused before minutes of work
    fit_settings = settings.fit.model_copy(update={"sources": sources})
    return settings.model_copy(update={"inject": injectors, "fit": fit_settings}), chosen


def _concepts(wanted: list[str], recipe: Recipe, sources: list[FitSource]) -> list[str]:
    named = [source.concept for source in sources if source.concept]
    concepts = wanted or [*recipe.inject, *named]
    if not concepts:
        concepts = [name for source in sources for name in injected_concepts(source.path) or []]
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


def checkpoint_of(detector: Path) -> Path:
    """Where an unfinished fit keeps its state."""
    return detector.with_suffix(".checkpoint")


def destination(out: Path, sources: list[FitSource]) -> tuple[Path, Path]:
    """The files for the detector and its card. Other files may lie beside them."""
    detector = out if out.suffix == ".onnx" else out / IN_FOLDER
    card = detector.with_suffix(".md")
    is_resumed = checkpoint_of(detector).exists()
    for path in [detector] if is_resumed else [detector, card]:
        if path.exists():
            raise IcdError(f"{path} exists, and is not overwritten; give another OUT")
    for source in sources:
        refuse_inside(detector.resolve(), Path(source.path).expanduser().resolve())
    detector.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(detector.parent, os.W_OK):
        raise IcdError(f"cannot write in {detector.parent}")
    return detector, card
