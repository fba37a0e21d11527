"""Values that may not be the load: cumulative counters, spikes and false zeros."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tuner.notes import counted
from tuner.oco.traces.readings import Readings
from tuner.oco.traces.timestamps import distinct, rows_of_each, usual_step
from tuner.oco.traces.trace import Floats, Trace


def increments(readings: Readings) -> Readings:
    """Replace each counter's value by how much it has risen since the previous reading.

    After a reset the counter has risen from zero. The increment is unknown (NaN) for the first
    reading, across a gap, and where only a part of a summed counter was reset.
    """
    risen = np.full_like(readings.values, np.nan)
    for rows in rows_of_each(readings.series):
        later, rises = readings.values[rows[1:]], np.diff(readings.values[rows], axis=0)
        is_from_zero = later <= 2 * np.nanmax(rises, axis=0, initial=0)
        rises = np.where(rises < 0, np.where(is_from_zero, later, np.nan), rises)
        if readings.times:
            ticks = readings.times[0].ticks[rows]
            rises[(np.diff(ticks) / usual_step(distinct(ticks))).round() != 1] = np.nan
        risen[rows[1:]] = rises
    readings.table.notes.append(
        "Took the increments of the counters; a live feed must give those too."
    )
    return replace(readings, values=risen)


def refuse_counters(readings: Readings) -> None:
    """Refuse a series that looks like a counter, since only the user knows whether it is one."""
    for name, values in zip(readings.names, readings.each_series, strict=True):
        if objection := counter_objection(name, values):
            raise readings.table.error(objection)


def counter_objection(name: str, values: Floats) -> str:
    falls_early = np.count_nonzero(np.diff(values[:200]) < 0) > 50  # This spares the full test.
    if falls_early or not _is_counter(values[~np.isnan(values)]):
        return ""
    return (
        f"{name!r} only rises, apart from any resets, so it looks like a counter and not a load. "
        "To use its increments, pass --cumulative or set `cumulative = true`. To use it as it is, "
        "pass --no-cumulative or set `cumulative = false`."
    )


def _is_counter(values: Floats) -> bool:
    """Tell whether values drop only to restart, or else rise by amounts that vary like a load."""
    moves = np.diff(values)
    rises, falls = moves[moves > 0], moves < 0
    if len(rises) < 10 * max(falls.sum(), 2) or values.min() < 0:
        return False
    usual = np.median(rises)
    if (moves[falls] > -usual).any():  # Prices and noisy ramps also fall by small amounts.
        return False
    if falls.any() and (values[1:][falls] <= 2 * rises.max()).all():
        return True
    # The rises of a smooth ramp do not swing up and down, and noise on a ramp makes each large
    # rise be followed by a small one.
    centred = moves[~falls] - moves[~falls].mean()
    if len(np.unique((centred / usual).round(6))) <= 2:  # A straight ramp, perhaps rounded.
        return False
    swings = np.count_nonzero(np.diff(np.sign(centred[abs(centred) > 0.5 * centred.std()])))
    return bool(swings >= 3 and centred[1:] @ centred[:-1] > -0.25 * (centred @ centred))


def outlier_notes(trace: Trace) -> Iterator[str]:
    """Point out spikes, and zeros in a series that stays well above zero. Both may be real."""

    def when(row: int) -> str:
        return f"round {row + 1}" if trace.times is None else str(trace.times[row])

    values = trace.values
    sampled = np.clip(500_000 // values.shape[1], 500, 10_000)
    ordered = np.sort(values[:: 1 + len(values) // sampled], axis=0)  # NaN comes last.
    counts = np.count_nonzero(~np.isnan(ordered), axis=0)
    ranks = np.outer([0.02, 0.1, 0.9], counts - 1).round().astype(int)
    lowest, low, high = np.where(counts >= 20, np.take_along_axis(ordered, ranks, 0), np.nan)
    reach = np.where(high > low, 10 * (high - low), np.nan)
    spikes = (values > high + reach) | (values < low - reach)
    zeros = (values == 0) & (lowest > 0.05 * high) & (high > 0)
    for at in np.flatnonzero((spikes | zeros).any(axis=0)):
        name = trace.columns[at]
        if count := spikes[:, at].sum():
            row = int(np.abs(np.where(spikes[:, at], values[:, at] - low[at], 0)).argmax())
            worst = f"{values[row, at]:.10g} at {when(row)}"
            yield f"{name!r} has {counted(count, 'suspect spike')}, up to {worst}; kept."
        if count := zeros[:, at].sum():
            yield (
                f"{name!r} has {counted(count, 'suspect zero')}, the first at "
                f"{when(int(zeros[:, at].argmax()))}; kept. To drop zeros, set `missing` to [0]."
            )
