"""Detectors that `icd fit-detector` wrote: the bundled one, and users' own."""

import os
import shutil
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import size_of
from icd_pipeline.core.settings import Concept, RecipePath, unknown
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.common.runtime import existing, open_session
from icd_pipeline.detectors.heatmap.boxes import find_boxes
from icd_pipeline.detectors.heatmap.model_file import ModelInfo, heat_maps, read_info
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device

if TYPE_CHECKING:
    from icd_pipeline.detectors.heatmap.gpu import GpuNetwork

BUNDLED = Path(str(files("icd_pipeline.detectors"))) / "bundled.onnx"


class HeatmapDetector(Detector):
    """Runs the first of its `files`."""

    only: Annotated[list[Concept], Field(min_length=1)] | None = None  # of its concepts

    packages: ClassVar = ("onnxruntime",)
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        known = list(self._info.concepts)
        for concept in self.only or []:
            if concept not in known:
                raise IcdError(f"the {self.name} detector: {unknown('concept', concept, known)}")
        return [concept for concept in known if concept in (self.only or known)]

    def longest_side(self) -> int:
        return 2 * self._info.size

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        if self._on_gpu:
            return [self._findings(*seen, floor) for seen in self._on_gpu.see_pixels(images)]
        # One at a time: a batch is no faster on a CPU, and falls out of its cache.
        return [
            self._findings(heat_maps(self._session, image, self._info.size), size_of(image), floor)
            for image in images
        ]

    def detect_jpegs(self, jpegs: Sequence[bytes], floor: float) -> list[list[Finding]] | None:
        seen = self._on_gpu.see_jpegs(jpegs) if self._on_gpu else None
        return None if seen is None else [self._findings(*one, floor) for one in seen]

    def _findings(self, maps: Heat, size: Size, floor: float) -> list[Finding]:
        wanted = self.concepts()
        return [
            finding
            for logits, (concept, calibration) in zip(
                maps, self._info.concepts.items(), strict=True
            )
            if concept in wanted
            for finding in find_boxes(logits, concept, calibration, size, floor)
        ]

    @cached_property
    def _info(self) -> ModelInfo:
        return read_info(self.files()[0])

    @cached_property
    def _session(self) -> Any:
        return open_session(self.files()[0])

    @cached_property
    def _on_gpu(self) -> "GpuNetwork | None":
        if not (device := _gpu()):
            return None
        from icd_pipeline.detectors.heatmap.gpu import GpuNetwork

        return GpuNetwork(self.files()[0], self._info, device)


class BundledDetector(HeatmapDetector):
    name: str = "bundled"

    def files(self) -> list[Path]:
        return [existing(BUNDLED, self.name)]


class FittedDetector(HeatmapDetector):
    name: str = "fitted"
    weights: RecipePath

    def files(self) -> list[Path]:
        return [existing(self.weights, self.name)]


def _gpu() -> str | None:
    """Asks torch, which takes seconds to import, only on a machine with NVIDIA's driver."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = not is_hidden and shutil.which("nvidia-smi")
    return "cuda" if has_driver and best_device().type == "cuda" else None
