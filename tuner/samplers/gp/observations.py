"""Trials as arrays: what was observed, with pruned trials, cheap looks and warm starts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np

from tuner.samplers.curves import read_curves
from tuner.samplers.goal import Goal
from tuner.samplers.table import TrialTable, encoded
from tuner.space.parameters import Array
from tuner.trial import Trial

FULL, LOOK, WARM_START = 0, 1, 2
"""Where an observation comes from."""


@dataclass(frozen=True)
class Observations:
    """What the models learn from.

    Attributes:
        trials: The n trials observed.
        codes: (n, d) their settings.
        outcomes: (n, k + l) the k objectives, then one column for each end of a limit, all
            signed so that lower is better.
        ceilings: (l,) what those last columns may not exceed.
        errors: (n,) the known standard error of the first objective, or zero.
        source: (n,) FULL, LOOK or WARM_START.
        failed: (f, d) the settings that failed.
        failed_at: Their trials' numbers.
        pending: (p, d) the settings still running.
    """

    trials: list[Trial]
    codes: Array
    outcomes: Array
    ceilings: Array
    errors: Array
    source: Array
    failed: Array
    failed_at: np.ndarray
    pending: Array

    @property
    def objectives(self) -> int:
        return self.outcomes.shape[1] - len(self.ceilings)

    @property
    def flat(self) -> bool:
        """Whether the observations are all alike, or too few to differ."""
        return bool((self.outcomes == self.outcomes[:1]).all())

    @property
    def feasible(self) -> np.ndarray:
        return np.asarray((self.outcomes[:, self.objectives :] <= self.ceilings).all(axis=1))

    @property
    def own(self) -> np.ndarray:
        """Which rows are the study's own full trials, or its cheap looks until it has one."""
        full = self.source == FULL
        return np.asarray(full if full.any() else self.source == LOOK)

    @cached_property
    def ranking(self) -> np.ndarray:
        """Rows from best to worst: those within the limits, then those nearest to them."""
        if not len(self.ceilings):
            return np.argsort(self.outcomes[:, 0], kind="stable")
        over = np.maximum(self.outcomes[:, self.objectives :] / 2 - self.ceilings / 2, 0)
        excess = (over / np.maximum(over.max(axis=0), 1e-300)).sum(axis=1)
        return np.lexsort((self.outcomes[:, 0], excess))

    @property
    def best(self) -> int:
        """The best row. A cheap look can flatter a setting, so it counts only if all are looks."""
        return int(self.ranking[(self.source[self.ranking] != LOOK).argmax()])

    def take(self, rows: np.ndarray) -> Observations:
        arrays = {
            name: getattr(self, name)[rows] for name in ("codes", "outcomes", "errors", "source")
        }
        return replace(self, trials=[self.trials[row] for row in rows], **arrays)


def read(
    table: TrialTable, goal: Goal, kept: np.ndarray, prior: Sequence[Trial] = ()
) -> Observations:
    """The history of a study's `kept` trials (a mask). Only scored trials count among `prior`."""
    earlier = [trial for trial in prior if trial.scored]
    pruned, failed = table.where("state", "pruned"), kept & table.where("state", "failed")
    observed = kept & (pruned | table.where("state", "complete"))
    rows, seen = np.flatnonzero(observed), [*earlier, *compress(table.trials, observed.tobytes())]

    def metric(name: str) -> Array:
        of = partial(goal.measured, name=name)
        return np.append([of(trial) for trial in earlier], table.column(("metric", name), of)[rows])

    ends = [
        (name, sign, sign * end)
        for name, limit in goal.limits.items()
        for sign, end in ((-1, limit.low), (1, limit.high))
        if math.isfinite(end)
    ]
    columns = [goal.sign * np.append([trial.value for trial in earlier], table.values[rows])]
    columns += [sign * metric(name) for name, sign in goal.other_objectives]
    columns += [sign * metric(name) for name, sign, _ in ends]
    outcomes = np.stack(columns, axis=1)
    source = np.append(
        [WARM_START] * len(earlier), np.where(table.where("share", 1)[rows], FULL, LOOK)
    )
    if pruned[rows].any():
        _forecast_pruned(table, goal, rows, outcomes[len(earlier) :])
    observed = Observations(
        trials=seen,
        codes=np.vstack([encoded(table.space, earlier), table.codes[rows]]),
        outcomes=outcomes,
        ceilings=np.array([ceiling for *_, ceiling in ends], dtype=float),
        errors=np.append([trial.stderr or 0.0 for trial in earlier], table.errors[rows]),
        source=source,
        failed=table.codes[failed],
        failed_at=np.flatnonzero(failed),
        pending=table.codes[kept & table.where("state", "running")],
    )
    finite = np.isfinite(outcomes).all(axis=1)
    observed = observed if finite.all() else observed.take(np.flatnonzero(finite))
    if observed.source.any():
        _align(observed)
    return observed


def _forecast_pruned(table: TrialTable, goal: Goal, rows: np.ndarray, outcomes: Array) -> None:
    """Give each pruned trial among `rows` the loss that it was heading for, in place.

    One that the objective or another library pruned, or that would probably have failed, counts as
    no better than the median of the complete trials, and as the worst if it has no curve. Its
    other metrics are their medians.
    """
    pruned = table.where("state", "pruned")[rows]
    complete = outcomes[~pruned & np.isfinite(outcomes).all(axis=1)]
    if not len(complete):
        outcomes[pruned] = np.nan
        return
    outcomes[pruned] = median = np.median(complete, axis=0)
    outcomes[pruned, 0] = worst = complete[:, 0].max()
    if curves := read_curves(table, goal):
        losses = np.nan_to_num(curves.losses, nan=worst)
        losses = np.where(curves.hopeful, losses, losses.clip(median[0]))
        # A setting that was promoted is known better from that later trial.
        outcomes[pruned, 0] = np.where(curves.latest, losses, np.nan)[rows[pruned]]


def _align(observed: Observations) -> None:
    """Put the objectives of cheap looks and of other studies on this study's scale, in place.

    The map is the line through the settings measured both ways. What it misses, the kernel
    learns from the source of each observation.
    """
    settings = list(map(bytes, observed.codes))
    full = {settings[row]: row for row in np.flatnonzero(observed.source == FULL)}
    shares = np.array([trial.share for trial in observed.trials])
    for share in np.unique(shares[observed.source != FULL]):
        rows = np.flatnonzero((observed.source != FULL) & (shares == share))
        paired = [row for row in rows if settings[row] in full]
        if not paired:
            continue
        twins = [full[settings[row]] for row in paired]
        for column in observed.outcomes.T[: observed.objectives]:
            with np.errstate(all="ignore"):
                mapped = _line(column[paired], column[twins], column[rows])
            if np.isfinite(mapped).all():
                column[rows] = mapped


def _line(given: Array, wanted: Array, values: Array) -> Array:
    """Map `values` by an increasing line that takes the better half of `given` near `wanted`."""
    slope = np.median(wanted / given) if (wanted * given > 0).all() else 1.0
    if len(given) > 2 and given.std() > 0 and np.corrcoef(given, wanted)[0, 1] > 0.5:
        slope = wanted.std() / given.std()
    better = given <= np.median(given)
    return np.asarray(slope * values + np.median(wanted[better] - slope * given[better]))
