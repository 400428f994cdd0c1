"""A fitted detector's file run through torch, with decoding and resizing on the same device."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg

from icd_pipeline.core.geometry import Size
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.detectors.heatmap.looks import input_sizes
from icd_pipeline.detectors.heatmap.model_file import ModelInfo
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork, read_weights
from icd_pipeline.records import Pixels

MapsAndSize = tuple[list[Heat], Size]  # of one image: the maps of each look at it
_DECODER = threading.Lock()  # held until a batch's maps are back, and so its stream is idle


class GpuNetwork:
    def __init__(self, path: Path, info: ModelInfo, device: torch.device) -> None:
        self.info, self.device = info, device
        self.network = HeatmapNetwork(info.backbone, len(info.concepts), pretrained=False)
        with loading(path):
            self.network.load_state_dict(read_weights(path, self.network))
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._backend = torch.get_device_module(device)
        self._backend.synchronize()
        # nvJPEG writes at once, even to freed memory that queued kernels have yet to read
        # (pytorch/vision 9606). Memory is reused only within a stream, so it gets one to itself.
        self._decoding = self._backend.Stream()

    def run_pixels(self, images: Sequence[Pixels]) -> list[MapsAndSize]:
        tensors = (torch.tensor(image.copy(), device=self.device) for image in images)
        return self._run([tensor.permute(2, 0, 1) for tensor in tensors])

    def run_jpegs(self, jpegs: Sequence[bytes]) -> list[MapsAndSize] | None:
        """None if the decoder refuses one of them, or they do not fit in the device's memory."""
        encoded = [torch.frombuffer(bytearray(jpeg), dtype=torch.uint8) for jpeg in jpegs]
        if not encoded:
            return []
        with _DECODER, self._backend.stream(self._decoding):
            try:
                return self._run(decode_jpeg(encoded, ImageReadMode.RGB, self.device))
            except RuntimeError:
                self._backend.synchronize()  # the next batch must find nothing queued
                return None

    @torch.inference_mode()
    def _run(self, images: list[Tensor]) -> list[MapsAndSize]:
        sizes = [(image.shape[2], image.shape[1]) for image in images]
        looks = [input_sizes(size, self.info) for size in sizes]
        by_size = defaultdict(list)  # padding would make an image's result depend on its batch
        for index, (whole, *_) in enumerate(looks):
            by_size[whole].append(index)
        # A closer look goes alone: it is large enough to keep the device busy.
        groups = [*by_size.items()]
        groups += [(size, [index]) for index, inputs in enumerate(looks) for size in inputs[1:]]
        # Every group is queued before the first copy back, which waits for the device.
        queued = [
            self.network(torch.stack([_resized(images[index], size) for index in indices]))
            for size, indices in groups
        ]
        maps: list[list[Heat]] = [[] for _ in images]
        for (_, indices), logits in zip(groups, queued, strict=True):
            for index, heat in zip(indices, logits.contiguous().cpu().numpy(), strict=True):
                maps[index].append(heat)
        return list(zip(maps, sizes, strict=True))


def _resized(image: Tensor, size: Size) -> Tensor:
    """As `images.resize` does it, so that both devices see the same picture."""
    (width, height), picture = size, image[None].float()
    while picture.shape[3] >= 2 * width or picture.shape[2] >= 2 * height:
        half = max(picture.shape[2] // 2, height), max(picture.shape[3] // 2, width)
        picture = functional.interpolate(picture, half, mode="bilinear")
    return functional.interpolate(picture, (height, width), mode="bilinear")[0].permute(1, 2, 0)
