"""A study's fitted surrogate, as a BoTorch model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuner.samplers.botorch.state import isolated
from tuner.samplers.goal import Goal
from tuner.samplers.gp.features import Features, features_of
from tuner.samplers.gp.kernel import JITTER, MAIN_RATE, Hyperparameters
from tuner.samplers.gp.models import Models
from tuner.samplers.gp.observations import Observations
from tuner.samplers.gp.outcome import Fits, OutcomeModel
from tuner.space import Space
from tuner.space.parameters import Array

with warnings.catch_warnings(action="ignore"):  # BoTorch uses torch.jit, which is deprecated.
    from botorch.models import SingleTaskGP
    from botorch.models.transforms.input import InputTransform
    from gpytorch import kernels, means, settings


class Surrogate:
    """A fitted BoTorch model, with the maps between its units and a study's.

    Attributes:
        model: Takes points of the unit cube, and predicts scores, of which higher is better.
    """

    def __init__(self, model: Any, space: Space, values: Callable[[Array], Array]) -> None:
        self.model, self._space, self._values = model, space, values

    def inputs(self, settings: Iterable[Mapping[str, Any]]) -> Tensor:
        """The model's (n, D) inputs for n settings."""
        space, features = self._space, features_of(self._space)
        codes = [space.encode(space.check(params)) for params in settings]
        points = features(np.reshape(codes, (len(codes), len(space.names))))
        return torch.from_numpy(features.in_unit_cube(points))

    def values(self, scores: Tensor) -> Tensor:
        """Scores in the objective's units. The map is monotone, so quantiles carry over."""
        return torch.as_tensor(self._values(scores.detach().numpy()))


def default_surrogate(space: Space, goal: Goal, observed: Observations, noisy: bool) -> Surrogate:
    """The default sampler's model of the first objective."""
    with isolated():
        outcome = Models(space, observed, Fits((), observed), noisy).objectives[0]
        model = single_task_gp(outcome)
    return Surrogate(model, space, lambda scores: goal.sign * outcome.losses(-scores))


def single_task_gp(outcome: OutcomeModel) -> Any:
    """The same posterior, negated, as a `SingleTaskGP` on GPyTorch's own kernels."""
    features, hypers = outcome.features, outcome.hypers
    inputs = torch.from_numpy(features.in_unit_cube(outcome.points))
    width, ranges = inputs.shape[1], len(features.ranges)

    def matern(nu: float, columns: range, length: float, variance: float) -> Any:
        kernel = kernels.ScaleKernel(kernels.MaternKernel(nu, active_dims=columns)).double()
        kernel.base_kernel.lengthscale = inputs.new_tensor(length)
        kernel.outputscale = inputs.new_tensor(variance)
        return kernel

    trend = kernels.LinearKernel(active_dims=range(width, 2 * width + ranges + 1)).double()
    trend.variance = inputs.new_tensor(hypers.trend)
    terms = [
        matern(2.5, range(width), math.sqrt(5), hypers.signal),
        matern(0.5, range(width), 1.0, hypers.rough),
        *(
            matern(1.5, range(at, at + 1), math.sqrt(3) / MAIN_RATE, hypers.main / ranges)
            for at in range(ranges if hypers.main else 0)
        ),
    ]
    kernel, transform = kernels.AdditiveKernel(*terms, trend), _KernelInputs(features, hypers)
    jitter = JITTER * kernel(transform(inputs), diag=True).detach()
    with settings.min_fixed_noise(double_value=0.0):
        model = SingleTaskGP(
            inputs,
            torch.from_numpy(-outcome.values)[:, None],
            (torch.from_numpy(outcome.noise) + jitter)[:, None],
            covar_module=kernel,
            mean_module=means.ZeroMean(),
            outcome_transform=None,
            input_transform=transform,
        )
    return model.eval()


class _KernelInputs(InputTransform):
    """From the unit cube to the warped and scaled inputs, followed by the terms of the trend."""

    transform_on_train = transform_on_eval = transform_on_fantasize = True

    def __init__(self, features: Features, hypers: Hyperparameters) -> None:
        super().__init__()
        self._low, self._span = torch.tensor(features.low), torch.tensor(features.span)
        self._rates = torch.tensor(hypers.rates)
        self._lengths = torch.tensor(hypers.lengthscales[: len(self._low)] / math.sqrt(5))

    def transform(self, X: Tensor) -> Tensor:
        points = self._low + self._span * X
        ranges, others = points.tensor_split([len(self._rates)], dim=-1)
        warped = torch.cat([torch.expm1(self._rates * ranges) / self._rates, others], dim=-1)
        constant = torch.full_like(points[..., :1], 0.5)
        return torch.cat([warped / self._lengths, points, 3 * ranges**2 - 0.25, constant], dim=-1)
