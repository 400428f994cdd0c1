"""What names a benchmark's models, images and results.

Folders on users' disks have these names, so a new field may enter a key only where it is in use.
"""

from pathlib import Path
from typing import Any

from icd_pipeline.erasure.evaluation.pictures import as_dataset
from icd_pipeline.erasure.methods.method import AVOIDANCE, Method
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.erasure.training.settings import OPERATIONAL
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed
from icd_pipeline.system.storage import as_path, describe, walk

UNUSED_WEIGHT = 0.5  # stands for any `inside_weight` that has no effect, as stored keys have it


def of(*parts: object) -> str:
    return f"{derive_seed(*parts):016x}"


def method(one: Method) -> str:
    return f"{type(one).__module__}:{type(one).__qualname__} {one.model_dump_json()}"


def lesson(recipe: Recipe, push: dict[str, Any]) -> tuple[str, str]:
    train = recipe.train
    unused: dict[str, Any] = dict.fromkeys(OPERATIONAL, True) | {"scratch": {"compact"}}
    if not train.contrast:
        unused |= dict.fromkeys(("contrast", "contrast_weight", "gain"), True)
    if not train.reweight:
        train = train.model_copy(update={"inside_weight": UNUSED_WEIGHT})
    training = train.model_dump_json(exclude=unused) + str(push or "")
    return training, recipe.captions.model_dump_json()


def sampling(settings: GenerateSettings) -> str:
    # A default that the recipe insists on is not one that the model's own run may replace.
    insisted = AVOIDANCE & settings.model_fields_set - {*settings.model_dump(exclude_defaults=True)}
    return settings.model_dump_json(exclude={"batch_size"}) + " ".join(sorted(insisted))


def version(location: str | Path) -> str:
    """Changes when a model or a set of images does. A hub name stands for itself."""
    if dataset := as_dataset(location):
        return dataset.manifest.fingerprint
    path = as_path(location)
    if path.is_file():
        return of(describe(path.parent, path.name))
    return of(sorted(walk(path))) if path.is_dir() else str(location)
