"""The prior covariance of the warped loss at two points, and its hyperparameters.

    k(x, y) = (s (1 + r + r^2 / 3) + q) exp(-r) + a T(x) . T(y),   r = sqrt(5) |b(x) - b(y)| / l

The term in s is Matern 5/2, for what is smooth, and that in q is Matern 1/2, for kinks and
ripples. T holds x and its square. b skews each range, since a loss is often flat over most of a
wide range and steep at one end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tuner.samplers.gp.features import Features
from tuner.space.parameters import Array

SIGNAL, ROUGH, TREND, NOISE, OFFSET, LENGTHS = range(6)
"""Places in the vector that is optimised and journalled. The skews follow the lengthscales."""
JITTER = 1e-11
"""The least noise, as a share of the prior variance, that keeps a Cholesky factor sound."""


class Hypers(NamedTuple):
    """A fitted kernel and warp. The first four are the variances s, q, a and that of the noise."""

    signal: float
    rough: float
    trend: float
    noise: float
    log_offset: float
    lengthscales: Array  # (D,)
    skews: Array  # (ranges,) the log of how much shorter the lengthscale is at the top of each

    @staticmethod
    def of(vector: Array, features: Features) -> Hypers:
        """From the vector of logarithms, in which the roughness is a share of the signal."""
        signal, share, trend, noise = np.exp(vector[:OFFSET]).tolist()
        skews = LENGTHS + features.groups
        lengths = np.exp(vector[LENGTHS:skews])[features.group]
        return Hypers(signal, signal * share, trend, noise, vector[OFFSET], lengths, vector[skews:])

    def scaled(self, points: Array) -> Array:
        """(m, D) points, moved so that the distance between two is r."""
        moved, count = points.copy(), len(self.skews)
        moved[:, :count] = np.expm1(self._rates * points[:, :count]) / self._rates
        return np.asarray(moved * (np.sqrt(5) / self.lengthscales))

    def by_skews(self, points: Array) -> Array:
        """(m, ranges) the derivative of each range's `scaled` column by its skew."""
        rates, count = self._rates, len(self.skews)
        power = rates * points[:, :count]
        slope = (power * np.exp(power) - np.expm1(power)) / rates**2
        return np.asarray(slope * (np.sqrt(5) / self.lengthscales[:count]))

    def stationary(self, distance: Array) -> tuple[Array, Array]:
        """The two Matern terms together at these r, and exp(-r)."""
        decay = np.exp(-distance)
        total = distance * (self.signal / 3)
        total += self.signal
        total *= distance
        total += self.signal + self.rough
        total *= decay
        return total, decay

    @property
    def _rates(self) -> Array:
        return np.where(abs(self.skews) < 1e-6, 1e-6, self.skews)  # b(x) = expm1(c x) / c


def trend_basis(points: Array, features: Features) -> Array:
    """(m, .) terms of a loss that is a sum over parameters, quadratic in each range."""
    squares = 3 * points[:, : len(features.ranges)] ** 2 - 0.25
    return np.concatenate([points, squares, np.full((len(points), 1), 0.5)], axis=1)
