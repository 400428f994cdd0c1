"""The fitted detectors' network in torch: for training, and for running maps on a GPU."""

import logging
from itertools import pairwise
from pathlib import Path

import onnx
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.detectors.heatmap.model_file import FLOAT_PREFIX
from icd_pipeline.errors import IcdError

WIDTH = 48
MEAN, SPREAD = 114, 58  # of the bytes of photos
PRIOR = -4.0  # nearly every pixel is background
STRIDES = [4, 8, 16, 32]


class HeatmapNetwork(nn.Module):
    """A timm backbone under a feature pyramid.

    Batch × height × width × 3 bytes in; batch × concepts × height/4 × width/4 logits out.
    """

    def __init__(self, backbone: str, concepts: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone, channels = _load_backbone(backbone, pretrained)
        self.fine = nn.Conv2d(channels[0], WIDTH, 2, stride=2)
        self.sides = nn.ModuleList(nn.Conv2d(count, WIDTH, 1) for count in channels[1:])
        self.mixers = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(2))
        # Four outputs a concept: the head works at stride 8, at a quarter of stride 4's cost.
        self.head = nn.Conv2d(WIDTH, concepts * 4, 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), PRIOR)

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels.to(self.head.weight.dtype) - float(MEAN)) * (1 / SPREAD)
        by_4, by_8, by_16, by_32 = self.backbone(images.permute(0, 3, 1, 2))
        top = self.sides[2](by_32).relu()
        top = self.mixers[0](self.sides[1](by_16) + _doubled(top)).relu()
        top = (self.sides[0](by_8) + self.fine(by_4) + _doubled(top)).relu()
        return functional.pixel_shuffle(self.head(self.mixers[1](top).relu()), 2)


def read_weights(path: Path, network: HeatmapNetwork) -> dict[str, Tensor]:
    """A fitted detector's file holds each parameter under its name in torch."""
    stored = onnx.load_model_from_string(path.read_bytes()).graph.initializer
    # The float weights come last, and so take the place of any others of their name.
    arrays = {tensor.name.removeprefix(FLOAT_PREFIX): tensor for tensor in stored}
    return {
        name: torch.tensor(onnx.numpy_helper.to_array(arrays[name]))
        for name in network.state_dict()
    }


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


@torch.no_grad()
def _load_backbone(name: str, pretrained: bool) -> tuple[nn.Module, list[int]]:
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it misses the classifier
    with loading(f"the backbone {name}"):
        backbone = timm.create_model(
            name, pretrained, features_only=True, out_indices=(-4, -3, -2, -1)
        ).eval()
        probe = torch.linspace(-1, 1, 3 * 64 * 96).reshape(1, 3, 64, 96)
        before = backbone(probe)
        _fold_batch_norms(backbone)
        after = backbone(probe)
    if [maps.shape[2:] for maps in after] != [(64 // stride, 96 // stride) for stride in STRIDES]:
        raise IcdError(f"the backbone {name} gives no feature maps at the strides {STRIDES}")
    if (after[-1] - before[-1]).norm() > 0.01 * before[-1].norm():
        raise IcdError(f"the batch norms of the backbone {name} do not each follow a convolution")
    return backbone, [maps.shape[1] for maps in after]


def _fold_batch_norms(backbone: nn.Module) -> None:
    """Batches here are too small and too mixed for their statistics, which also cost much time."""
    for parent in list(backbone.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
