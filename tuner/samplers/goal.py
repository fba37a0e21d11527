"""What a study seeks: a direction, perhaps several objectives, and limits on other metrics."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import InputError
from tuner.space.parameters import Array, is_finite
from tuner.trial import VALUE_KEYS, Result, Trial

MAX_OBJECTIVES = 8
MAX_LIMITS = 32
_SIGNS = {"minimize": 1.0, "maximize": -1.0}


class Limit(NamedTuple):
    """The range, ends included, in which a metric must lie."""

    low: float = -math.inf
    high: float = math.inf


class Deadline(NamedTuple):
    """What is left of a `timeout`, in seconds and as a share, and of each worker's trials."""

    seconds_left: float
    share_left: float
    trials_left: float


class Goal:
    """What is sought.

    Args:
        direction: "minimize" or "maximize".
        objectives: Metrics to trade against each other: a list of names, each taken in
            `direction`, or a dict from name to direction. A trial's value is the first.
        limits: For each metric a number, meaning "at most"; `{"min": a, "max": b}` with either
            end; or a pair `(a, b)` with None for an open end.
        noisy: Whether one setting can score differently twice. None leaves it to be noticed.
    """

    def __init__(
        self,
        direction: str = "minimize",
        objectives: Sequence[str] | Mapping[str, str] | None = None,
        limits: Mapping[str, Any] | None = None,
        noisy: bool | None = None,
    ) -> None:
        if noisy not in (None, True, False):
            raise InputError(f"noisy = {noisy!r} is neither True nor False. Give one of them.")
        self.objectives = _objectives(objectives, _direction("direction", direction))
        self.direction = next(iter(self.objectives.values()), direction)
        self.limits = _limits(limits)
        self.noisy = noisy
        self.deadline: Deadline | None = None

    def under(self, deadline: Deadline | None) -> Goal:
        """The same goal, with so much time to reach it."""
        goal = copy(self)
        goal.deadline = deadline
        return goal

    @property
    def sign(self) -> float:
        """What a trial's value is multiplied by to give a loss."""
        return _SIGNS[self.direction]

    @property
    def value_label(self) -> str:
        """What to call a trial's value, for want of a better name."""
        return next(iter(self.objectives), "loss" if self.sign > 0 else "value")

    @property
    def other_objectives(self) -> list[tuple[str, float]]:
        """The name and the sign of each objective after the first."""
        return [(name, _SIGNS[way]) for name, way in self.objectives.items()][1:]

    @property
    def metrics(self) -> list[str]:
        """The metrics that every complete trial must report."""
        return list(dict.fromkeys([*self.objectives, *self.limits]))

    def measured(self, outcome: Trial | Result, name: str) -> float:
        """A metric, or NaN if it is missing. "loss" and "value" also name the value itself."""
        value = outcome.metrics.get(name, outcome.value if name in VALUE_KEYS else None)
        return math.nan if value is None else value

    def losses(self, trial: Trial) -> list[float]:
        """One number for each objective, lower being better; NaN where it is missing."""
        first = math.nan if trial.value is None else self.sign * trial.value
        return [first, *(sign * self.measured(trial, name) for name, sign in self.other_objectives)]

    def violation(self, trial: Trial | Result) -> float:
        """How far outside its limits a trial is, summed, each relative to its bound's size."""
        total = 0.0
        for name, (low, high) in self.limits.items():
            value = self.measured(trial, name)
            if math.isnan(value):
                return math.inf
            if not low <= value <= high:
                bound = low if value < low else high
                total += abs(value - bound) / (abs(bound) or 1.0)
        return total

    def feasible(self, trial: Trial | Result) -> bool:
        """Whether a trial keeps every limit."""
        return self.violation(trial) == 0

    def rank(self, trial: Trial) -> tuple[float, list[float]]:
        """A sort key for scored trials: those within the limits first, then the better."""
        return self.violation(trial), self.losses(trial)

    def describe(self) -> dict[str, Any]:
        """The goal as JSON, from which `Goal(**described)` rebuilds it."""
        limits = {
            name: {end: at for end, at in (("min", low), ("max", high)) if math.isfinite(at)}
            for name, (low, high) in self.limits.items()
        }
        return {
            "direction": self.direction,
            "objectives": dict(self.objectives),
            "limits": limits,
            "noisy": self.noisy,
        }


def pareto(goal: Goal, trials: Sequence[Trial]) -> list[Trial]:
    """The scored trials within the limits that no other beats, by the first objective.

    Of trials that tie on every objective, the earliest stands for all.
    """
    eligible = [t for t in trials if t.scored and goal.feasible(t)]
    eligible = [t for t in eligible if not any(map(math.isnan, goal.losses(t)))]
    losses = np.array([goal.losses(trial) for trial in eligible])
    return [eligible[row] for row in undominated(losses)] if eligible else []


def undominated(losses: Array) -> np.ndarray:
    """The rows of (n, k) losses that no other row beats or, earlier, ties; by the first column."""
    left, front = np.lexsort(losses.T[::-1]), []
    while len(left):
        front.append(left[0])
        left = left[(losses[left] < losses[left[0]]).any(axis=1)]
    return np.array(front)


def _direction(place: str, direction: Any) -> str:
    if not isinstance(direction, str) or direction not in _SIGNS:
        raise InputError(f'{place} is {direction!r}. Write "minimize" or "maximize".')
    return direction


def _objectives(given: Any, direction: str) -> dict[str, str]:
    if given is None:
        return {}
    names = list(given) if isinstance(given, Mapping | list | tuple) else [given]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(
            f"objectives = {given!r} does not name distinct metrics. Write a list such as "
            '["regret", "violation"], or {"accuracy": "maximize", "seconds": "minimize"}.'
        )
    if len(names) > MAX_OBJECTIVES:
        raise InputError(
            f"There are {len(names)} objectives, and the limit is {MAX_OBJECTIVES}. "
            "Turn some into limits."
        )
    ways = given if isinstance(given, Mapping) else dict.fromkeys(names, direction)
    return {name: _direction(f"The direction of {name!r}", ways[name]) for name in names}


def _limits(given: Any) -> dict[str, Limit]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(f'limits = {given!r} is not a dict such as {{"violation": 5}}.')
    if len(given) > MAX_LIMITS:
        raise InputError(
            f"There are {len(given)} limits, and at most {MAX_LIMITS} are allowed. "
            "Report their largest excess as one metric, and limit that."
        )
    return {name: _limit(name, limit) for name, limit in given.items()}


def _limit(name: str, given: Any) -> Limit:
    low, high = None, given
    if isinstance(given, Mapping) and set(given) <= {"min", "max"}:
        low, high = given.get("min"), given.get("max")
    elif isinstance(given, list | tuple) and len(given) == 2:
        low, high = given
    ends = [end for end, far in ((low, -math.inf), (high, math.inf)) if end not in (None, far)]
    if not ends or not all(map(is_finite, ends)):
        raise InputError(
            f"The limit on {name!r} is {given!r}. Give a number, meaning at most that, "
            'or {"min": a, "max": b} with either end.'
        )
    limit = Limit(
        -math.inf if low is None else float(low), math.inf if high is None else float(high)
    )
    if limit.low > limit.high:
        raise InputError(f"The limit on {name!r} has min = {low} above max = {high}. Swap them.")
    return limit
