"""The Gaussian process as a BoTorch model, and all else that BoTorch supplies."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController
from torch import Tensor

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import JITTER, Hypers, trend_basis
from tuner.space.parameters import Array

with warnings.catch_warnings(action="ignore"):  # It uses torch.jit, which is deprecated.
    from botorch.acquisition.analytic import LogProbabilityOfImprovement, _log_ei_helper
    from botorch.models.model import Model
    from botorch.posteriors.torch import TorchPosterior

Score = Callable[[Array], Array]
"""From (m, D) points to (m,) logarithms of their worth."""

_LEAST_VARIANCE = 1e-12


class Surrogate(Model):
    """A zero-mean process conditioned on (n, D) points.

    It gives what `SingleTaskGP` gives for single points, but scores any number of them against
    one Cholesky factor. `values` is (n, S): S sets of observations that share the factor.
    """

    def __init__(
        self,
        features: Features,
        hypers: Hypers,
        points: Array,
        values: Array,
        noise: Array,
    ) -> None:
        super().__init__()
        self._kernel = _Kernel(features, hypers, points)
        self._factor = _cholesky(self._kernel.against(points)[0], torch.from_numpy(noise))
        self._whitened = self._whiten(torch.from_numpy(values))

    @property
    def num_outputs(self) -> int:
        return int(self._whitened.shape[1])

    def posterior(self, X: Tensor, *_: Any, **__: Any) -> TorchPosterior:
        """Independent normals of shape (m, 1, S), for points of shape (m, 1, D)."""
        mean, sd = self._moments(X[:, 0].numpy())
        normal = torch.distributions.Normal(mean[:, None], sd[:, None], validate_args=False)
        return TorchPosterior(normal)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The (m, S) means and (m, 1) standard deviations, without observation noise."""
        mean, sd = self._moments(points)
        return mean.numpy(), sd.numpy()

    def joint(self, points: Array) -> tuple[Array, Array]:
        """The (m,) mean of the first set, and a (m, m) square root of the covariance."""
        across = self._whiten(self._kernel.against(points)[0].T)
        prior, variance = self._kernel.moved_to(points).against(points)
        root = _cholesky(prior - across.T @ across, JITTER * variance)
        return (across.T @ self._whitened[:, 0]).numpy(), root.numpy()

    def _moments(self, points: Array) -> tuple[Tensor, Tensor]:
        covariance, variance = self._kernel.against(points)
        across = self._whiten(covariance.T)
        mean = across.T @ self._whitened
        variance = (variance - across.square_().sum(dim=0)).clamp_min_(_LEAST_VARIANCE)
        return mean, variance.sqrt_()[:, None]

    def _whiten(self, columns: Tensor) -> Tensor:
        whitened: Tensor = torch.linalg.solve_triangular(self._factor, columns, upper=False)
        return whitened


class _Kernel:
    """The prior covariance with a fixed set of points."""

    def __init__(self, features: Features, hypers: Hypers, points: Array) -> None:
        self._features, self._hypers = features, hypers
        self._scaled, self._basis = hypers.scaled(points), trend_basis(points, features)

    def moved_to(self, points: Array) -> _Kernel:
        return _Kernel(self._features, self._hypers, points)

    def against(self, points: Array) -> tuple[Tensor, Tensor]:
        """The (m, n) covariance, and the (m,) variance of the new points."""
        hypers, basis = self._hypers, trend_basis(points, self._features)
        scaled = hypers.scaled(points)
        covariance, _ = hypers.stationary(cdist(scaled, self._scaled))
        if hypers.main:
            covariance += hypers.main_effects(scaled, self._scaled)[0]
        covariance += basis @ (hypers.trend * self._basis.T)
        variance = hypers.trend * np.einsum("ij,ij->i", basis, basis)
        variance += hypers.signal + hypers.rough + hypers.main
        return torch.from_numpy(covariance), torch.from_numpy(variance)


def _cholesky(covariance: Tensor, noise: Tensor) -> Tensor:
    """The factor of covariance + diag(noise), with more jitter until rounding allows one."""
    jitter = JITTER * covariance.diagonal().abs()
    for _ in range(12):
        factor, failed = torch.linalg.cholesky_ex(covariance + torch.diag(noise + jitter))
        if not failed:
            return factor
        jitter = 10 * (jitter + _LEAST_VARIANCE)
    raise np.linalg.LinAlgError("The covariance of the trials is not positive definite.")


def chance_below(model: Surrogate, level: float) -> Score:
    """The log of the probability that the modelled value is below `level`."""
    best = torch.from_numpy(np.array(level, dtype=float))
    acquisition = LogProbabilityOfImprovement(model, best, maximize=False)
    return lambda points: acquisition.forward(torch.from_numpy(points)[:, None]).numpy()


def log_ei(mean: Array, sd: Array, best: Array | float) -> Array:
    """log E max(best - f, 0) for normal f, elementwise, exact far into the tail."""
    return np.asarray(_log_ei_helper(torch.from_numpy((best - mean) / sd)).numpy() + np.log(sd))


def open_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """The (b, k) lower and upper corners of boxes that tile what a front of losses leaves open."""
    with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
        from botorch.utils.multi_objective.box_decompositions import non_dominated

        gains, floor = torch.from_numpy(-front), torch.from_numpy(-reference)
        low, high = non_dominated.FastNondominatedPartitioning(floor, gains).get_hypercell_bounds()
    return -high.numpy(), -low.numpy()


_pools = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Small matrices are fastest on one thread, and sum in the same order on every machine."""
    threads = torch.get_num_threads()
    # Not inference mode: BoTorch caches constants, and those made in it break its other users.
    with _pools().limit(limits=1, user_api="blas"), torch.no_grad():
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
