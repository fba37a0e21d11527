"""Fits the kernel and the warp together, by the marginal likelihood of the losses.

The gradient is in closed form: at these sizes autograd through GPyTorch would be nearly all
overhead. With K the covariance of the warped losses z, noise included,

    cost = z' K^-1 z / 2 + log |K| / 2 - sum log(dz / dloss) - log prior,
    d cost = trace((K^-1 - alpha alpha') dK) / 2,   alpha = K^-1 z.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import (
    ABSENT,
    JITTER,
    LENGTHS,
    MAIN,
    NOISE,
    OFFSET,
    ROUGH,
    SIGNAL,
    TREND,
    Hyperparameters,
    trend_basis,
)
from tuner.samplers.gp.warp import OutputWarp
from tuner.space.parameters import Array

_MAIN_BUDGET = 320
"""Main effects cost a pass for each range, so they end at this many observations times ranges."""


class Hyperprior(NamedTuple):
    """Independent normal priors on the vector of logarithms, its bounds, and the prior mean.

    `pessimism` sets that mean, as `OutputWarp` describes.
    """

    mean: Array
    sd: Array
    low: Array
    high: Array
    pessimism: float

    def admits(self, vector: Array) -> bool:
        """Whether a fit was made for a kernel with these terms. If not, none of it is right."""
        if len(vector) != len(self.mean):
            return False
        return bool(np.delete((self.low <= vector) & (vector <= self.high), OFFSET).all())


def hyperprior_for(
    features: Features, count: int, noisy: bool, bend: bool, borrowed: bool = False
) -> Hyperprior:
    """For `count` observations. Lengthscales grow as the root of the dimension, as distances do.

    Noise would be mistaken for roughness, main effects and warps, and so would the ways in which
    trials `borrowed` from another study differ, so either rules them out. Many ranges leave few
    trials for each, so their input warps are held closer. Far from all trials, the model hopes for
    more if no defaults have said where good settings lie.
    """
    plain, ranges = noisy or borrowed, len(features.ranges)
    hopeful = bend and not features.has_defaults
    length = np.log(0.25) + np.log(max(features.groups - 1, 1)) / 2
    signal, trend = (0.0, 1.5, -7.0, 12.0), (-1.0 if hopeful else -3.0, 2.0, -30.0, 8.0)
    absent = (ABSENT, 1.0, ABSENT, ABSENT)
    rough = absent if plain else (-7.0, 2.0, -14.0, 1.0)
    early = bend and not plain and 0 < ranges * count <= _MAIN_BUDGET
    main = (-0.2, 1.5, -14.0, 4.0) if early else absent
    noise = (-1.5, 1.5, -12.0, 2.0) if noisy else (-14.0, 4.0, -25.0, 1.0)
    offset = (1.5, 2.0, -5.0, 14.0) if bend else (3.0, 2.0, 1.0, 14.0)
    lengthscales = [(length, 1.0, -6.0, 5.0)] * (features.groups - 1)
    source = (1.5, 1.0, -2.0, 6.0)  # Looks and warm starts are trusted until they mislead.
    skew = (0.0, 1.0, 0.0, 0.0) if plain else (0.0, 3 * (8 / max(ranges, 8)) ** 2, -5.0, 5.0)
    rows = [signal, rough, main, trend, noise, offset, *lengthscales, source, *[skew] * ranges]
    mean, sd, low, high = np.array(rows).T
    return Hyperprior(mean, sd, low, high, pessimism=0.25 if hopeful else 0.55)


class MarginalLikelihood:
    """The cost of hyperparameters, given (n, D) points, their gaps, and the gaps' known errors."""

    def __init__(
        self, features: Features, points: Array, gaps: Array, errors: Array, prior: Hyperprior
    ) -> None:
        self.features, self.prior, self.gaps, self.errors = features, prior, gaps, errors
        self.points = points
        basis = trend_basis(points, features)
        self.trend = basis @ basis.T
        # The lowest loss would reward an ever smaller offset, so it counts as the runner-up.
        self.floored = np.maximum(gaps, gaps[gaps > 0].min()) if gaps.any() else gaps

    def fit(self, start: Array, steps: int) -> Array:
        """The best vector found from `start`."""
        low, high = self.prior.low, self.prior.high
        found = minimize(
            self,
            start.clip(low, high),
            jac=True,
            method="L-BFGS-B",
            bounds=list(zip(low, high, strict=True)),
            options={"maxfun": steps, "maxiter": steps, "ftol": 1e-5, "gtol": 0.05},
        )
        return np.asarray(found.x)

    def __call__(self, vector: Array) -> tuple[float, Array]:
        hypers = Hyperparameters.of(vector, self.features)
        values, stretch, known = self._warped(hypers.log_offset)
        scaled = hypers.scaled(self.points)
        scaled -= scaled[self.gaps.argmin()]  # Keeps the digits where trials are closest.
        distance = cdist(scaled, scaled)
        matern, decay = hypers.stationary(distance)
        if hypers.main:
            main, main_decay = hypers.main_effects(scaled, scaled)
            matern += main
        covariance = matern + hypers.trend * self.trend
        diagonal = np.einsum("ii->i", covariance)
        diagonal += JITTER * diagonal + hypers.noise + known
        factor, failed = lapack.dpotrf(covariance, lower=True)
        if failed:
            return 1e12, np.zeros_like(vector)
        root_inverse, _ = lapack.dtrtri(factor, lower=True)
        whitened = root_inverse @ values
        alpha = whitened @ root_inverse
        weight = root_inverse.T @ root_inverse - alpha[:, None] * alpha
        spare = weight.diagonal()

        gradient = np.zeros_like(vector)
        gradient[SIGNAL] = (np.vdot(weight, matern) + JITTER * hypers.signal * spare.sum()) / 2
        gradient[ROUGH] = hypers.rough * np.vdot(weight, decay) / 2
        gradient[TREND] = hypers.trend * np.vdot(weight, self.trend) / 2
        gradient[NOISE] = hypers.noise * spare.sum() / 2
        nudge = 1e-6  # The warp costs O(n), so a difference quotient serves for its offset.
        values_on, stretch_on, known_on = self._warped(hypers.log_offset + nudge)
        change = alpha @ (values_on - values) + spare @ (known_on - known) / 2
        gradient[OFFSET] = (change - stretch_on + stretch) / nudge
        # -dk/dr over r. The rough term has a kink at r = 0, where points do not pull each other.
        kink = np.divide(hypers.rough, distance, out=np.zeros_like(decay), where=distance > 1e-7)
        pull = weight * decay * ((1 + distance) * (hypers.signal / 3) + kink)
        by_point = pull @ scaled - pull.sum(axis=1)[:, None] * scaled
        if hypers.main:
            gradient[MAIN] = np.vdot(weight, main) / 2
            by_point[:, : len(main_decay)] += hypers.main_slopes(scaled, weight * main_decay)
        input_warps = LENGTHS + self.features.groups
        gradient[LENGTHS:input_warps] = -np.bincount(
            self.features.group, (by_point * scaled).sum(axis=0)
        )
        moves = hypers.by_input_warps(self.points)
        gradient[input_warps:] = (by_point[:, : len(hypers.input_warps)] * moves).sum(axis=0)

        surprise = (vector - self.prior.mean) / self.prior.sd
        cost = whitened @ whitened / 2 + np.log(factor.diagonal()).sum() - stretch
        return float(cost + surprise @ surprise / 2), gradient + surprise / self.prior.sd

    def _warped(self, log_offset: float) -> tuple[Array, float, Array]:
        """The warped values, the log of the Jacobian, and the known noise variances."""
        warp = OutputWarp(self.gaps, log_offset, self.prior.pessimism)
        slope = warp.slope(self.floored)
        return warp.values, np.log(slope).sum(), (slope * self.errors) ** 2
