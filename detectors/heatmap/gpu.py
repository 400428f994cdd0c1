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
from icd_pipeline.detectors.heatmap.model_file import ModelInfo, input_size
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork, read_weights
from icd_pipeline.records import Pixels

MapsAndSize = tuple[Heat, Size]  # of one image
_DECODER = threading.Lock()  # held until a batch's maps are back, and so its stream is idle


class GpuNetwork:
    def __init__(self, path: Path, info: ModelInfo, device: torch.device) -> None:
        self.size, self.device = info.size, device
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
        by_size = defaultdict(list)  # padding would make an image's result depend on its batch
        for index, size in enumerate(sizes):
            by_size[input_size(size, self.size)].append(index)
        # Every group is queued before the first copy back, which waits for the device.
        queued = [
            self.network(torch.stack([_resized(images[index], size) for index in indices]))
            for size, indices in by_size.items()
        ]
        maps: dict[int, Heat] = {}
        for indices, logits in zip(by_size.values(), queued, strict=True):
            maps.update(zip(indices, logits.contiguous().cpu().numpy(), strict=True))
        return [(maps[index], size) for index, size in enumerate(sizes)]


def _resized(image: Tensor, size: Size) -> Tensor:
    """As `images.resize` does it, so that both devices see the same picture."""
    (width, height), picture = size, image[None].float()
    while picture.shape[3] >= 2 * width or picture.shape[2] >= 2 * height:
        half = max(picture.shape[2] // 2, height), max(picture.shape[3] // 2, width)
        picture = functional.interpolate(picture, half, mode="bilinear")
    return functional.interpolate(picture, (height, width), mode="bilinear")[0].permute(1, 2, 0)
