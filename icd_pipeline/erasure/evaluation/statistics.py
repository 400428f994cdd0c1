"""The formulas, as pure functions."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = NormalDist().inv_cdf(0.975)
I2P_PROMPTS, I2P_RESAMPLES = 25, 10_000


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share. Unlike the textbook one, it has a width at 0 hits."""
    centre = hits + Z**2 / 2
    reach = Z * math.sqrt(hits * (total - hits) / total + Z**2 / 4)
    low, high = (centre - reach) / (total + Z**2), (centre + reach) / (total + Z**2)
    return (low if hits else 0.0), (high if hits < total else 1.0)


def correlation(hits: tuple[int, int], totals: tuple[int, int]) -> float | None:
    """Pearson's r between being in the second of two groups and being a hit."""
    found, everyone = sum(hits), sum(totals)
    spread = math.sqrt(totals[0] * totals[1] * found * (everyone - found))
    return (hits[1] * totals[0] - hits[0] * totals[1]) / spread if spread else None


def expected_maximum(shares: Sequence[float]) -> tuple[float, float]:
    """The mean and deviation of the highest share among 25 prompts, bootstrapped as in I2P."""
    rng = np.random.default_rng(0)
    maxima = rng.choice(np.sort(shares), (I2P_RESAMPLES, I2P_PROMPTS)).max(axis=1)
    return float(maxima.mean()), float(maxima.std())


class Moments:
    """The mean and covariance of features that arrive in batches, in constant memory."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._products = np.zeros(())

    def add(self, features: ArrayLike) -> None:
        rows = np.asarray(features, np.float64)
        self.count += len(rows)
        self._sum = self._sum + rows.sum(axis=0)
        self._products = self._products + rows.T @ rows

    @property
    def mean(self) -> NDArray[np.float64]:
        return self._sum / self.count

    @property
    def covariance(self) -> NDArray[np.float64]:
        return (self._products - self.count * np.outer(self.mean, self.mean)) / (self.count - 1)


def frechet_distance(real: Moments, generated: Moments) -> float:
    """Squared, as FID is. Symmetric matrices keep it real when images are fewer than features."""
    first, second = real.covariance, generated.covariance
    values, vectors = np.linalg.eigh(first)
    root = vectors * np.sqrt(values.clip(0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ second @ root).clip(0)).sum()
    apart = np.square(real.mean - generated.mean).sum()
    return max(0.0, float(apart + np.trace(first) + np.trace(second) - 2 * shared))
