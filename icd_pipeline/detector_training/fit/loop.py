"""The training loop and its loss."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from random import Random
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from icd_pipeline.core.geometry import ceil_div
from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.checkpoint import Checkpoint
from icd_pipeline.detector_training.fit.search import find_hard_negatives, guess_boxes
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork
from icd_pipeline.errors import IcdError
from icd_pipeline.records import derive_seed
from icd_pipeline.system.devices import best_device, has_fast_bf16
from icd_pipeline.system.muon import RelativeMuon

LONGEST_ROUND, SAVE_EVERY = 2000, 100  # steps
ADAM_SHARE = 0.25  # of the learning rate, for what is not a dense filter
PATCH = 8  # heat-map pixels: about half a cell
PATCH_WEIGHT, WINDOW_WEIGHT = 0.5, 0.05


def train(
    network: HeatmapNetwork, batches: WindowBatches, checkpoint: Checkpoint
) -> Iterator[tuple[int, float]]:
    """Train in place, from the checkpoint if there is one. Yields the steps done, and the loss."""
    device, steps, rate = best_device(), batches.settings.steps, batches.settings.learning_rate
    dtype = torch.bfloat16 if has_fast_bf16(device) else torch.float32
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    patched = _avoid_slow_kernels(network)
    filters = [
        conv.weight
        for conv in network.modules()
        if isinstance(conv, nn.Conv2d) and conv.groups == 1 and conv is not network.head
    ]
    others = [p for p in network.parameters() if p.requires_grad and p not in set(filters)]
    groups: list[dict[str, Any]] = [
        {"params": filters, "matrices": True},
        {"params": others, "betas": (0.9, 0.99)},
    ]
    optimizer = RelativeMuon(groups, 0, dtype)
    warmup = min(100, steps // 10) + 1
    first = checkpoint.restore(network, optimizer, batches)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
    for step, batch in enumerate(_in_rounds(network, batches, autocast, first), first):
        pace = min((step + 1) / warmup, 1, (1 - step / steps) / 0.7)
        for group, share in zip(optimizer.param_groups, (1, ADAM_SHARE), strict=True):
            group["lr"] = rate * share * pace
        pixels, targets, weights = (part.to(device) for part in batch)
        with autocast:
            logits = network(pixels)
        loss = heatmap_loss(logits.float().contiguous(), targets, weights)
        if not loss.isfinite():
            raise IcdError("training diverged; try a lower fit.learning_rate")
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        network.zero_grad()
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            checkpoint.save(step + 1, network, optimizer, batches)
        yield step + 1, loss.item()
    for conv in patched:
        del conv.forward
    network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def heatmap_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy at three scales: each pixel, each patch, and the whole window.

    Pixels teach outlines. Peaks teach confidences, and make a small mark count like a large.
    """
    loss = functional.binary_cross_entropy_with_logits(logits, targets, weights)
    alarms = weights * functional.softplus(logits)
    inside = torch.where(targets > 0.5, logits, -torch.inf)
    for size, weight in ((PATCH, PATCH_WEIGHT), (logits.shape[-1], WINDOW_WEIGHT)):
        maps = targets, alarms, inside, weights * targets
        marked, alarm, peak, trust = (functional.max_pool2d(values, size) for values in maps)
        missed = trust * functional.softplus(-torch.where(marked > 0.5, peak, torch.inf))
        loss = loss + weight * torch.where(marked > 0, missed, alarm).mean()
    return loss


def _in_rounds(
    network: HeatmapNetwork, batches: WindowBatches, autocast: torch.autocast, first: int
) -> Iterator[list[Tensor]]:
    """The batches from step `first` on. Each round begins with a search of the examples."""
    examples = list(chain(*batches.sources))
    steps, size = batches.settings.steps, batches.settings.size
    length = min(ceil_div(steps, 4), LONGEST_ROUND)
    # On a CPU, every core is better spent on the network.
    workers = 0 if autocast.device == "cpu" else torch.get_num_threads()
    shown = length * batches.settings.batch_size  # a search should not outlast the round it serves
    for start in range(0, steps, length):
        rng = Random(derive_seed(batches.seed, "search", start))
        with autocast:
            if start >= first:
                guess_boxes(network, examples, batches.settings)
            if start >= max(first, 1):
                batches.hard_negatives = find_hard_negatives(network, examples, size, rng, shown)
        sampler = range(max(start, first), min(start + length, steps))
        yield from DataLoader(batches, None, sampler=sampler, num_workers=workers)  # type: ignore[arg-type]


def _avoid_slow_kernels(network: nn.Module) -> list[nn.Conv2d]:
    """Two gradients of depthwise convolutions would take over half of a CPU's step: that of a
    large filter, which is left as it is, and that of a strided one's input in bfloat16."""
    depthwise = [m for m in network.modules() if isinstance(m, nn.Conv2d) and m.groups > 1]
    for conv in depthwise:
        conv.weight.requires_grad_(conv.kernel_size[0] <= 3)
    strided = [conv for conv in depthwise if conv.stride[0] > 1]
    for conv in strided:
        conv.forward = partial(_in_float32, conv.forward)  # type: ignore[method-assign]
    return strided


def _in_float32(forward: Any, features: Tensor) -> Tensor:
    with torch.autocast(features.device.type, enabled=False):
        return forward(features.float()).to(features.dtype)
