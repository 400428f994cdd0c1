"""Any weights that ultralytics loads. It is AGPL, so it comes with the `yolo` extra only."""

import os
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import resize, shrink_to, size_of
from icd_pipeline.core.settings import RecipePath
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.classes import ClassMap, class_indices
from icd_pipeline.detectors.common.regions import to_image
from icd_pipeline.detectors.common.runtime import existing, loading, require_extra
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device

# Left to itself it reports usage, installs packages, prints, and runs what a checkpoint names.
QUIET_AND_SAFE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "ULTRALYTICS_SAFE_LOAD": "true",
}


def import_ultralytics() -> Any:
    """The package, without its changes to Pillow and to the thread count of our children."""
    os.environ.update(QUIET_AND_SAFE)
    open_image, threads_given = Image.open, "OMP_NUM_THREADS" in os.environ
    import torch  # noqa: F401  (first, or it would start with the one thread that ultralytics sets)
    import ultralytics

    Image.open = open_image
    if not threads_given:
        os.environ.pop("OMP_NUM_THREADS", None)
    return ultralytics


class YoloDetector(Detector):
    name: str = "yolo"
    weights: RecipePath
    classes: ClassMap = Field(default={}, description="default: each class is its own concept")
    side: int | None = Field(default=None, ge=32, le=4096, multiple_of=32)

    def concepts(self) -> list[str]:
        return list(dict.fromkeys((self.classes or self._concept_of).values()))

    def files(self) -> list[Path]:
        require_extra("yolo", "ultralytics")
        return [existing(self.weights, self.name)]

    def versions(self) -> dict[str, str]:
        self.files()
        installed = packages_distributions()["ultralytics"][0]  # its headless build, or not
        return {"ultralytics": version(installed), "torch": version("torch")}

    @cached_property
    def _model(self) -> Any:
        (weights,) = self.files()
        with loading(weights):
            model = import_ultralytics().YOLO(weights)
        if model.task not in ("detect", "segment", "pose", "obb"):
            raise IcdError(f"{weights} gives no boxes: its task is {model.task!r}")
        return model

    @cached_property
    def _concept_of(self) -> dict[int, str]:
        with loading(self.weights):  # an exported model is first opened here
            names = self._model.names
        if not self.classes:
            return dict(names)
        groups = class_indices(self.classes, list(names.values()))
        return {index: concept for concept, indices in groups.items() for index in indices}

    def longest_side(self) -> int:
        return self.side or 1280

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        import torch

        if not images:
            return []
        concept_of, threads = self._concept_of, torch.get_num_threads()
        # No side may round to nothing when ultralytics scales a sliver down in its turn.
        scaled = [_at_least(shrink_to(image, self.longest_side()), 32) for image in images]
        step = len(scaled) if self.weights.suffix == ".pt" else 1  # an export may fix the batch
        results = []
        for start in range(0, len(scaled), step):
            results += self._model.predict(
                [image[..., ::-1] for image in scaled[start : start + step]],  # it takes BGR
                conf=max(floor, 0.001),
                classes=list(concept_of),
                rect=False,  # else the padding depends on the rest of the batch
                device=best_device(),
                verbose=False,
                **({"imgsz": self.side} if self.side else {}),
            )
            torch.set_num_threads(threads)
        return [
            _findings(result, concept_of, small, size_of(image))
            for result, small, image in zip(results, scaled, images, strict=True)
        ]


def _at_least(image: Pixels, side: int) -> Pixels:
    width, height = size_of(image)
    return resize(image, (max(width, side), max(height, side)))


def _findings(result: Any, concept_of: dict[int, str], scaled: Pixels, size: Size) -> list[Finding]:
    found = result.boxes if result.obb is None else result.obb
    rows = zip(found.cls.tolist(), found.conf.tolist(), found.xyxy.tolist(), strict=True)
    return [
        Finding(concept_of[int(index)], confidence, to_image(box, scaled, size))
        for index, confidence, box in rows
    ]
