"""One step of Bayesian optimisation with BoTorch: fit the models, and rate candidate settings."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tuner.errors import InputError
from tuner.samplers.botorch.state import isolated
from tuner.samplers.botorch.surrogate import Surrogate
from tuner.samplers.goal import Goal
from tuner.samplers.gp.acquisition import distance_from
from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import Observations
from tuner.samplers.gp.optimiser import Optimiser
from tuner.samplers.gp.outcome import thinned
from tuner.samplers.gp.warp import Gaps
from tuner.space import Space
from tuner.space.parameters import Array

with warnings.catch_warnings(action="ignore"):  # BoTorch uses torch.jit, which is deprecated.
    from botorch.acquisition.analytic import LogExpectedImprovement, LogProbabilityOfImprovement
    from botorch.acquisition.logei import qLogNoisyExpectedImprovement
    from botorch.exceptions import ModelFittingError
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.utils.multi_objective.scalarization import get_chebyshev_scalarization
    from gpytorch.kernels import Kernel
    from gpytorch.mlls import ExactMarginalLogLikelihood
    from gpytorch.models import ExactGP


class Scores:
    """Losses as BoTorch wants them: standardised, with higher better and outliers cut down."""

    def __init__(self, losses: Array) -> None:
        self._gaps = Gaps(losses)
        gaps = self._gaps.of(losses)
        largest = gaps.max() or 1.0  # Dividing by it keeps the squares finite.
        self._mean, self._sd = gaps.mean(), largest * (gaps / largest).std(ddof=1) or 1.0

    def of(self, losses: Array) -> Array:
        return np.asarray((self._mean - self._gaps.of(losses)) / self._sd)

    def losses(self, scores: Array) -> Array:
        return self._gaps.losses(self._mean - self._sd * scores)


class BoTorchLoop:
    """A user's choice of parts, as `BoTorchSampler` describes them, on one space."""

    def __init__(
        self,
        space: Space,
        model: Callable[..., Any] = SingleTaskGP,
        acquisition: Callable[..., Any] | None = None,
        kernel: Any = None,
    ) -> None:
        self._space, self._features = space, features_of(space)
        self._model, self._acquisition, self._kernel = model, acquisition, kernel

    def rehearse(self) -> None:
        """Run the parts on random data, so that any that cannot work is refused before a trial."""
        rng = np.random.default_rng(0)
        codes = self._space.draw(rng.random((8, len(self._space.names))))
        points, scores = self._features(codes), rng.standard_normal(len(codes))
        if self._space.size != 1:
            with isolated():
                self._rate(self._gain(points, scores, scores.max(), points[:0], False), points)

    def candidates(self, observed: Observations, noisy: bool, rng: np.random.Generator) -> Array:
        """The (m, d) codes of settings, from the highest acquisition value to the lowest.

        A failed trial counts as the worst. Each limit has a model of its own, and the log of the
        chance of keeping it is added to the acquisition value.
        """
        observed, features = thinned(observed, observed.ranking), self._features
        failed = observed.failed[-len(observed.codes) :]
        points, pending = features(np.vstack([observed.codes, failed])), features(observed.pending)
        outcomes = np.pad(observed.outcomes, [(0, len(failed)), (0, 0)], mode="maximum").T
        count, terms = observed.objectives, []
        with isolated(int(rng.integers(2**63))):
            for column, ceiling in zip(outcomes[count:], observed.ceilings, strict=True):
                scale = Scores(np.append(column, ceiling))
                model, level = self._fit(points, scale.of(column)), scale.of(np.array(ceiling))
                terms.append(LogProbabilityOfImprovement(model, torch.tensor(level)))
            scores = _scalarised([Scores(column).of(column) for column in outcomes[:count]], rng)
            if len(feasible := np.flatnonzero(observed.feasible)):
                terms.append(self._gain(points, scores, scores[feasible].max(), pending, noisy))

            def value(candidates: Array) -> Array:
                total = np.sum([self._rate(term, candidates) for term in terms], axis=0)
                return np.asarray(total + distance_from(pending)(candidates))

            order = np.lexsort((-scores[: len(observed.codes)], ~observed.feasible))
            optimiser = Optimiser(self._space, features, observed.codes[order], rng)
            return optimiser.run(value, np.ones(len(self._space.names)))[0]

    def surrogate(self, goal: Goal, observed: Observations) -> Surrogate:
        """The model of the first objective."""
        observed = thinned(observed, observed.ranking)
        scale = Scores(losses := observed.outcomes[:, 0])
        with isolated():
            model = self._fit(self._features(observed.codes), scale.of(losses))
        return Surrogate(model, self._space, lambda scores: goal.sign * scale.losses(scores))

    def _fit(self, points: Array, scores: Array) -> Any:
        inputs, kernel = self._inputs(points), self._kernel
        with _blaming(f"model, on inputs of {inputs.shape[1]} columns,"):
            keywords = {}
            if isinstance(kernel, Kernel):
                keywords["covar_module"] = deepcopy(kernel)
            elif kernel is not None:
                is_class = isinstance(getattr(kernel, "func", kernel), type)
                keywords["covar_module"] = kernel() if is_class else kernel(inputs.shape[1])
            model = self._model(inputs, torch.from_numpy(scores[:, None].copy()), **keywords)
            if model.training and isinstance(model, ExactGP):
                with suppress(ModelFittingError):  # Its initial hyperparameters then serve.
                    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            elif model.training and list(model.parameters()):
                raise TypeError(
                    "only exact GPs are fitted for you. Give a function that fits the model and "
                    "returns model.eval()"
                )
            return model.eval()

    def _gain(self, points: Array, scores: Array, best: float, pending: Array, noisy: bool) -> Any:
        """The acquisition function of the objective.

        One that takes no `X_pending` gets a model that has seen its own mean at the running trials
        (the kriging believer of Ginsbourger et al. 2010).
        """
        model, running = self._fit(points, scores), self._inputs(pending)
        usual = qLogNoisyExpectedImprovement if noisy else LogExpectedImprovement
        build = self._acquisition or usual
        with _blaming("acquisition"):
            wanted = inspect.signature(build).parameters
            if len(running) and "X_pending" not in wanted:
                with suppress(NotImplementedError), torch.no_grad():
                    believed = model.posterior(running).mean
                    model = model.condition_on_observations(running, believed)
            offered = {
                "best_f": torch.tensor(best, dtype=torch.float64),
                "X_baseline": self._inputs(points),
                "X_pending": running if len(running) else None,
            }
            return build(model, **{name: offered[name] for name in offered if name in wanted})

    def _rate(self, acquisition: Any, points: Array) -> Array:
        with _blaming("acquisition"), torch.no_grad():
            values = acquisition(self._inputs(points)[:, None])
            return np.asarray(values.reshape(len(points)).numpy(), dtype=float)

    def _inputs(self, points: Array) -> Tensor:
        return torch.from_numpy(self._features.in_unit_cube(points))


def _scalarised(scores: list[Array], rng: np.random.Generator) -> Array:
    """Several objectives as one, under new random weights for each trial (Knowles 2006)."""
    if len(scores) == 1:
        return scores[0]
    weights = torch.from_numpy(rng.dirichlet(np.ones(len(scores))))
    table = torch.from_numpy(np.stack(scores, axis=1))
    losses = -get_chebyshev_scalarization(weights, table)(table).numpy()
    return Scores(losses).of(losses)


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"BoTorchSampler's {part} failed with {type(error).__name__}: {error}\n"
            "The model is called as model(train_X, train_Y), a function for a kernel as "
            "kernel(columns), and the acquisition as acquisition(model), with best_f, X_baseline "
            "and X_pending if it names them. It must rate one point at a time. Bind any other "
            "argument with functools.partial."
        ) from error
