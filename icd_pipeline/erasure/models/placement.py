"""Fitting frozen weights on a GPU: text encoders that wait on the host, and 8-bit matrices."""

import logging
from typing import Any, NamedTuple

import torch
from diffusers.hooks import apply_group_offloading
from torch import Tensor, nn

from icd_pipeline.erasure.models.family import Family

log = logging.getLogger(__name__)

# Beside the weights: one image of 1024 px with gradient checkpointing, or the VAE's decoding.
WORKING_BYTES = 7 * 2**30


class Savings(NamedTuple):
    offload: bool = False  # each layer of the text encoders is on the GPU only while it runs
    quantise: bool = False  # the denoiser's frozen matrices have 8 bits a weight


def capacity(device: torch.device) -> float:
    """The bytes of the GPU that this process may use."""
    total = torch.cuda.get_device_properties(device).total_memory
    return total * torch.cuda.get_per_process_memory_fraction(device)


def needed_savings(
    family: Family, device: torch.device, dtype: torch.dtype, can_offload: bool = True
) -> Savings:
    """The least that makes room. Offloading comes first, since it changes no result."""
    if device.type != "cuda" or not family.large:
        return Savings()
    denoiser = dtype.itemsize * count_weights(family.denoiser)
    encoders = dtype.itemsize * count_weights(*family.encoders)
    room = capacity(device) - WORKING_BYTES
    quantise = denoiser + (0 if can_offload else encoders) > room
    if quantise:
        denoiser //= dtype.itemsize
    return Savings(offload=can_offload and denoiser + encoders > room, quantise=quantise)


def count_weights(*networks: nn.Module) -> int:
    return sum(weights.numel() for network in networks for weights in network.parameters())


def move_to_device(family: Family, device: torch.device, savings: Savings) -> None:
    """Move the denoiser and the text encoders, in the precision that they have."""
    if savings.quantise:
        log.info("The denoiser's frozen weights are rounded to 8 bits.")
        quantise(family.denoiser, device)
    nn.Module.to(family.denoiser, device)
    if savings.offload:
        log.info("The text encoders stay in the host's memory.")
    for encoder in family.encoders:
        if savings.offload:
            apply_group_offloading(encoder, device, offload_type="leaf_level")
        else:
            nn.Module.to(encoder, device)


def place_for_sampling(family: Family, device: torch.device, dtype: torch.dtype) -> None:
    for network in (family.denoiser, *family.encoders):
        if network.dtype != dtype:  # as it was loaded, it keeps its sensitive parts in float32
            nn.Module.to(network, dtype=dtype)
    nn.Module.to(family.vae, device, family.vae_dtype(dtype))
    move_to_device(family, device, needed_savings(family, device, dtype))


def quantise(denoiser: nn.Module, device: torch.device) -> None:
    """Replace the blocks' frozen linear layers. The few that read and write the image stay."""
    for name in [name for name, layer in denoiser.named_modules() if type(layer) is nn.Linear]:
        layer = denoiser.get_submodule(name)
        is_frozen = not any(weights.requires_grad for weights in layer.parameters())
        if is_frozen and "blocks." in name and ".lora_" not in name:
            denoiser.set_submodule(name, Int8Linear(layer.to(device)))


class Int8Linear(nn.Module):
    """A frozen linear layer whose rows are each 8-bit integers times one scale."""

    weight: Tensor
    scale: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__()
        weight = layer.weight.float()
        scale = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
        self.register_buffer("weight", (weight / scale).round().to(torch.int8))
        self.register_buffer("scale", scale)
        self.bias = layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        kind = inputs.device.type
        if torch.is_autocast_enabled(kind):
            inputs = inputs.to(torch.get_autocast_dtype(kind))
        outputs = _Int8Product.apply(inputs, self.weight, self.scale)
        return outputs if self.bias is None else outputs + self.bias.to(outputs.dtype)


class _Int8Product(torch.autograd.Function):
    """Plain autograd would keep each widened matrix for the backward pass, and save nothing."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
        context.save_for_backward(weight, scale)
        return inputs @ (weight * scale.to(inputs.dtype)).T

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (gradient,), (weight, scale) = gradients, context.saved_tensors
        return gradient @ (weight * scale.to(gradient.dtype)), None, None
