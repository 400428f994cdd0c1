"""Draw marks into images, and say exactly where."""

from collections.abc import Mapping
from random import Random
from typing import Any

from icd_pipeline.core.geometry import PixelBox
from icd_pipeline.inject.base import Injector
from icd_pipeline.records import Mark, Pixels, derive_seed
from icd_pipeline.system.plugins import find_class

KINDS = {
    "qr": "icd_pipeline.inject.qr:QrInjector",
    "watermark": "icd_pipeline.inject.watermark.injector:WatermarkInjector",
    "text": "icd_pipeline.inject.text.injector:TextInjector",
    "stamp": "icd_pipeline.inject.stamp:StampInjector",
}


def parse_injector(concept: str, given: Any, context: Any = None) -> Injector:
    """One entry of a recipe's `inject`. Its kind is the concept's name unless it says another."""
    if isinstance(given, Injector):
        return given
    if not isinstance(given, dict | None):
        raise ValueError(f"{concept} takes settings, such as `{concept}: {{share: 0.5}}`")
    fields = {"kind": "stamp" if "folder" in (given or {}) else concept, **(given or {})}
    kind = find_class(str(fields["kind"]), KINDS, Injector)  # type: ignore[type-abstract]
    return kind.model_validate(fields, context=context)


def inject(
    image: Pixels, injectors: Mapping[str, Injector], seed: int, caption: str = ""
) -> list[Mark]:
    """Draw each concept into `image` with its `chance` for the caption; return the ground truth."""
    marks: list[Mark] = []
    taken: list[PixelBox] = []
    for concept, injector in injectors.items():
        rng = Random(derive_seed(seed, concept))
        if rng.random() < injector.chance(caption):
            if injector.fixed_seed is not None:
                rng = Random(injector.fixed_seed)
            boxes = injector.draw(image, rng, taken)
            taken += boxes
            marks += [Mark(concept=concept, box=list(box)) for box in boxes]
    return marks
