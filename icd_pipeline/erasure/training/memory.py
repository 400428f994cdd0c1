"""How many images go through the model at once, from what one image is measured to need."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from icd_pipeline.erasure.models.placement import capacity, count_weights
from icd_pipeline.erasure.training.settings import TrainSettings

# Of a trained value: its gradient and Adam's two moments, each in float32.
OPTIMISER_BYTES = 12
# The rest is for the backward pass's own buffers, cuDNN's workspace and fragmentation.
USABLE = 0.75
LEFT_BY_CHECKPOINTING = 1 / 3


class Slicing(NamedTuple):
    micro_batch: int
    gradient_checkpointing: bool


def can_train_whole(denoiser: nn.Module, device: torch.device) -> bool:
    if device.type != "cuda":
        return True
    values = count_weights(denoiser)
    # With the weights themselves, and their half-precision copy.
    return values * (OPTIMISER_BYTES + 4 + 2) < 0.8 * capacity(device)


def plan_slices(
    settings: TrainSettings, batch: int, model: nn.Module, forward: Callable[[int], object]
) -> Slicing:
    """`forward(n)` computes the loss of n images."""
    device = next(model.parameters()).device
    if device.type != "cuda" or settings.micro_batch:
        micro_batch = min(settings.micro_batch or batch, batch)
        return Slicing(micro_batch, bool(settings.gradient_checkpointing))
    first = saved_bytes(model, lambda: forward(1))
    each = saved_bytes(model, lambda: forward(2)) - first if batch > 1 else first
    ours = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    free = min(ours, capacity(device)) - torch.cuda.memory_allocated(device)
    trained = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    # Gradients that accumulate over slices lie beside the buckets in which processes share them.
    per_value = OPTIMISER_BYTES + 4 * torch.distributed.is_initialized()
    room = free - trained * per_value - (first - each)
    return slices_within(room, each, batch, settings.gradient_checkpointing)


def slices_within(room: float, each: float, batch: int, checkpointing: bool | None) -> Slicing:
    """Equal slices, so that all have one shape. Checkpointing costs a third more time."""
    fit = room * USABLE / each
    if checkpointing is None:
        checkpointing = fit < min(2, batch)
    if checkpointing:
        fit /= LEFT_BY_CHECKPOINTING
    sizes = [size for size in range(1, batch + 1) if batch % size == 0 and size <= fit]
    return Slicing(max(sizes, default=1), checkpointing)


def saved_bytes(model: nn.Module, forward: Callable[[], object]) -> int:
    """What a forward pass would keep for the backward one. Nothing is kept, so it always fits."""
    resident = (*model.parameters(), *model.buffers())
    sizes = {StorageWeakRef(weights.untyped_storage()): 0 for weights in resident}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        sizes.setdefault(StorageWeakRef(storage), storage.nbytes())

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        forward()
    return sum(sizes.values())
