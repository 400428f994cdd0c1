"""What the bundled detector and users' fitted ones share: running a heat-map network."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.images import size_of
from icd_pipeline.core.settings import Concept, unknown
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.common.runtime import existing, open_session
from icd_pipeline.detectors.heatmap.looks import findings_in, input_sizes
from icd_pipeline.detectors.heatmap.model_file import Closer, ModelInfo, heat_maps, read_info
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device, visible_gpus

if TYPE_CHECKING:
    from icd_pipeline.detectors.heatmap.gpu import GpuNetwork

BUNDLED = Path(__file__).parents[1] / "bundled.onnx"


class HeatmapDetector(Detector):
    """Runs the first of its `files`: the bundled network, unless a subclass names another."""

    only: Annotated[list[Concept], Field(min_length=1)] | None = None  # of its concepts
    # In place of the file's own. Stored only when given, so that earlier work is still the same.
    closer: Closer | None = Field(default=None, exclude_if=lambda closer: closer is None)

    packages: ClassVar = ("onnxruntime",)
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        known = list(self._info.concepts)
        for concept in self.only or []:
            if concept not in known:
                raise IcdError(f"the {self.name} detector: {unknown('concept', concept, known)}")
        return [concept for concept in known if concept in (self.only or known)]

    def files(self) -> list[Path]:
        return [existing(BUNDLED, self.name)]

    def longest_side(self) -> int:
        return 2 * max(self._info.size, self._info.closer)

    def least_side(self) -> int:
        return max(2 * self._info.size, self._info.closer)

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        if self._on_gpu:
            return [self._findings(*maps, floor) for maps in self._on_gpu.run_pixels(images)]
        # One at a time: a batch is no faster on a CPU, and falls out of its cache.
        return [self._findings(self._looks(image), size_of(image), floor) for image in images]

    def detect_jpegs(self, jpegs: Sequence[bytes], floor: float) -> list[list[Finding]] | None:
        results = self._on_gpu.run_jpegs(jpegs) if self._on_gpu else None
        return None if results is None else [self._findings(*maps, floor) for maps in results]

    def _looks(self, image: Pixels) -> list[Heat]:
        sizes = input_sizes(size_of(image), self._info)
        return [heat_maps(self._session, image, size) for size in sizes]

    def _findings(self, looks: Sequence[Heat], size: Size, floor: float) -> list[Finding]:
        wanted, findings = self.concepts(), []
        for index, (concept, calibration) in enumerate(self._info.concepts.items()):
            if concept in wanted:
                logits = [maps[index] for maps in looks]
                findings += findings_in(logits, concept, calibration, size, floor)
        return findings

    @cached_property
    def _info(self) -> ModelInfo:
        info = read_info(self.files()[0])
        return info if self.closer is None else info.model_copy(update={"closer": self.closer})

    @cached_property
    def _session(self) -> Any:
        return open_session(self.files()[0])

    @cached_property
    def _on_gpu(self) -> "GpuNetwork | None":
        # torch takes seconds to import, so it is asked only where there is a GPU.
        if not visible_gpus() or best_device().type != "cuda":
            return None
        from icd_pipeline.detectors.heatmap.gpu import GpuNetwork

        return GpuNetwork(self.files()[0], self._info, best_device())
