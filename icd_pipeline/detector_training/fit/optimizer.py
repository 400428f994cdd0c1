"""Muon for convolutions whose batch norms are folded in."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.7750, 2.0315)  # Keller Jordan's Newton-Schulz coefficients


class RelativeMuon(torch.optim.Optimizer):
    """Orthogonalised momentum, with each filter moved by `lr` times its length at the start.

    Folding leaves filters whose lengths differ a thousandfold, which no one absolute step suits;
    torch's own Muon takes such steps, and only for matrices.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, dtype: torch.dtype) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": lr})
        self.dtype = dtype
        for group in self.param_groups:
            filters = torch.stack([weight.detach().flatten(1) for weight in group["params"]])
            group["lengths"] = filters.norm(dim=2, keepdim=True)
            group["momentum"] = torch.zeros_like(filters)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights, lengths, momentum = group["params"], group["lengths"], group["momentum"]
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights]) * lengths
            momentum.lerp_(gradients, 1 - MOMENTUM)
            steps = orthogonal(gradients.lerp_(momentum, MOMENTUM), self.dtype)
            # A tall matrix's rows are shorter than 1.
            steps = steps * (lengths * group["lr"] * max(1, steps.shape[1] / steps.shape[2]) ** 0.5)
            for weight, step in zip(weights, steps, strict=True):
                weight.sub_(step.reshape(weight.shape))


def orthogonal(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT, dtype).mT
    a, b, c = QUINTIC
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
