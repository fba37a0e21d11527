"""The other tuners, each with its own default settings, on one of our spaces."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tuner.samplers import Goal, make_sampler
from tuner.space import Choice, Int, Range, Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

Loss = Callable[[Params], float]
Search = Callable[[Space, Loss, int, int, Params], None]
"""Calls the loss `trials` times, given (space, loss, trials, seed, first setting or {})."""


def optuna_setting(space: Space, trial: Any) -> Params:
    """Ask an Optuna trial for each active parameter."""

    def ask(name: str, parameter: Any) -> Any:
        if isinstance(parameter, Choice):
            return trial.suggest_categorical(name, parameter.options)
        suggest = trial.suggest_int if isinstance(parameter, Int) else trial.suggest_float
        return suggest(name, parameter.low, parameter.high, log=parameter.log)

    return space.walk(ask)


def optuna_study(sampler: str, seed: int) -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=seed))


def optuna_search(
    sampler: str, space: Space, loss: Loss, trials: int, seed: int, first: Params
) -> None:
    study = optuna_study(sampler, seed)
    if first:
        study.enqueue_trial(first)
    study.optimize(lambda trial: loss(optuna_setting(space, trial)), n_trials=trials)


def hyperopt_search(space: Space, loss: Loss, trials: int, seed: int, first: Params) -> None:
    """hyperopt's `tpe.suggest`, through the bridge. A noisy goal lets it repeat a setting."""
    sampler, goal, done = make_sampler("tpe"), Goal(noisy=True), list[Trial]()
    for number in range(trials):
        params = sampler.suggest(space, goal, done, 1, seed)[0].params
        params = first if first and not number else params
        value = loss(params)
        done.append(Trial(number, params, "complete" if math.isfinite(value) else "failed", value))


def random_search(space: Space, loss: Loss, trials: int, seed: int, first: Params) -> None:
    # A stream of its own: the seed's first draws are what place the optimum.
    drawn = space.draw(np.random.default_rng([seed, 2]).random((trials, len(space.names))))
    for number, codes in enumerate(drawn):
        loss(first if first and not number else space.decode(codes))


class Relaxation:
    """A space as a cube, as BoTorch's tutorials have it: one-hot choices and rounded integers."""

    def __init__(self, space: Space) -> None:
        self.space = space
        widths = [p.size if isinstance(p, Choice) else 1 for p in space.parameters.values()]
        self.width = sum(widths)
        self.columns = dict(
            zip(space.parameters, np.split(np.arange(self.width), np.cumsum(widths)), strict=False)
        )

    def setting(self, point: Array) -> Params:
        def read(name: str, parameter: Any) -> Any:
            part = point[self.columns[name]]
            return parameter.decode(part[0] if isinstance(parameter, Range) else part.argmax())

        return self.space.walk(read)

    def point(self, params: Params) -> Array:
        point = np.full(self.width, 0.5)
        for name, value in params.items():
            parameter, columns = self.space.parameters[name], self.columns[name]
            code = parameter.encode(value)
            point[columns] = code if isinstance(parameter, Range) else columns - columns[0] == code
        return point


def botorch_search(space: Space, loss: Loss, trials: int, seed: int, first: Params) -> None:
    """Ten Sobol points, then SingleTaskGP, fit_gpytorch_mll, log EI and optimize_acqf."""
    import torch
    from botorch.acquisition.analytic import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    cube = Relaxation(space)
    points = torch.quasirandom.SobolEngine(cube.width, True, seed).draw(10, dtype=torch.float64)
    if first:
        points[0] = torch.from_numpy(cube.point(first))
    losses = [loss(cube.setting(point.numpy())) for point in points]
    bounds = points.new_tensor([[0.0], [1.0]]).expand(2, cube.width)
    while len(losses) < trials:
        worst = max(filter(math.isfinite, losses))
        gains = -points.new_tensor(losses).nan_to_num(worst)[:, None]
        with warnings.catch_warnings(action="ignore"):
            model = SingleTaskGP(points, gains)
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            acquisition = LogExpectedImprovement(model, best_f=gains.max())
            point, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)
        points = torch.cat([points, point])
        losses.append(loss(cube.setting(point[0].numpy())))


PEERS: dict[str, Search] = {
    "Optuna GP": partial(optuna_search, "GPSampler"),
    "Optuna TPE": partial(optuna_search, "TPESampler"),
    "hyperopt TPE": hyperopt_search,
    "random": random_search,
    "BoTorch": botorch_search,
}
PACKAGES = {
    "Optuna GP": "optuna",
    "Optuna TPE": "optuna",
    "hyperopt TPE": "hyperopt",
    "BoTorch": "botorch",
}
