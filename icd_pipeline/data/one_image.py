"""Annotate one image in this process, exactly as `icd annotate` would."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from PIL import Image

from icd_pipeline.core import images
from icd_pipeline.core.captions import label
from icd_pipeline.core.geometry import Size
from icd_pipeline.data.jobs.detector_runs import plain_steps
from icd_pipeline.data.jobs.stages import Stages
from icd_pipeline.detectors import Detector
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe
from icd_pipeline.records import SUCCESS, Detection, Sample
from icd_pipeline.system.storage import as_path


class Annotation(NamedTuple):
    size: Size  # of the upright image, which the boxes refer to
    prompt: str
    boxes: dict[str, list[Sequence[float]]]  # of each concept that the prompt names
    cells: dict[str, list[int]]
    detections: list[Detection]  # also those below the threshold


def annotate_image(
    image: Image.Image | bytes | str | os.PathLike[str],
    caption: str = "",
    recipe: RecipeLike = "annotate",
    *,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
) -> Annotation:
    """Detect the concepts in an image and write its prompt. Models stay loaded between calls."""
    loaded = load_recipe(recipe, overrides).model_copy(update={"inject": {}}).narrowed(concepts)
    if not loaded.detectors:
        raise IcdError("the recipe has no detector")
    captions = loaded.captions.model_copy(update={"labels": "detections"})
    detectors = list(map(_cached, loaded.detectors))
    loaded = loaded.model_copy(update={"detectors": detectors, "captions": captions})
    stages = Stages(loaded, "annotate", plain_steps(loaded))
    row = stages.process([Sample("", "", caption, _encoded(image))])[0].row
    if row["status"] != SUCCESS:
        raise IcdError(f"cannot read the image: {row['error_message']}")
    return Annotation(
        size=(row["width"] or 0, row["height"] or 0),
        prompt=row["prompt"],
        boxes=label(row, captions),
        cells={entry["concept"]: entry["indices"] for entry in row["cells"]},
        detections=row["detections"],
    )


def _encoded(image: Image.Image | bytes | str | os.PathLike[str]) -> bytes:
    if not isinstance(image, Image.Image | bytes | str | os.PathLike):
        raise IcdError(f"an image is a PIL image, a path or bytes, not {type(image).__name__}")
    try:
        if not isinstance(image, Image.Image):
            return image if isinstance(image, bytes) else as_path(image).read_bytes()
        pixels, size = images.from_pil(image)
    except (OSError, ValueError, BadSample) as error:
        raise IcdError(f"cannot read the image: {error}") from error
    return b"P6 %d %d 255\n" % size + pixels.tobytes()  # PPM, which is the pixels as they are


def _cached(detector: Detector) -> Detector:
    """The first detector of these settings and weights, which holds the loaded model."""
    weights = tuple(path.stat().st_mtime_ns for path in detector.files())
    slot = _cache_slot(type(detector), detector.model_dump_json(), weights)
    return slot.setdefault("detector", detector)


@lru_cache(maxsize=8)
def _cache_slot(*identity: object) -> dict[str, Detector]:
    return {}
