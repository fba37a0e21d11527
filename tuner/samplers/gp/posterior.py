"""The posterior of the Gaussian process, and the normal distribution's expected improvement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist
from scipy.special import erfcx, log_ndtr
from threadpoolctl import ThreadpoolController

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import JITTER, Hyperparameters, trend_basis
from tuner.space.parameters import Array

Acquisition = Callable[[Array], Array]
"""From (m, D) points to (m,) logarithms of their worth."""

_LEAST_VARIANCE = 1e-12


class Posterior:
    """A zero-mean process conditioned on (n, D) points.

    It gives what `SingleTaskGP` gives for single points, but scores any number of them against
    one Cholesky factor. `values` is (n, S): S sets of observations that share the factor.
    """

    def __init__(
        self,
        features: Features,
        hypers: Hyperparameters,
        points: Array,
        values: Array,
        noise: Array,
    ) -> None:
        self._kernel = _Kernel(features, hypers, points)
        self._factor = _cholesky(self._kernel.against(points)[0], noise)
        self._whitened = self._whiten(values)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The (m, S) means and (m, 1) standard deviations, without observation noise."""
        covariance, variance = self._kernel.against(points)
        across = self._whiten(covariance.T)
        variance -= np.einsum("nm,nm->m", across, across)
        return across.T @ self._whitened, np.sqrt(np.maximum(variance, _LEAST_VARIANCE))[:, None]

    def joint(self, points: Array) -> tuple[Array, Array]:
        """The (m,) mean of the first set, and a (m, m) square root of the covariance."""
        across = self._whiten(self._kernel.against(points)[0].T)
        prior, variance = self._kernel.moved_to(points).against(points)
        root = _cholesky(prior - across.T @ across, JITTER * variance)
        return across.T @ self._whitened[:, 0], root

    def _whiten(self, columns: Array) -> Array:
        return np.asarray(blas.dtrsm(1.0, self._factor, columns, lower=True))


class _Kernel:
    """The prior covariance with a fixed set of points."""

    def __init__(self, features: Features, hypers: Hyperparameters, points: Array) -> None:
        self._features, self._hypers = features, hypers
        self._scaled, self._basis = hypers.scaled(points), trend_basis(points, features)

    def moved_to(self, points: Array) -> _Kernel:
        return _Kernel(self._features, self._hypers, points)

    def against(self, points: Array) -> tuple[Array, Array]:
        """The (m, n) covariance, and the (m,) variance of the new points."""
        hypers, basis = self._hypers, trend_basis(points, self._features)
        scaled = hypers.scaled(points)
        covariance, _ = hypers.stationary(cdist(scaled, self._scaled))
        if hypers.main:
            covariance += hypers.main_effects(scaled, self._scaled)[0]
        covariance += basis @ (hypers.trend * self._basis.T)
        variance = hypers.trend * np.einsum("ij,ij->i", basis, basis)
        variance += hypers.signal + hypers.rough + hypers.main
        return covariance, variance


def _cholesky(covariance: Array, noise: Array) -> Array:
    """The factor of covariance + diag(noise), with more jitter until rounding allows one."""
    jitter = JITTER * np.abs(covariance.diagonal())
    for _ in range(12):
        factor, failed = lapack.dpotrf(covariance + np.diag(noise + jitter), lower=True)
        if not failed:
            return np.asarray(factor)
        jitter = 10 * (jitter + _LEAST_VARIANCE)
    raise np.linalg.LinAlgError("The covariance of the trials is not positive definite.")


def chance_below(model: Posterior, level: float) -> Acquisition:
    """The log of the probability that the modelled value is below `level`."""

    def score(points: Array) -> Array:
        mean, sd = model.predict(points)
        return np.asarray(log_ndtr((level - mean) / sd)[:, 0])

    return score


def log_ei(mean: Array, sd: Array, best: Array | float) -> Array:
    """log E max(best - f, 0) for normal f, elementwise, exact far into the tail.

    With u = (best - mean) / sd and Mills' ratio R, the expectation is sd times
    max(u, 0) + pdf(u) (1 - |u| R(|u|)). The last factor tends to 1 / u^2, which replaces it where
    the subtraction would lose its digits (Ament et al. 2023).
    """
    gain = (best - mean) / sd
    size = np.minimum(np.abs(gain), 1e150)
    exact = 1 - size * np.sqrt(np.pi / 2) * erfcx(size / np.sqrt(2))
    factor = np.where(size < 1e4, exact, 1 / np.maximum(size, 1) ** 2)
    tail = np.log(factor) - size**2 / 2 - np.log(2 * np.pi) / 2
    return np.asarray(np.log(gain + np.exp(tail), out=tail, where=gain > 0) + np.log(sd))


_pools = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Small matrices are fastest on one thread, and sum in the same order on every machine."""
    with _pools().limit(limits=1, user_api="blas"):
        yield
