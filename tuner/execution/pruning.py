"""Following a running trial's learning curve, and ending the trial early."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tuner.execution.outcomes import Outcome
from tuner.trial import FORECAST

if TYPE_CHECKING:
    from tuner.samplers.curves import CurveModel
    from tuner.space.parameters import Array

MAX_STEPS = 100_000
DIVERGED_AFTER = 3  # This many values in a row that are not finite end a trial that may be pruned.

Listener = Callable[[float, float], None]
"""Is given each step and value of a learning curve, as soon as it is reported."""


@dataclass(frozen=True)
class StoppingRule:
    """Prunes a trial at a rung where the forecast of its final loss is worse than `bar`.

    It is fixed when the trial starts and travels with it, so a worker on any executor can prune
    without asking. Without a model it prunes nothing.

    Attributes:
        point: The trial's setting, as the model reads it.
        first_rung: The earliest rung at which the trial may be pruned.
        put_off: Whether to prune a leading trial too. It may be promoted later.
    """

    model: CurveModel | None = None
    point: Array | None = None
    bar: float = math.inf
    first_rung: int = 1
    put_off: bool = False

    def forecast_if_ended(self, steps: list[float], values: list[float]) -> float | None:
        """The final value that the trial was heading for, if its latest report ends it."""
        if self.model is None or self.point is None:
            return None
        rungs = self.model.reference.rungs
        rung = bisect_right(rungs, steps[-1]) - 1
        is_new = len(steps) == 1 or steps[-2] < rungs[rung]
        # The last rung is the end, where nothing is saved by stopping.
        if not (is_new and max(self.first_rung, 1) <= rung < len(rungs) - 1):
            return None
        loss = self.model.forecast(steps, values, self.point, rung)
        behind = abs(loss - self.bar) if self.put_off else loss - self.bar
        return self.model.reference.sign * loss if behind > self.model.doubts[rung] else None


class LearningCurve:
    """The intermediate values of one running trial. With a `rule`, it may prune the trial."""

    def __init__(self, rule: StoppingRule | None, listener: Listener | None = None) -> None:
        self._rule = rule
        self._listener = listener
        self._values: list[float] = []
        self._steps: list[float] = []
        self._step = 0.0
        self._unusable = 0

    def report(self, reported: Outcome | None, step: float | None = None) -> Outcome | None:
        """Take the value at `step`, or at the next step. Give the outcome if the trial ends."""
        if reported is None:
            return None
        if step is None:
            step = self._step + 1
        self._step = step = max(step, self._steps[-1]) if self._steps else step
        self._unusable = self._unusable + 1 if reported.value is None else 0
        if reported.value is None:
            diverged = self._rule is not None and self._unusable >= DIVERGED_AFTER
            return self.added_to(reported) if diverged else None
        if len(self._values) == MAX_STEPS:
            return None
        self._values.append(reported.value)
        self._steps.append(step)
        if self._listener:
            self._listener(step, reported.value)
        forecast = self._rule.forecast_if_ended(self._steps, self._values) if self._rule else None
        if forecast is None:
            return None
        metrics = {**reported.metrics, FORECAST: forecast}
        return self.added_to(replace(reported, state="pruned", metrics=metrics))

    def added_to(self, outcome: Outcome) -> Outcome:
        """The outcome with this curve. Steps that merely count from 1 are left out."""
        if not self._values:
            return outcome
        counted = self._steps == list(range(1, len(self._steps) + 1))
        return replace(outcome, intermediate=self._values, steps=[] if counted else self._steps)
