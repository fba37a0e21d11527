"""The tasks outside OCO: test functions, COCO's bbob, and scikit-learn models.

Every test function is moved by the seed, so that its optimum is not where a sampler starts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tuner.space import Choice, Int, Real, Space
from tuner.space.parameters import Array
from tuner.trial import Params


@dataclass(frozen=True)
class Task:
    """A loss to minimise, given a setting and the run's seed; samplers see it plus `noise`."""

    name: str
    space: Space
    loss: Callable[[Params, int], float]
    aside: bool = False
    noise: float = 0.0


def branin(u: Array) -> float:
    x, y = 15 * u[0] - 5, 15 * u[1]
    valley = y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10 - 0.39788735)


def hartmann(u: Array) -> float:
    import torch
    from botorch.test_functions import Hartmann

    function = _cached(Hartmann, len(u))
    return float(function.evaluate_true(torch.from_numpy(u.clip(0, 1))) - function.optimal_value)


def levy(u: Array) -> float:
    w = 1 + (20 * u - 11) / 4
    inner = (w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2)
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return float(np.sin(np.pi * w[0]) ** 2 + inner.sum() + last)


def ackley(u: Array) -> float:
    x = 15 * u - 5
    bowl = -20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    return float(bowl - np.exp(np.mean(np.cos(2 * np.pi * x))) + 20 + np.e)


def camel(u: Array) -> float:
    x, y = 4 * u[0] - 2, 2 * u[1] - 1
    return float((4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + 4 * (y**2 - 1) * y**2 + 1.03162846)


@cache
def _cached(make: Callable[..., Any], *arguments: Any) -> Any:
    return make(*arguments)


def _cube(dimensions: int) -> Space:
    return Space({f"x{i:02}": Real(0, 1) for i in range(dimensions)})


def _point(params: Params) -> Array:
    return np.array([params[name] for name in sorted(params)], dtype=float)


def moved(function: Callable[[Array], float], dimensions: int, **keys: Any) -> Task:
    """`function` on the unit cube, each axis bent by a power that the seed draws."""

    def loss(params: Params, seed: int) -> float:
        powers = np.exp(np.random.default_rng(seed).uniform(-0.5, 0.5, dimensions))
        return function(_point(params) ** powers)

    name = f"{'noisy-' if 'noise' in keys else ''}{function.__name__}-{dimensions}"
    return Task(name, _cube(dimensions), loss, **keys)


def shifted_levy(dimensions: int) -> Task:
    """Levy's optimum is near the centre, too near for bending, so it is moved as bbob's are."""

    def loss(params: Params, seed: int) -> float:
        optimum = np.random.default_rng(seed).uniform(0.1, 0.9, dimensions)
        return levy(_point(params) - optimum + 0.55)

    return Task(f"levy-{dimensions}", _cube(dimensions), loss)


def bbob(name: str, number: int, dimensions: int, aside: bool = False) -> Task:
    """The gap to the optimum of a bbob function, whose instance is the seed."""

    def loss(params: Params, seed: int) -> float:
        from cocoex import BareProblem

        problem = _cached(BareProblem, "bbob", number, dimensions, seed + 1)
        return float(problem(10 * _point(params) - 5) - problem.best_value())

    return Task(f"bbob-{name}-{dimensions}", _cube(dimensions), loss, aside)


@cache
def _split(data: str) -> list[Array]:
    from sklearn import datasets, model_selection, preprocessing

    inputs, targets = getattr(datasets, f"load_{data}")(return_X_y=True)
    inputs = preprocessing.scale(inputs)
    targets = preprocessing.scale(targets) if data == "diabetes" else targets
    return list(model_selection.train_test_split(inputs, targets, train_size=200, random_state=0))


def _squared_error(model: Any, data: str) -> float:
    train, test, train_targets, test_targets = _split(data)
    return float(np.mean((model.fit(train, train_targets).predict(test) - test_targets) ** 2))


def svr(params: Params, seed: int) -> float:
    from sklearn.svm import SVR

    return _squared_error(SVR(**params), "diabetes")


def any_regressor(params: Params, seed: int) -> float:
    from sklearn import kernel_ridge, neighbors, tree

    keys = dict(params)
    make = {
        "neighbours": neighbors.KNeighborsRegressor,
        "tree": lambda **keys: tree.DecisionTreeRegressor(random_state=0, **keys),
        "ridge": kernel_ridge.KernelRidge,
    }[keys.pop("model")]
    return _squared_error(make(**keys), "breast_cancer")


def boosting(params: Params, seed: int) -> float:
    from sklearn.ensemble import GradientBoostingRegressor

    return _squared_error(GradientBoostingRegressor(random_state=0, **params), "diabetes")


_SVR = {
    "C": Real(1e-3, 1e2, log=True),
    "gamma": Real(1e-5, 10, log=True),
    "epsilon": Real(1e-3, 2, log=True),
}
_REGRESSORS = {
    "model": Choice(["neighbours", "tree", "ridge"]),
    "n_neighbors": Int(1, 100, log=True, when={"model": "neighbours"}),
    "weights": Choice(["uniform", "distance"], when={"model": "neighbours"}),
    "max_depth": Int(1, 12, when={"model": "tree"}),
    "min_samples_leaf": Int(1, 50, log=True, when={"model": "tree"}),
    "kernel": Choice(["rbf", "laplacian"], when={"model": "ridge"}),
    "alpha": Real(1e-5, 1e2, log=True, when={"model": "ridge"}),
    "gamma": Real(1e-5, 10, log=True, when={"model": "ridge"}),
}
_BOOSTING = {
    "n_estimators": Int(2, 16),
    "learning_rate": Real(0.01, 1, log=True),
    "max_depth": Int(1, 6),
    "min_samples_leaf": Int(1, 60, log=True),
    "subsample": Real(0.2, 1),
    "max_features": Choice(["sqrt", None]),
}


def general_tasks() -> list[Task]:
    """Twelve tasks, of which those marked `aside` played no part in tuning the sampler."""
    return [
        moved(branin, 2),
        moved(hartmann, 6),
        shifted_levy(10),
        moved(hartmann, 3, noise=0.2),
        bbob("rosenbrock", 8, 4),
        bbob("sphere", 1, 20),
        Task("sklearn-svr-3", Space(_SVR), svr),
        Task("sklearn-conditional-8", Space(_REGRESSORS), any_regressor),
        moved(ackley, 5, aside=True),
        moved(camel, 2, noise=0.1, aside=True),
        bbob("powers", 14, 8, aside=True),
        Task("sklearn-boosting-6", Space(_BOOSTING), boosting, aside=True),
    ]
