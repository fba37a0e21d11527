"""A model of learning curves, which forecasts the final value of a run that was cut short.

Curves are read at five *rungs*, from a tenth of the steps to about two thirds, as their gaps to a
reference: the best complete curve. The gap at each rung is predicted from the gap at the one
before, its trend and the setting, by ordinary kriging on all curves that got that far. Chained to
the end, this is the autoregressive multi-fidelity model of Kennedy and O'Hagan (2000). The
variogram is linear, so there is no hyperparameter to fit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tuner.samplers.goal import Goal
from tuner.samplers.gp.features import features_of
from tuner.samplers.table import TrialTable
from tuner.space.parameters import Array
from tuner.trial import FORECAST, Trial

RUNGS = (0.095, 0.15, 0.25, 0.38, 0.61)
"""Shares of the steps. The first rung only gives the second its trend."""
_SMOOTHING = np.linspace(0.8, 1, 16)
"""A curve is read as its mean over these shares of a rung's step, which damps its noise."""
_TREND = 0.3
"""The share of a gap's trend, against the logarithm of the step, that is assumed to go on."""
_LINEAR = 4.0
"""Gaps beyond this many times the median one are compressed, so a diverged run spoils nothing."""
_ALIKE = 0.05
"""Runs have not yet parted at a rung whose typical gap is under this share of a later rung's."""
_SETTING_WEIGHT = 0.2
_MAX_CURVES = 60
_HUGE = 1e150


class Reference(NamedTuple):
    """The curve that others are measured against, and the steps of its rungs and of its end."""

    sign: float
    steps: Array
    values: Array
    rungs: Array

    @staticmethod
    def of(trial: Trial, sign: float) -> Reference:
        steps, values = _arrays(trial.steps, trial.intermediate)
        rungs: list[float] = []
        for share in RUNGS:
            later = steps[(steps >= share * steps[-1]) & (steps > max(rungs, default=0))]
            rungs += later[later < steps[-1]][:1].tolist()
        return Reference(sign, steps, values, np.array([*rungs, steps[-1]]))

    def gap(self, steps: Sequence[float], values: Sequence[float], rung: int) -> float:
        """How far a curve is behind at a rung. Past its last step, it stays as far behind."""
        own_steps, own = _arrays(steps, values)
        # At the curve's own steps, since a straight line between sparse reports would err.
        gaps = self.sign * (own - np.interp(own_steps, self.steps, self.values))
        return float(np.interp(_SMOOTHING * self.rungs[rung], own_steps, gaps).mean())


class CurveModel:
    """Forecasts final losses. It is small, so it can travel to a worker with a trial.

    Args:
        loss: The final loss of the reference.
        gaps: (n, rungs + 1) the gaps of n curves at each rung and at the end; NaN where unknown.
        points: (n, D) their settings.

    Attributes:
        losses: (n,) the final loss of each of those curves, as measured or as forecast.
        doubts: For each rung, by how much a forecast from there must differ from another loss to
            be believed. It is zero once the complete curves show that the rung foretells the end.
    """

    def __init__(self, reference: Reference, loss: float, gaps: Array, points: Array) -> None:
        self.reference, self._loss = reference, loss
        known = ~np.isnan(gaps)
        self._unit = _LINEAR * _typical(gaps[np.arange(len(gaps)), known.sum(axis=1) - 1]) or 1.0
        self._links: dict[int, _Kriging] = {}
        levels = np.arcsinh(gaps / self._unit)
        for rung in range(1, gaps.shape[1] - 1):
            rows = np.flatnonzero(known[:, rung + 1])[-_MAX_CURVES:]
            inputs, expected = self._inputs(levels[rows], points[rows], rung)
            self._links[rung] = _Kriging.of(inputs, levels[rows, rung + 1] - expected)
        self.losses = self._completed(levels, points)
        complete = levels[known[:, -1]]
        spreads = [_typical(column) for column in gaps.T]
        self.doubts = [self._doubt(complete, spreads, rung) for rung in range(gaps.shape[1] - 1)]

    def forecast(
        self, steps: Sequence[float], values: Sequence[float], point: Array, rung: int
    ) -> float:
        """The final loss of a running trial at `point`, whose curve has reached this rung."""
        gaps = np.full((1, len(self.reference.rungs)), np.nan)
        gaps[0, : rung + 1] = [self.reference.gap(steps, values, at) for at in range(rung + 1)]
        return float(self._completed(np.arcsinh(gaps / self._unit), point[None])[0])

    def _inputs(self, levels: Array, points: Array, rung: int) -> tuple[Array, Array]:
        """What the next rung is predicted from, and its level if the trend alone went on."""
        before, after = np.diff(np.log(self.reference.rungs[rung - 1 : rung + 2]))
        level, trend = levels[:, rung], (levels[:, rung] - levels[:, rung - 1]) / before
        inputs = np.column_stack([level, trend, _SETTING_WEIGHT * points])
        return inputs, level + _TREND * trend * after

    def _completed(self, levels: Array, points: Array) -> Array:
        """The final losses, after each unknown level has been predicted from those before it."""
        levels = levels.copy()
        for rung, link in self._links.items():
            rows = np.isnan(levels[:, rung + 1])
            inputs, expected = self._inputs(levels[rows], points[rows], rung)
            levels[rows, rung + 1] = expected + link.predict(inputs)
        return np.asarray(self._loss + self._unit * np.sinh(levels[:, -1].clip(-300, 300)))

    def _doubt(self, complete: Array, spreads: list[float], rung: int) -> float:
        """A rung may lie in a warm-up where all runs are alike, or may favour the wrong ones."""
        early, final = complete[:, rung], complete[:, -1]
        if early.std() > 0.1 * final.std() > 0 and np.corrcoef(early, final)[0, 1] > 0.5:
            return 0.0
        if spreads[rung] < _ALIKE * max(spreads[rung:]):
            return math.inf
        _, steps, values, rungs = self.reference
        to_come = abs(values[-1] - np.interp(rungs[rung], steps, values))
        misleads = (early - early.mean()) @ final < 0
        return float(max(to_come * (1 if misleads else 0.25), self._unit * np.ptp(final - early)))


class Curves(NamedTuple):
    """What a study's learning curves foretell.

    Attributes:
        losses: (n,) the forecast for each pruned trial. It is NaN for other trials, and for one
            that has no curve.
        latest: (n,) whether no later trial has had the same setting.
        hopeful: (n,) whether this model pruned the trial, and it would probably have finished.
    """

    model: CurveModel
    losses: Array
    latest: np.ndarray
    hopeful: np.ndarray


def read_curves(table: TrialTable, goal: Goal) -> Curves | None:
    """Fit the model to a study's finished curves; None until a long enough one is complete."""
    first, last = table.column("first step", _first_step), table.column("last step", last_step)
    scored, pruned = (table.where("scored", True), table.where("state", "pruned")) & (last > 0)
    if not scored.any():
        return None
    losses = goal.sign * table.values.clip(-_HUGE, _HUGE)
    # The curve of a trial that was resumed from a checkpoint lacks its beginning.
    whole = scored & (first <= np.median(first[scored]))
    leader = table.trials[int(np.where(whole, losses, np.inf).argmin())]
    reference = Reference.of(leader, goal.sign)
    if len(reference.rungs) < 3:
        return None
    newest = np.zeros(len(last), dtype=int)
    np.maximum.at(newest, table.settings, np.arange(len(last)))
    latest = newest[table.settings] == np.arange(len(last))
    rows = np.flatnonzero(scored | pruned)
    columns = [
        table.column(("gap", id(leader), leader.value, rung), partial(_gap, reference, rung))
        for rung in range(len(reference.rungs) - 1)
    ]
    gaps = np.column_stack([*columns, np.where(scored, losses - losses[leader.number], np.nan)])
    points = features_of(table.space)(table.codes[rows])
    model = CurveModel(reference, losses[leader.number], gaps[rows], points)
    forecasts = np.full(len(last), np.nan)
    forecasts[rows] = model.losses
    hopeful = (table.column("forecast", has_forecast) > 0) & ~_doomed(table, pruned, last)
    return Curves(model, np.where(pruned, forecasts, np.nan), latest, hopeful)


def _doomed(table: TrialTable, pruned: np.ndarray, last: Array) -> np.ndarray:
    """(n,) the pruned trials whose two nearest neighbours, of those not pruned, failed on the way.

    Settings that diverge late often lead early, and would draw the whole search to them. One
    failure alone may be a fluke.
    """
    failed, doomed = table.where("state", "failed") & (last > 0), np.zeros_like(pruned)
    if failed.sum() > 1:
        ended = np.flatnonzero(failed | table.where("scored", True))[-_MAX_CURVES:]
        points = features_of(table.space)(table.codes)
        nearest = ended[_distances(points[pruned], points[ended]).argsort(axis=1)[:, :2]]
        doomed[pruned] = (failed[nearest] & (last[nearest] >= last[pruned, None])).all(axis=1)
    return doomed


def has_forecast(trial: Trial) -> bool:
    """Whether this model pruned the trial. An objective that prunes itself has its own reasons."""
    return trial.state == "pruned" and FORECAST in trial.metrics


def last_step(trial: Trial) -> float:
    """The step of a trial's last intermediate value, or zero."""
    return trial.steps[-1] if trial.steps else len(trial.intermediate)


def _first_step(trial: Trial) -> float:
    return trial.steps[0] if trial.steps else 1


def _gap(reference: Reference, rung: int, trial: Trial) -> float:
    """NaN if the trial was pruned before the rung. Every curve counts as reaching the first two."""
    reached = rung < 2 or trial.scored or last_step(trial) >= reference.rungs[rung]
    if trial.state == "running" or not (trial.intermediate and reached):
        return math.nan
    return reference.gap(trial.steps, trial.intermediate, rung)


def _typical(gaps: Array) -> float:
    """The median size of the gaps that are known and not zero, or else zero."""
    sizes = abs(gaps[abs(gaps) > 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _arrays(steps: Sequence[float], values: Sequence[float]) -> tuple[Array, Array]:
    return np.array(steps or range(1, len(values) + 1), float), np.clip(values, -_HUGE, _HUGE)


class _Kriging(NamedTuple):
    """Ordinary kriging with a linear variogram: a constant plus a weighted sum of distances."""

    inputs: Array
    weights: Array

    @staticmethod
    def of(inputs: Array, targets: Array) -> _Kriging:
        count = len(inputs)
        system = np.ones((count + 1, count + 1))
        # The nugget lets two equal inputs have different targets.
        system[:count, :count] = _distances(inputs, inputs) - 1e-6 * np.eye(count)
        system[count, count] = 0
        return _Kriging(inputs, np.linalg.solve(system, np.append(targets, 0)))

    def predict(self, inputs: Array) -> Array:
        return np.asarray(_distances(inputs, self.inputs) @ self.weights[:-1] + self.weights[-1])


def _distances(left: Array, right: Array) -> Array:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(left, right))
