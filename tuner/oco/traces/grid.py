"""Placing readings on a regular grid of rounds, with NaN for a round that has none."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from oco_core.limits import MAX_ROUNDS, MAX_VALUES
from tuner.errors import InputError
from tuner.notes import counted
from tuner.oco.traces import timestamps as ts
from tuner.oco.traces.daylight_saving import localised
from tuner.oco.traces.readings import Readings
from tuner.oco.traces.timestamps import DAY, MONTH, Timestamps
from tuner.oco.traces.trace import Floats, Integers, Trace

_MOST_ROUNDS_PER_READING = 20


def on_grid(readings: Readings) -> Trace:
    """Give every reading its round. A slot is a step of the grid, which may not be a round."""
    table, names, series = readings.table, tuple(readings.names), readings.series
    if not readings.times:
        table.notes.append("There is no time column, so each row is a round.")
        slots: Integers = np.arange(len(series))
        if series.any():
            slots = np.asarray(pd.Series(slots).groupby(series).cumcount())
        return Trace(_slot_means(readings, slots), names)
    times = readings.times[0]
    if times.ambiguity:
        raise table.error(times.ambiguity)
    if table.keys.time_step:
        step = read_duration("time_step", table.keys.time_step)
        ticks = _floored(times, step)
    else:  # Series may be sampled out of phase, so the step is that of the longest.
        ticks = times.ticks
        longest = ticks[series == np.bincount(series).argmax()] if series.any() else ticks
        step = ts.usual_step(ts.distinct(longest))
    distinct = ts.distinct(ticks)
    taken = _slots_of(distinct, step)
    if taken[-1] >= _MOST_ROUNDS_PER_READING * len(distinct):
        before, after = map(times.show, distinct[np.diff(distinct).argmax() + np.arange(2)])
        raise table.error(
            f"{counted(len(distinct), 'time')} are spread over {taken[-1] + 1:,} rounds, with none "
            f"between {before} and {after}. Correct a wrong date, or set `time_step`, or set "
            '`time` to "none" for file order.'
        )
    slots = taken if len(taken) == len(ticks) else taken[distinct.searchsorted(ticks)]
    if not table.keys.time_step and not ts.is_rising(slots):
        slots = _settle_repeats(readings, slots)
    values, rounds = _slot_means(readings, slots), _open_slots(taken, step)
    if len(rounds) < len(values):
        table.notes.append("Hours or days of the week that never have a row are not rounds.")
        values = values[rounds]
    if not times.dated:
        return Trace(values, names)
    starts, length = times.index(_starts(rounds, taken, distinct, step)), pd.Timedelta(step, "us")
    length = length.round("D") if step % MONTH == 0 else length
    trace = Trace(values, names, starts, length, (), times.zone_guessed, times.end_stamped)
    trace = trimmed(trace)
    if left_out := len(values) - len(trace.values):
        table.notes.append(
            f"Left out {left_out:,} rounds before the first reading or after the last."
        )
    return trace


def trimmed(trace: Trace, *, fully: bool = False) -> Trace:
    """Drop a long stretch before a dated series begins or after it ends, which can't be judged."""
    present = np.asarray(~np.isnan(trace.values).all(axis=1))
    ends = int(present.argmax()), int(present[::-1].argmax())
    longest = 0 if fully else len(present) if trace.times is None else max(20, 0.05 * len(present))
    head, tail = (end if end > longest else 0 for end in ends)
    kept = slice(head, -tail or None)
    times = None if trace.times is None else trace.times[kept]
    return replace(trace, values=trace.values[kept], times=times)


def read_duration(key: str, text: str) -> int:
    """Convert a length of time such as "15min" or "1 day" to ticks."""
    # pandas would take a bare number for nanoseconds and "1,5h" for 15 hours, and warns of "H".
    if not re.search(r"^[\s\d.+]*$|\d[, ]\d+ ?[a-zA-Z]", text):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            if (ticks := pd.Timedelta(text) // pd.Timedelta(1, "us")) > 0:
                return ticks
    raise InputError(f'`{key}` is {text!r}. Give a length of time, such as "15min" or "1.5h".')


def _floored(times: Timestamps, step: int) -> Integers:
    """Round each time down to a multiple of `step`. Days begin at local midnight."""
    local = ts.to_ticks(times.index(times.ticks).tz_localize(None))
    if step % DAY:
        return times.ticks - (times.ticks - times.ticks[0] + local[0]) % step
    return ts.to_ticks(localised(pd.to_datetime(local - local % step, unit="us"), times.zone))


def _slots_of(times: Integers, step: int) -> Integers:
    """Count the steps from the first of some distinct, sorted times to each of them."""
    gaps = np.diff(times)
    if (gaps == step).all():
        return np.arange(len(times))
    # Counting from the start forgives jitter, and counting from reading to reading forgives drift.
    from_start = (times - (times[0] - step // 2)) // step
    if not (gaps[gaps != step] % step).any():
        return from_start
    stepwise = np.append(0, ((gaps + step // 2) // step).cumsum())
    return min(from_start, stepwise, key=lambda slots: (np.diff(slots) != 1).sum())


def _open_slots(taken: Integers, step: int) -> Integers:
    """Return the slots that are rounds: all but the nights or weekends that never have a row."""
    slots, taken = np.arange(taken[-1] + 1), ts.distinct(taken)
    for period, repeats in ((7 * DAY, 1.5), (DAY, 2.2)):
        length, rest = divmod(period, step)
        if rest or not 2 <= length <= len(slots) / repeats or len(taken) > 6 / 7 * len(slots) + 1:
            continue
        is_open = np.bincount(taken % length, minlength=length) > 0
        kept = slots[is_open[slots % length]]
        if is_open.mean() <= 6 / 7 and len(taken) >= 0.85 * len(kept):
            return kept
    return slots


def _starts(rounds: Integers, taken: Integers, times: Integers, step: int) -> Integers:
    """Return the time of each round: that of its first reading, or counted from an earlier one."""
    if not ts.is_rising(taken):
        taken, firsts = np.unique(taken, return_index=True)
        times = times[firsts]
    if len(taken) == len(rounds):
        return times
    # A round's distance from the regular grid is that of the latest reading.
    shifts = times - taken * step
    if (shifts == shifts[0]).all():
        return rounds * step + int(shifts[0])
    starts = shifts.repeat(np.diff(taken, append=taken[-1] + 1))[rounds] + rounds * step
    if step % MONTH == 0:  # Months of the mean length would begin at odd hours.
        latest = times[taken.searchsorted(rounds, side="right") - 1]
        starts = latest + (starts - latest + DAY // 2) // DAY * DAY
    return starts


def _settle_repeats(readings: Readings, slots: Integers) -> Integers:
    """Move readings that share a slot into gaps that they fill, and account for the others."""
    table, times, settled = readings.table, readings.times[0], slots.copy()
    repeating = [rows for rows in ts.rows_of_each(readings.series) if not ts.is_rising(slots[rows])]
    if not repeating:
        return slots
    for rows in repeating:
        settled[rows] = _spread_repeats(slots[rows], times.ticks[rows], readings.values[rows])
    places = pd.DataFrame({"series": readings.series, "slot": settled})
    copies = places.join(pd.DataFrame(readings.values)).duplicated().to_numpy()
    differing = places.duplicated().to_numpy() & ~copies
    if differing.sum() > max(2, 0.1 * len(slots)):
        raise table.error(
            f"{counted(differing.sum(), 'row')} share a round with another, the first at "
            f"{times.show(times.ticks[differing.argmax()])}. Set `group` if they are different "
            'series, `time_step` to average them, or `time` to "none" to take each row as a round.'
        )
    for marked, note in (
        (settled != slots, "Moved {} with a shared time into empty rounds that they fill exactly"),
        (copies, "Ignored {} written twice"),
        (differing, "Averaged {} with another in the same round"),
    ):
        if marked.any():
            count, first = (
                counted(marked.sum(), "reading"),
                times.show(times.ticks[marked.argmax()]),
            )
            table.notes.append(f"{note.format(count)}, the first at {first}.")
    return settled


def _spread_repeats(slots: Integers, ticks: Integers, values: Floats) -> Integers:
    """Move readings that share a slot into the empty slots beside it, if they fill them exactly.

    Loggers give one time to a whole hour when the clocks change, or to a backlog as they catch up.
    """
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    sizes, empty = np.diff(starts, append=len(slots)), np.diff(slots[starts]) - 1
    fits_before, fits_after = np.append(0, empty) == sizes - 1, np.append(empty, 0) == sizes - 1
    spread = slots.copy()
    for run in np.flatnonzero((sizes > 1) & (fits_before | fits_after)):
        rows = slice(starts[run], starts[run] + sizes[run])
        if sizes[run] > 2 or np.ptp(ticks[rows]) or np.ptp(values[rows], axis=0).any():  # No copy.
            spread[rows] += np.arange(sizes[run]) - (sizes[run] - 1) * fits_before[run]
    return spread


def _slot_means(readings: Readings, slots: Integers) -> Floats:
    """Average the readings in each slot, as (slots, series × columns)."""
    count, series, width = int(slots.max()) + 1, len(readings.labels), len(readings.names)
    if count > MAX_ROUNDS or count * width > MAX_VALUES:
        raise readings.table.error(
            f"has {count:,} rounds of {width:,} series. The limits are {MAX_ROUNDS:,} rounds and "
            f"{MAX_VALUES:,} values. Set a longer `time_step`, or keep fewer series."
        )
    cells = slots if series == 1 else slots * series + readings.series
    if (is_unique := ts.is_rising(cells)) and len(cells) == count * series:
        return np.ascontiguousarray(readings.values).reshape(count, -1)
    means = np.full((count * series, len(readings.columns)), np.nan)
    means[cells] = readings.values
    if not is_unique:
        shared = np.bincount(cells)[cells] > 1
        averaged = pd.DataFrame(readings.values[shared]).groupby(cells[shared]).mean()
        means[averaged.index] = averaged.to_numpy()
    return means.reshape(count, -1)
