"""Forecasts as they were known at each round, whatever file they came from."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.oco.traces.grid import Ticks, distinct
from tuner.oco.traces.trace import Floats, digest_of

_KEY_BASE = 2**31  # above any count of rounds


class Issues(NamedTuple):
    """The forecasts of one series, sorted by their round, then by when they are known."""

    keys: Ticks  # target round * _KEY_BASE + the first round whose decision may use it
    values: Floats

    @classmethod
    def of(cls, target: Ticks, known: Ticks, values: Floats) -> "Issues":
        """From forecasts in the order of issue. Those that come after their round are no use."""
        known = np.maximum(known, 0)
        usable = (known <= target) & ~np.isnan(values)
        keys = (target * _KEY_BASE + known)[usable]
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], values[usable][order])

    @property
    def leads(self) -> int:
        target, known = np.divmod(self.keys, _KEY_BASE)
        return int((target - known).max(initial=-1)) + 1

    def covered(self, rounds: int) -> Ticks:
        """Which of the first `rounds` rounds are forecast."""
        return distinct(self.keys[self.keys < rounds * _KEY_BASE] // _KEY_BASE)

    def latest(self, rounds: Ticks, targets: Ticks) -> Floats:
        """The last forecast of each target that is known by each round, or NaN."""
        first, last = self.keys.searchsorted(
            [targets.min() * _KEY_BASE, (targets.max() + 1) * _KEY_BASE]
        )
        keys = np.append(-1, self.keys[first:last])
        values = np.append(np.nan, self.values[first:last])
        found = keys.searchsorted(targets * _KEY_BASE + rounds, side="right") - 1
        return np.where(keys[found] >= targets * _KEY_BASE, values[found], np.nan)


@dataclass(frozen=True, eq=False)
class Forecasts:
    """The user's forecasts of each series of a trace."""

    series: tuple[Issues, ...]
    notes: tuple[str, ...] = ()

    @cached_property
    def leads(self) -> int:
        """The most rounds that are ever forecast at once, the coming round included."""
        return max(issues.leads for issues in self.series)

    @cached_property
    def digest(self) -> str:
        return digest_of(*(array for issues in self.series for array in issues))

    def window(self, start: int, stop: int, leads: int) -> Floats:
        """(stop - start, leads, n): what was known before each round about it and the next ones.

        Entry [t, k] forecasts round start + t + k, and is NaN if nothing had been issued for it.
        Rounds past the end of the trace may be asked for.
        """
        window = np.full((stop - start, leads, len(self.series)), np.nan)
        rounds = np.arange(start, stop)
        targets = rounds + np.arange(min(leads, self.leads))[:, None]  # rising rows search fastest
        for column, issues in enumerate(self.series if targets.size else ()):
            window[:, : len(targets), column] = issues.latest(rounds, targets).T
        return window
