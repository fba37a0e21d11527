"""What the fitted surrogate says about each parameter, for reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.samplers.goal import Goal
from tuner.samplers.gp.models import Models
from tuner.samplers.gp.observations import read
from tuner.samplers.gp.outcome import Fits
from tuner.samplers.gp.posterior import one_thread
from tuner.samplers.noise import is_noisy
from tuner.samplers.table import TrialTable
from tuner.space import Choice, Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

_SLICE_POINTS = 101
_MAX_SLICES = 12
_DRAWS = 512
_TOTAL_DRAWS = 8_192
_QUANTILES = 200


class Slice(NamedTuple):
    """The model along one parameter, the others held at the best trial, in the objective's units.

    `low` to `high` holds the true value with probability 0.95. It is skewed, since losses are
    warped. `acquisition` is the expected improvement on the best trial.
    """

    values: list[object]
    mean: Array
    low: Array
    high: Array
    acquisition: Array
    categorical: bool


class Explanation(NamedTuple):
    """The best setting, and each parameter's share of the effect, largest first.

    `slices` has the twelve most important of the parameters that are active in the best setting.
    """

    best: Params
    importances: dict[str, float]
    slices: dict[str, Slice]


@one_thread()
def explain(space: Space, goal: Goal, trials: Sequence[Trial]) -> Explanation | None:
    """The model of the first objective; None with under three scored trials, or if all tie."""
    table = TrialTable(space, trials)
    observed = read(table, goal, table.where("scored", True))
    if len(observed.trials) < 3 or observed.flat:
        return None
    models = Models(space, observed, Fits((), observed), is_noisy(table, goal))
    best = models.observed.trials[models.incumbents[0]].params
    importances = _importances(models)
    sliced = [name for name in importances if name in best][:_MAX_SLICES]
    return Explanation(
        best, importances, {name: _slice(models, goal, best, name) for name in sliced}
    )


def _slice(models: Models, goal: Goal, best: Params, name: str) -> Slice:
    from scipy.special import ndtri

    space, outcome = models.space, models.objectives[0]
    parameter = space.parameters[name]
    codes = np.union1d(
        parameter.snap(np.linspace(0, 1, _SLICE_POINTS)), parameter.encode(best[name])
    )
    values = [parameter.decode(code) for code in codes]
    settings = [space.encode(space.complete({**best, name: value})) for value in values]
    mean, sd = outcome.model.predict(models.features(np.array(settings)))
    # Equally likely quantiles carry the normal distribution back through the warp. Nothing is
    # drawn as worse than the worst trial by more than the trials' span: that would be all warp.
    ceiling = outcome.warped(
        2 * np.ptp(models.observed.outcomes[:, 0] / 2) + outcome.losses(outcome.values.max())
    )
    shocks = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    losses = outcome.losses(np.minimum(mean + sd * shocks, ceiling))
    incumbent = outcome.losses(models.expected[models.incumbents[0], 0])
    gain = np.maximum(incumbent - losses, 0).mean(axis=1)
    shown = goal.sign * losses
    low, high = np.quantile(shown, [0.025, 0.975], axis=1)
    size = np.abs(shown).max() or 1.0  # A sum of huge losses would overflow.
    return Slice(
        [space.to_json({name: value})[name] for value in values],
        size * (shown / size).mean(axis=1),
        low,
        high,
        gain,
        isinstance(parameter, Choice),
    )


def _importances(models: Models) -> dict[str, float]:
    """Sobol's total effects on the model's warped mean, by Jansen's formula, scaled to sum to 1.

    A parameter's effect is half the mean squared change when it alone is drawn again.
    """
    space, outcome = models.space, models.objectives[0]
    width = len(space.names)
    draws = min(_DRAWS, _TOTAL_DRAWS // width)
    first, second = np.random.default_rng(0).random((2, draws, width))
    mixed = np.where(
        np.eye(width + 1, width, dtype=bool)[:, None], second, first
    )  # Last: no change.
    points = models.features(space.unconstrained.draw(mixed.reshape(-1, width)))
    means = outcome.mean(points).reshape(width + 1, draws)
    changes = ((means[:-1] - means[-1]) ** 2).mean(axis=1)
    effects = {
        name: change
        for name, change in zip(space.names, changes, strict=True)
        if space.parameters[name].size != 1
    }
    total = sum(effects.values())
    ranked = sorted(effects, key=lambda name: -effects[name])
    return {name: float(effects[name] / total) if total else 1 / len(ranked) for name in ranked}
