"""Laying times on a regular grid of rounds. Times are ticks: whole microseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ticks = NDArray[np.int64]

NO_TIME = int(np.iinfo(np.int64).min)  # NumPy's NaT
SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * SECOND  # the mean length


class Grid(NamedTuple):
    """Distinct times in order, each with the number of steps since the first."""

    ticks: Ticks
    slots: Ticks
    step: int
    exact: bool = False  # whether every time is a whole number of steps from the first

    def start_of(self, slots: Ticks) -> Ticks:
        """The time of each slot, counted from the latest slot that has a reading."""
        if self.exact:
            return slots * self.step + int(self.ticks[0])
        firsts = np.flatnonzero(np.diff(self.slots, prepend=-1))
        latest = firsts[np.searchsorted(self.slots[firsts], slots, side="right") - 1]
        since = (slots - self.slots[latest]) * self.step
        if self.step % MONTH == 0:
            since = (since + DAY // 2) // DAY * DAY
        return self.ticks[latest] + since


def is_rising(ticks: Ticks) -> bool:
    return bool((ticks[1:] > ticks[:-1]).all())


def is_ordered(ticks: Ticks) -> bool:
    """Whether the times run one way, oldest or newest first."""
    moves = np.diff(ticks[ticks != NO_TIME])
    return bool(moves.any() and ((moves >= 0).all() or (moves <= 0).all()))


def distinct(ticks: Ticks) -> Ticks:
    """The times that occur, in order."""
    if not is_rising(ticks):
        ticks = np.sort(ticks, kind="stable")  # which is quick on runs that are in order
        ticks = ticks[np.append(True, ticks[1:] != ticks[:-1])]
    return ticks[np.searchsorted(ticks, NO_TIME, side="right") :]


def rows_of_each(series: NDArray[np.integer], count: int = 0) -> list[Ticks]:
    """For each series 0, 1, ..., and at least `count` of them, its rows in order."""
    narrow = series.astype(np.min_scalar_type(series.max(initial=0)))  # which NumPy sorts by radix
    return np.split(
        narrow.argsort(kind="stable"), np.bincount(series, minlength=count).cumsum()[:-1]
    )


def usual_step(times: Ticks) -> int:
    """The length of a round, from distinct times in order."""
    gaps = np.diff(times)
    if not len(gaps):
        return DAY
    if np.count_nonzero(gaps == gaps[0]) > 0.9 * len(gaps) and gaps[0] < 28 * DAY:
        return _without_drift(int(gaps[0]))
    lengths, counts = np.unique(gaps, return_counts=True)
    median = int(lengths[np.searchsorted(counts.cumsum(), len(gaps) / 2)])
    # A series that turns from hourly to quarter-hourly must keep its finer readings.
    common = lengths[(counts >= max(3, 0.1 * len(gaps))) & (median % lengths == 0)]
    step = int(common[0]) if len(common) else median
    months = round(step / MONTH)
    if months and abs(step - months * MONTH) < 3 * DAY and (gaps % step != 0).mean() > 0.25:
        return months * MONTH
    if (gaps == step).mean() < 0.5 and step > 10 * SECOND:  # a logger's clock jitters
        return round(step / SECOND) * SECOND
    return _without_drift(step)


def _without_drift(step: int) -> int:
    """A time filled down a spreadsheet slips by some milliseconds a row."""
    whole = round(step / SECOND) * SECOND
    return whole if abs(whole - step) < step / 10_000 else step


def steadiness(ticks: Ticks) -> float:
    """The share of the gaps between times that are about one step long."""
    times = distinct(ticks)
    step = usual_step(times)
    return float((abs(np.diff(times) - step) < 0.11 * step).mean()) if len(times) > 1 else 0.0


def lay_grid(times: Ticks, step: int) -> Grid:
    """The grid of this step that best fits distinct times in order."""
    gaps = np.diff(times)
    if (gaps == step).all():
        return Grid(times, np.arange(len(times)), step, exact=True)
    # Counting from the start forgives jitter; counting from reading to reading forgives drift.
    from_start = (times - (times[0] - step // 2)) // step
    if not (gaps[gaps != step] % step).any():
        return Grid(times, from_start, step, exact=True)
    stepwise = np.append(0, ((gaps + step // 2) // step).cumsum())
    slots = min(from_start, stepwise, key=lambda slots: (np.diff(slots) != 1).sum())
    return Grid(times, slots, step)


def open_slots(grid: Grid) -> Ticks:
    """The slots that are rounds: all but the nights or weekends on which there is never a row."""
    slots = np.arange(grid.slots[-1] + 1)
    taken = distinct(grid.slots)
    if len(taken) > 6 / 7 * len(slots) + 1:
        return slots
    for period, repeats in ((WEEK, 1.5), (DAY, 2.2)):
        length, rest = divmod(period, grid.step)
        if rest or length < 2 or len(slots) < repeats * length:
            continue
        is_open = np.bincount(taken % length, minlength=length) > 0
        kept = slots[is_open[slots % length]]
        if is_open.mean() <= 6 / 7 and len(taken) >= 0.85 * len(kept):
            return kept
    return slots


def spread_repeats(slots: Ticks, ticks: Ticks, values: NDArray[np.float64]) -> Ticks:
    """Move readings that share a slot into the empty slots beside it, if they fill them exactly.

    Loggers stamp a whole hour alike when the clocks change, or a backlog when they catch up.
    """
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    sizes = np.diff(starts, append=len(slots))
    empty = np.diff(slots[starts]) - 1
    before, after = np.append(0, empty), np.append(empty, 0)
    spread = slots.copy()
    for run in np.flatnonzero((sizes > 1) & ((before == sizes - 1) | (after == sizes - 1))):
        rows = slice(starts[run], starts[run] + sizes[run])
        if sizes[run] == 2 and np.ptp(ticks[rows]) == 0 and not np.ptp(values[rows], axis=0).any():
            continue  # one row written twice
        back = sizes[run] - 1 if before[run] == sizes[run] - 1 else 0
        spread[rows] += np.arange(sizes[run]) - back
    return spread
