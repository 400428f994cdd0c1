"""Round filters to a few levels, so that what they compute changes as little as it can.

Each weight's rounding error is made up for by those not yet rounded, as in GPTQ (arXiv 2210.17323).
Plain rounding would, for one, make an edge filter answer to flat colour.
"""

import numpy as np
import torch
from torch.nn import functional

DAMPING = 1e-4  # of the mean energy, since some inputs are never active
MOST_PATCHES = 24  # along a side of a map


def input_moments(maps: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Groups × inputs × inputs: the sums of products of what a convolution's filters read."""
    _, depth, side, _ = filters.shape
    stride = max(1, maps.shape[2] // MOST_PATCHES)
    patches = functional.unfold(torch.from_numpy(maps), side, padding=side // 2, stride=stride)
    by_group = patches.transpose(0, 1).reshape(maps.shape[1] // depth, depth * side * side, -1)
    return (by_group @ by_group.mT).double().numpy()


def rounded(filters: np.ndarray, moments: np.ndarray, top: int) -> np.ndarray:
    """Each filter in whole steps of its own, of which its largest weight has `top`."""
    groups, inputs, _ = moments.shape
    weights = filters.reshape(groups, -1, inputs).astype(np.float64)
    steps = np.abs(weights).max(2).clip(1e-12) / top
    largest = np.abs(weights).argmax(2)
    energy = np.trace(moments, axis1=1, axis2=2)[:, None, None] / inputs
    damped = moments + (DAMPING * energy + 1e-12) * np.eye(inputs)
    spread = np.linalg.cholesky(np.linalg.inv(damped))
    for index in range(inputs):
        column = weights[..., index]
        levels = (column / steps).round().clip(-top, top)
        # The largest keeps its level, from which a quantiser will work out the same step.
        levels = np.where(largest == index, np.copysign(top, column), levels)
        error = (column - levels * steps) / spread[:, None, index, index]
        weights[..., index:] -= error[..., None] * spread[:, None, index:, index]
    return weights.reshape(filters.shape).astype(np.float32)
