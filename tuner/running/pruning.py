"""The median rule: give up on a trial that is behind most of those that went the distance."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from tuner.running.outcomes import Outcome
from tuner.trial import Trial

MIN_CURVES = 4
MAX_CURVES = 50
GRACE = 0.1  # the share of the steps that every trial gets, as early values say little
MAX_STEPS = 100_000


@dataclass(frozen=True)
class Bars:
    """For each step, the loss that a trial must have reached by then.

    They are fixed when the trial starts and travel with it, so a worker on any executor can
    prune without asking.
    """

    sign: float = 1.0
    losses: tuple[float, ...] = ()

    @staticmethod
    def of(trials: Sequence[Trial], sign: float) -> Bars:
        """The medians of the best loss so far, over the latest trials that ran to their end."""
        latest = (trial for trial in reversed(trials) if trial.scored and trial.intermediate)
        curves = [
            list(accumulate((sign * value for value in trial.intermediate), min))
            for trial in islice(latest, MAX_CURVES)
        ]
        if len(curves) < MIN_CURVES:
            return Bars(sign)
        steps = statistics.median_low(map(len, curves))
        grace = math.floor(GRACE * steps)
        # Nothing is saved by stopping at the last step.
        medians = (
            statistics.median(curve[min(step, len(curve) - 1)] for curve in curves)
            for step in range(grace, steps - 1)
        )
        return Bars(sign, (*[math.inf] * grace, *medians))


class Curve:
    """The intermediate values of one trial."""

    def __init__(self, bars: Bars) -> None:
        self.values: list[float] = []
        self._bars = bars
        self._best = math.inf

    def take(self, step: Outcome) -> Outcome | None:
        """Take the next value. If the trial should end here, give its outcome."""
        if step.value is None:
            return replace(step, intermediate=self.values)
        at, bars = len(self.values), self._bars.losses
        if at < MAX_STEPS:
            self.values.append(step.value)
        self._best = min(self._best, self._bars.sign * step.value)
        if at < len(bars) and self._best > bars[at]:
            return replace(step, state="pruned", intermediate=self.values)
        return None
