"""What a fit draws onto its images, beyond what the recipe injects."""

from collections.abc import Sequence

from icd_pipeline.detector_training.fit.cutouts import CutoutInjector
from icd_pipeline.detector_training.fit.examples import Example
from icd_pipeline.detector_training.fit.weights import known_concepts
from icd_pipeline.errors import IcdError
from icd_pipeline.inject import Injector, parse_injector
from icd_pipeline.recipe import Recipe

FEW = 100  # boxed images, below which their marks are cut out and drawn onto others
GENERAL = {"qr", "watermark", "text"}  # concepts that are no one owner's mark
_OTHER_MARKS = {
    "styles": ["wordmark", "logo", "logo", "icon", "initials", "handle", "credit", "sparkle"],
    "layouts": ["corner", "flush", "margin", "anywhere", "anywhere", "anywhere", "anywhere"],
    "finishes": ["plain", "shadow", "outline", "frame", "plate", "plate", "cutout", "cutout"],
    "colours": ["white", "black", "colour", "colour", "colour", "colour"],
    "size": [0.025, 0.3],
    "opacity": [0.5, 1],
    "second_mark": 0.8,
}


def injectors_for(
    concepts: Sequence[str], training: Sequence[Example], recipe: Recipe
) -> dict[str, Injector]:
    """The recipe's injectors, and cut-outs for each concept that has only a few boxed images."""
    injectors = dict(recipe.inject)
    for concept in [concept for concept in concepts if concept not in injectors]:
        boxed = [example for example in training if example.is_boxed(concept)]
        has_boxes = any(len(example.boxes[concept]) for example in training)
        is_named = any(concept in example.unboxed for example in training)
        if not (has_boxes or (is_named and concept in known_concepts(recipe.fit))):
            raise IcdError(
                f"nothing shows what {concept!r} looks like: give --logos, a recipe that injects "
                "it, images whose metadata has `boxes`, or a dataset with corrected boxes"
            )
        if len(boxed) < FEW and (cutouts := CutoutInjector.of(boxed, concept)).marks:
            injectors[concept] = cutouts
    return injectors


def other_marks(concepts: Sequence[str], recipe: Recipe) -> Injector | None:
    """Made-up logos, from which the detector is to tell its own; None if any mark will do."""
    if not recipe.fit.other_marks or GENERAL & {*concepts}:
        return None
    return parse_injector("watermark", {**_OTHER_MARKS, "share": recipe.fit.other_marks})
