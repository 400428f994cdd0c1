"""Muon for a model's filters and matrices, and AdamW for the rest.

A small model from nothing learns sooner with it. torch's own takes no filters.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from icd_pipeline.detector_training.fit.optimizer import MOMENTUM, orthogonal

ADAM_SIZE = 0.2  # the usual size of AdamW's steps, so that one learning rate suits both


class Muon(torch.optim.AdamW):
    """Takes AdamW's groups. Those marked `matrices` get orthogonalised momentum instead."""

    def __init__(self, groups: list[dict[str, Any]], decay: float, dtype: torch.dtype) -> None:
        super().__init__(groups, weight_decay=decay, fused=True)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in filter(lambda group: group.get("matrices"), self.param_groups):
            alike = defaultdict(list)
            for weights in group["params"]:
                if weights.grad is not None:
                    alike[weights.shape].append(weights)
            for same in alike.values():
                steps = orthogonal(torch.stack(list(map(self._direction, same))), self._dtype)
                rate = group["lr"] * ADAM_SIZE * max(steps.shape[1:]) ** 0.5
                for weights, step in zip(same, steps, strict=True):
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                    weights.sub_(step.reshape(weights.shape), alpha=rate)
                    weights.grad = None  # so that AdamW passes it over
        return super().step(closure)

    def _direction(self, weights: Tensor) -> Tensor:
        state, gradient = self.state[weights], weights.grad
        assert gradient is not None
        if not state:
            state["momentum"] = torch.zeros_like(weights)
        return gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)
