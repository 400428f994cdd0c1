"""Muon for a model's filters and matrices, and AdamW for the rest.

A small model from nothing learns sooner with it. torch's own takes no filters.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC = (3.4445, -4.7750, 2.0315)  # Keller Jordan's Newton-Schulz coefficients
ADAM_SIZE = 0.2  # the usual size of AdamW's steps, so that one learning rate suits both


class Muon(torch.optim.AdamW):
    """Takes AdamW's groups. Those marked `matrices` get orthogonalised momentum instead."""

    def __init__(self, groups: list[dict[str, Any]], decay: float, dtype: torch.dtype) -> None:
        super().__init__(groups, weight_decay=decay, fused=True)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in filter(lambda group: group.get("matrices"), self.param_groups):
            by_shape = defaultdict(list)
            for weights in group["params"]:
                if weights.grad is not None:
                    by_shape[weights.shape].append(weights)
            for alike in by_shape.values():
                directions = torch.stack([self._direction(w, w.grad) for w in alike])
                for weights, step in zip(alike, _orthogonal(directions, self._dtype), strict=True):
                    self._move(weights, step, group)
                    weights.grad = None  # so that AdamW passes it over
        return super().step(closure)

    def _direction(self, weights: Tensor, gradient: Tensor) -> Tensor:
        """The gradient with Nesterov's momentum, a row for each filter."""
        state = self.state[weights]
        if "momentum" not in state:
            state["momentum"] = torch.zeros_like(gradient)
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)

    def _move(self, weights: Tensor, step: Tensor, group: dict[str, Any]) -> None:
        rate = group["lr"] * ADAM_SIZE * max(step.shape) ** 0.5
        weights.mul_(1 - group["lr"] * group["weight_decay"])
        weights.sub_(step.reshape(weights.shape), alpha=rate)


class RelativeMuon(Muon):
    """Moves each filter by `lr` times its length at the start, with no decay.

    Folded batch norms leave lengths that differ a thousandfold, which no one absolute step suits.
    """

    def _direction(self, weights: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[weights]
        if "lengths" not in state:
            state["lengths"] = weights.flatten(1).contiguous().norm(dim=1, keepdim=True)
        return super()._direction(weights, gradient.flatten(1) * state["lengths"])

    def _move(self, weights: Tensor, step: Tensor, group: dict[str, Any]) -> None:
        tallness = max(1, step.shape[0] / step.shape[1])  # a tall matrix's rows are shorter than 1
        rates = self.state[weights]["lengths"] * group["lr"] * tallness**0.5
        weights.sub_((step * rates).reshape(weights.shape))


def _orthogonal(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT, dtype).mT
    a, b, c = QUINTIC
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
