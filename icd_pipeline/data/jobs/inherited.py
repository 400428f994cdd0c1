"""The recipe of `icd annotate`, when it goes on from an annotation and keeps what was tuned."""

from collections.abc import Sequence
from typing import Any

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.jobs.detector_runs import load, stored_runs
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import BEFORE
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe, override_pairs

DEFAULT_RECIPE = "annotate"


def annotation_recipe(
    recipe: RecipeLike | None,
    overrides: Overrides,
    concepts: Sequence[str] | None,
    before: Dataset | None,
    in_place: bool,
) -> Recipe:
    """The settings of `before`, with the recipe over them and the overrides over both.

    Its `captions.concepts` are those to detect. An annotation that is updated `in_place` also
    keeps its detectors, unless the user names any.
    """
    pairs = list(override_pairs(overrides))
    chose_detectors = recipe is not None or any(name.startswith("detectors") for name, _ in pairs)
    recipe = DEFAULT_RECIPE if recipe is None else recipe
    if before is None:
        return load_recipe(recipe, pairs).model_copy(update={"inject": {}}).narrowed(concepts)
    # Stored splits stay, but whether new images are held out is each new dataset's own matter.
    fresh = ("limit", "captions") if in_place else ("limit", "captions", "test_share")
    base = {name: value for name, value in before.recipe_base.items() if name not in fresh}
    others = [(name, value) for name, value in pairs if not name.startswith("captions")]
    derived = BEFORE in before.manifest.fingerprints
    kept = _tuned(before, load_recipe(recipe, others).captions, stored_wins=in_place and derived)
    if in_place and not chose_detectors:
        kept["detectors"] = []
        _require_loadable(before)
    resolved = load_recipe(recipe, [*kept.items(), *pairs], base).model_copy(update={"inject": {}})
    if not resolved.detectors:
        return resolved
    if concepts:
        return resolved.narrowed(concepts)
    if before.captions.concepts is None or resolved.captions.concepts is not None:
        return resolved
    # Prompts that were narrowed stay so, but for what a newly named detector brings.
    had = {concept for run in stored_runs(before.manifest) for concept in run.concepts}
    brought = set(resolved.concepts()) - had if chose_detectors and not in_place else set()
    return with_concepts(resolved, [*before.captions.concepts, *sorted(brought)])


def with_concepts(recipe: Recipe, concepts: Sequence[str] | None) -> Recipe:
    names = None if concepts is None else list(dict.fromkeys(concepts))
    return recipe.model_copy(
        update={"captions": recipe.captions.model_copy(update={"concepts": names})}
    )


def _tuned(before: Dataset, given: CaptionSettings, stored_wins: bool) -> dict[str, Any]:
    """Overrides for the stored caption settings, but where the recipe departs from the defaults."""
    defaults = CaptionSettings(), load_recipe(DEFAULT_RECIPE).captions
    return {
        f"captions.{name}": value
        for name, value in before.captions.model_dump(exclude={"concepts"}).items()
        if stored_wins or any(getattr(given, name) == getattr(usual, name) for usual in defaults)
    }


def _require_loadable(dataset: Dataset) -> None:
    for run in stored_runs(dataset.manifest):
        if not (run.partial or load(run)):
            raise IcdError(
                f"new images need the detector {run.label}, which has changed, is gone, or is not "
                "loaded on a manifest's word. Name it again, with --detector or --recipe."
            )
