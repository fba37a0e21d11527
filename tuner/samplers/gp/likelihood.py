"""Fits the kernel and the warp together, by the marginal likelihood of the losses.

The gradient is in closed form: at these sizes autograd through GPyTorch would be nearly all
overhead. With K = s Matern(x / l) + a T T' + noise, where T holds x and its square,

    cost = z' K^-1 z / 2 + log |K| / 2 - sum log(dz / dloss) - log prior,
    d cost = trace((K^-1 - alpha alpha') dK) / 2,   alpha = K^-1 z.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.warp import Warp
from tuner.space.parameters import Array

OFFSET = 3
"""Where the warp's log offset is in the vector: after three variances, before the lengthscales."""
JITTER = 1e-11
"""The least noise, as a share of the prior variance, that keeps a Cholesky factor sound."""


class Hypers(NamedTuple):
    """A fitted kernel and warp. The first three are variances, in warped units."""

    signal: float
    trend: float
    noise: float
    log_offset: float
    lengthscales: Array  # (D,)

    @staticmethod
    def of(vector: Array, features: Features) -> Hypers:
        """From the vector of logarithms that is optimised and journalled."""
        values = np.exp(vector)
        return Hypers(values[0], values[1], values[2], vector[OFFSET], values[4:][features.group])


def trend_basis(points: Array, features: Features) -> Array:
    """(m, .) terms of a loss that is a sum over parameters, quadratic in each range."""
    squares = 3 * points[:, : len(features.ranges)] ** 2 - 0.25
    return np.concatenate([points, squares, np.full((len(points), 1), 0.5)], axis=1)


class Prior(NamedTuple):
    """Independent normal priors on the vector of logarithms, and its bounds."""

    mean: Array
    sd: Array
    low: Array
    high: Array


def prior_for(features: Features, noisy: bool, bend: bool) -> Prior:
    """Lengthscales are expected to grow as the root of the dimension, as distances do."""
    length = np.log(0.22) + np.log(max(features.groups - 1, 1)) / 2
    signal, trend = (0.0, 1.5, -7.0, 12.0), (-3.0, 2.0, -30.0, 8.0)
    noise = (-1.5, 1.5, -12.0, 2.0) if noisy else (-9.0, 4.0, -25.0, 1.0)
    offset = (0.0, 2.0, -5.0, 14.0) if bend else (3.0, 2.0, 1.0, 14.0)
    lengthscales = [(length, 1.0, -6.0, 5.0)] * (features.groups - 1)
    source = (1.5, 1.0, -2.0, 6.0)  # Looks and warm starts are trusted until they mislead.
    rows = [signal, trend, noise, offset, *lengthscales, source]
    return Prior(*np.array(rows).T)


class Evidence:
    """The cost of hyperparameters, given (n, D) points, their gaps, and the gaps' known errors."""

    def __init__(
        self, features: Features, points: Array, gaps: Array, errors: Array, prior: Prior
    ) -> None:
        self.features, self.prior, self.gaps, self.errors = features, prior, gaps, errors
        self.points = points - points[gaps.argmin()]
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
        hypers = Hypers.of(vector, self.features)
        values, stretch, known = self._warped(hypers.log_offset)
        scaled = self.points * (np.sqrt(5) / hypers.lengthscales)
        norms = np.einsum("ij,ij->i", scaled, scaled)
        squared = np.maximum(norms[:, None] + norms - 2 * scaled @ scaled.T, 0)
        distance = np.sqrt(squared)
        decay = hypers.signal * np.exp(-distance)
        falloff = (1 + distance) * decay
        matern = falloff + squared * decay / 3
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

        gradient = np.empty_like(vector)
        gradient[0] = (np.vdot(weight, matern) + JITTER * hypers.signal * spare.sum()) / 2
        gradient[1] = hypers.trend * np.vdot(weight, self.trend) / 2
        gradient[2] = hypers.noise * spare.sum() / 2
        nudge = 1e-6  # The warp costs O(n), so a difference quotient serves for its offset.
        values_on, stretch_on, known_on = self._warped(hypers.log_offset + nudge)
        change = alpha @ (values_on - values) + spare @ (known_on - known) / 2
        gradient[OFFSET] = (change - stretch_on + stretch) / nudge
        pull = weight * falloff
        by_column = pull.sum(axis=1) @ scaled**2 - np.einsum("ij,ij->j", scaled, pull @ scaled)
        gradient[4:] = np.bincount(self.features.group, by_column) / 3

        surprise = (vector - self.prior.mean) / self.prior.sd
        cost = whitened @ whitened / 2 + np.log(factor.diagonal()).sum() - stretch
        return float(cost + surprise @ surprise / 2), gradient + surprise / self.prior.sd

    def _warped(self, log_offset: float) -> tuple[Array, float, Array]:
        """The warped values, the log of the Jacobian, and the known noise variances."""
        warp = Warp(self.gaps, log_offset)
        slope = warp.slope(self.floored)
        return warp.values, np.log(slope).sum(), (slope * self.errors) ** 2
