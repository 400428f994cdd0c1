"""What may change in a dataset's recipe without running its detectors again."""

from collections.abc import Sequence

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Overrides, Recipe, RecipeLike, load_recipe, override_pairs


def override_stored_recipe(
    dataset: Dataset,
    recipe: RecipeLike | None,
    overrides: Overrides,
    concepts: Sequence[str] | None,
    sections: Sequence[str] = ("captions",),
) -> Recipe:
    """The dataset's recipe with the user's changes, which only `sections` of it may take."""
    for field, _ in override_pairs(overrides):
        if field.partition(".")[0] not in sections:
            allowed = " and ".join(f"{section}.*" for section in sections)
            raise IcdError(f"only {allowed} can change here; {field} needs build or annotate")
    stored, resolved = dataset.manifest, load_recipe(recipe, overrides, dataset.recipe_base)
    captions = resolved.captions
    before = dataset.captions  # it may name a concept that --concept has since left out
    captions.check_concepts([*stored.counts.concepts, *before.thresholds, *before.names])
    if concepts:
        captions = captions.narrowed(concepts, list(stored.counts.concepts), "the dataset")
    floor = stored.recipe["detection_floor"]
    if stored.detectors and 0 < min([captions.threshold, *captions.thresholds.values()]) < floor:
        raise IcdError(f"detections below {floor} were not stored, so no threshold can be lower")
    return resolved.model_copy(update={"captions": captions})
