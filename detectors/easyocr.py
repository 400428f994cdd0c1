"""Text, by easyocr's detection network, CRAFT."""

import logging
import math
import tempfile
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from icd_pipeline.core.geometry import Size
from icd_pipeline.core.settings import Range, RecipePath
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.inputs import IMAGENET, Floats, detect_by_size
from icd_pipeline.detectors.common.regions import find_regions, to_image
from icd_pipeline.detectors.common.runtime import existing, loading
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device, has_fast_bf16

# easyocr's own defaults: a word is at least MIN_AREA pixels of letters or links at WORD_LEVEL,
# and counts if its clearest letter scores KEPT_PEAK.
WORD_LEVEL, MIN_AREA, KEPT_PEAK = 0.4, 10, 0.7


class EasyOcrDetector(Detector):
    name: str = "easyocr"
    weights: RecipePath | None = Field(default=None, description="default: easyocr's download")
    side: Range[Annotated[int, Field(ge=32, le=4096)]] = (32, 1024)

    packages: ClassVar = ("easyocr", "torch")
    thread_safe: ClassVar = True

    def concepts(self) -> list[str]:
        return ["text"]

    def files(self) -> list[Path]:
        return [existing(self.weights, self.name) if self.weights else _makers_weights()]

    @cached_property
    def _network(self) -> Any:
        import torch
        from easyocr.craft import CRAFT

        from icd_pipeline.detectors.common.checkpoints import read_tensors

        (weights,), network = self.files(), CRAFT()
        with loading(weights):  # not by easyocr's own loader, which unpickles anything
            network.load_state_dict(read_tensors(weights))
        return network.eval().to(best_device(), memory_format=torch.channels_last)

    def longest_side(self) -> int:
        return 2 * self.side[1]

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        on_gpu = best_device().type != "cpu"
        return detect_by_size(self._run, partial(_words, floor=floor), images, self.side, on_gpu)

    def _run(self, images: list[Pixels]) -> Floats:
        import torch

        device, network = best_device(), self._network
        batch = torch.from_numpy(IMAGENET.batch(images))
        halved = device.type == "cpu" and has_fast_bf16(device)
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=halved):
            maps, _ = network(batch.to(device, memory_format=torch.channels_last))
        return maps.float().cpu().numpy()


def _words(maps: Floats, size: Size, floor: float) -> list[Finding]:
    """`maps` scores each place as a letter's centre, and as the link between two letters."""
    letters, links = maps[..., 0], maps[..., 1]
    heat = np.where(links >= WORD_LEVEL, np.maximum(letters, np.float32(WORD_LEVEL)), letters)
    findings = []
    for (x0, y0, x1, y1), area, peak, _ in find_regions(heat, WORD_LEVEL):
        # CRAFT's score is not a probability: stretch it so that 0.5 falls on easyocr's threshold.
        confidence = float(np.interp(peak, [WORD_LEVEL, KEPT_PEAK, 1], [0, 0.5, 1]))
        if area >= MIN_AREA and confidence >= floor:
            margin = math.sqrt(area / max(x1 - x0, y1 - y0))  # only letters' middles score high
            box = x0 - margin, y0 - margin, x1 + margin, y1 + margin
            findings.append(Finding("text", confidence, to_image(box, heat, size)))
    return findings


def _makers_weights() -> Path:
    """The file in easyocr's own model folder, fetched from its makers on first use."""
    from easyocr.config import MODULE_PATH, detection_models
    from easyocr.utils import calculate_md5, download_and_unzip

    craft = detection_models["craft"]
    path = Path(MODULE_PATH, "model", craft["filename"])
    if not path.is_file():
        logging.getLogger(__name__).info("Downloading easyocr's weights to %s", path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                download_and_unzip(craft["url"], path.name, folder, verbose=False)
                if calculate_md5(Path(folder, path.name)) != craft["md5sum"]:
                    raise OSError("the download is damaged")
                Path(folder, path.name).replace(path)
        except Exception as error:
            raise IcdError(
                f"cannot download easyocr's weights from {craft['url']} ({error}); "
                f"put {path.name} in {path.parent}, or give its path as the detector's `weights`"
            ) from error
    return path
