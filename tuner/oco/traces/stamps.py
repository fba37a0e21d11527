"""The time of each row of a table."""

from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from tuner.oco.traces.cells import words
from tuner.oco.traces.grid import NO_TIME, SECOND, Ticks
from tuner.oco.traces.trace import Floats


@dataclass(frozen=True, eq=False)
class Stamps:
    """A time for each row, in microseconds: since 1970 in UTC if `zone` is set, else as written."""

    name: str
    ticks: Ticks
    zone: tzinfo | None = None
    dated: bool = True  # False for a count of rounds, a time of day alone, or dates with no year
    yearless: bool = False
    zone_guessed: bool = False
    doubt: str | None = None  # why a study must not rely on these times

    @property
    def at_end(self) -> bool:
        """Whether the column's name says that a time is the end of its reading's interval."""
        return " + " not in self.name and bool(words(self.name) & {"end", "ending", "bis"})

    def take(self, rows: np.ndarray | slice) -> "Stamps":
        return replace(self, ticks=self.ticks[rows])

    def index(self, ticks: Ticks) -> pd.DatetimeIndex:
        """Some ticks on this clock, as pandas times."""
        times = pd.DatetimeIndex(ticks.view("M8[us]"), copy=False)
        return times.tz_localize(UTC).tz_convert(self.zone) if self.zone else times

    def show(self, tick: int) -> str:
        if not (self.dated or self.yearless):
            return f"{tick / SECOND:g}"
        time = self.index(np.array([tick]))[0]
        return str(time) if self.dated else f"{time:%d %b %H:%M}"


def to_ticks(times: pd.Series | pd.Index) -> Ticks:
    return pd.DatetimeIndex(times).to_numpy("M8[us]").view(np.int64)


def scaled(numbers: Floats, unit: float) -> Ticks:
    ticks = np.round(numbers * unit)
    return np.where(np.abs(ticks) < 2.0**62, ticks, NO_TIME).astype(np.int64)


def added(ticks: Ticks, more: Ticks) -> Ticks:
    return np.where((ticks == NO_TIME) | (more == NO_TIME), NO_TIME, ticks + more)
