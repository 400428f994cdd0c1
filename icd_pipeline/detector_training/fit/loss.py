"""Cross-entropy at three scales: each pixel, each patch, and the whole window."""

import torch
from torch import Tensor
from torch.nn import functional

PATCH = 8  # heat-map pixels: about half a cell
PATCH_WEIGHT, WINDOW_WEIGHT = 0.5, 0.04


def heatmap_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Pixels teach outlines. Peaks teach confidences, and make a small mark count like a large."""
    loss = functional.binary_cross_entropy_with_logits(logits, targets, weights)
    alarms = weights * functional.softplus(logits)
    inside = torch.where(targets > 0.5, logits, -torch.inf)
    for size, weight in ((PATCH, PATCH_WEIGHT), (logits.shape[-1], WINDOW_WEIGHT)):
        maps = targets, alarms, inside, weights * targets
        marked, alarm, peak, trust = (functional.max_pool2d(values, size) for values in maps)
        missed = trust * functional.softplus(-torch.where(marked > 0.5, peak, torch.inf))
        loss = loss + weight * torch.where(marked > 0, missed, alarm).mean()
    return loss
