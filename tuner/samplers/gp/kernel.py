"""The prior covariance of the warped loss at two points, and its hyperparameters.

    k(x, y) = (s (1 + r + r^2 / 3) + q) exp(-r) + m mean_j (1 + u_j) exp(-u_j) + a T(x) . T(y)

Here r = sqrt(5) |b(x) - b(y)| / l, and u_j is 1.4 times that distance along range j alone. The term
in s is Matern 5/2, for what is smooth, and that in q is Matern 1/2, for kinks and ripples. The term
in m is each range's main effect, which carries over to wherever the others are. T holds x and its
square. b warps each range, since a loss is often flat over most of a wide range and steep at one
end.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tuner.samplers.gp.features import Features
from tuner.space.parameters import Array

SIGNAL, ROUGH, MAIN, TREND, NOISE, OFFSET, LENGTHS = range(7)
"""Places in the vector that is fitted and stored. The input warps follow the lengthscales."""
JITTER = 1e-11
"""The least noise, as a share of the prior variance, that keeps a Cholesky factor sound."""
ABSENT = -30.0
"""The logarithm of a share that the kernel does not have."""
MAIN_RATE = 1.4


class Hyperparameters(NamedTuple):
    """A fitted kernel and warp. The first five are the variances s, q, m, a and the noise's."""

    signal: float
    rough: float
    main: float
    trend: float
    noise: float
    log_offset: float
    lengthscales: Array  # (D,)
    input_warps: Array  # (ranges,) the log of how much shorter each lengthscale is at the top

    @staticmethod
    def of(vector: Array, features: Features) -> Hyperparameters:
        """From the vector of logarithms, in which q and m are shares of the signal."""
        signal, rough, main, trend, noise = np.exp(vector[:OFFSET]).tolist()
        variances = signal, signal * rough, signal * main * (vector[MAIN] > ABSENT), trend, noise
        input_warps = LENGTHS + features.groups
        lengths = np.exp(vector[LENGTHS:input_warps])[features.group]
        return Hyperparameters(*variances, vector[OFFSET], lengths, vector[input_warps:])

    def scaled(self, points: Array) -> Array:
        """(m, D) points, moved so that the distance between two is r."""
        moved, count = points.copy(), len(self.input_warps)
        moved[:, :count] = np.expm1(self.rates * points[:, :count]) / self.rates
        return np.asarray(moved * (np.sqrt(5) / self.lengthscales))

    def by_input_warps(self, points: Array) -> Array:
        """(m, ranges) the derivative of each range's `scaled` column by its skew."""
        rates, count = self.rates, len(self.input_warps)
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

    def main_effects(self, left: Array, right: Array) -> tuple[Array, Array]:
        """The (m, n) term in m between `scaled` points, and exp(-u) as (ranges, m, n)."""
        along = np.abs(self._apart(left, right))
        decay = np.exp(-along)
        along += 1
        return np.einsum("jmn,jmn->mn", along, decay) * (self.main / len(along)), decay

    def main_slopes(self, scaled: Array, weight: Array) -> Array:
        """(n, ranges) each point's row of that term, summed with (ranges, n, n) weights that
        include exp(-u), and differentiated by the point."""
        pull = np.einsum("jmn,jmn->mj", self._apart(scaled, scaled), weight)
        return np.asarray(pull * (-MAIN_RATE * self.main / len(self.input_warps)))

    def _apart(self, left: Array, right: Array) -> Array:
        """(ranges, m, n) u, with its sign."""
        first, second = (
            MAIN_RATE * part.T[: len(self.input_warps)].copy() for part in (left, right)
        )
        return np.asarray(first[:, :, None] - second[:, None])

    @property
    def rates(self) -> Array:
        """(ranges,) c in the input warp b(x) = expm1(c x) / c, kept away from zero."""
        return np.where(abs(self.input_warps) < 1e-6, 1e-6, self.input_warps)


def trend_basis(points: Array, features: Features) -> Array:
    """(m, .) terms of a loss that is a sum over parameters, quadratic in each range."""
    squares = 3 * points[:, : len(features.ranges)] ** 2 - 0.25
    return np.concatenate([points, squares, np.full((len(points), 1), 0.5)], axis=1)
