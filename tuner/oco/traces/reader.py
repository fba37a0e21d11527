"""The one reader, which makes a `Trace` of a file, a data frame or an array."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.notes import counted
from tuner.oco.traces import anomalies
from tuner.oco.traces.grid import on_grid, trimmed
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.readings import Readings, read_in_order
from tuner.oco.traces.sources import load_table
from tuner.oco.traces.table import RawTable
from tuner.oco.traces.trace import Floats, Trace


def read_trace(source: object, keys: TraceKeys | None = None, *, outliers: bool = True) -> Trace:
    """Read a path, a data frame, a series or an array. Gaps are NaN, and are never filled.

    With `outliers`, the trace's notes point out spikes and suspect zeros.
    """
    keys = keys or TraceKeys()
    if not isinstance(source, Trace):
        return to_trace(load_readings(source, keys), outliers)
    for name, values in zip(source.columns, source.values.T, strict=True):
        if keys.cumulative is None and (objection := anomalies.counter_objection(name, values)):
            raise InputError(objection)
    return source


def read_each(source: object, keys: TraceKeys) -> tuple[dict[str, Trace], list[str]]:
    """A trace for each series, by name, for `read_trace` to check; and the file's notes."""
    table = load_table(source, keys)
    blank = [name for name in table.names if name not in table.typed and not table.sample(name)]
    readings = _readings_of(table)
    whole, is_long = on_grid(readings), len(readings.labels) > 1
    columns = dict(zip(whole.columns, whole.values.T, strict=True))
    if not (is_long or keys.column):
        # One study ignores a column with no values. A fleet lists it, as a series that failed.
        missing = np.full(len(whole.values), np.nan)
        columns |= {name: missing for name in blank if not name.startswith("column ")}
    traces = (replace(whole, values=v[:, None].copy(), columns=(n,)) for n, v in columns.items())
    return {t.columns[0]: trimmed(t, fully=is_long) for t in traces}, readings.table.notes


def load_readings(source: object, keys: TraceKeys) -> Readings:
    return _readings_of(load_table(source, keys))


def _readings_of(table: RawTable) -> Readings:
    readings = read_in_order(table)
    return anomalies.increments(readings) if table.keys.cumulative else readings


def to_trace(readings: Readings, outliers: bool = True) -> Trace:
    """Place the readings in rounds, and note what the user should know about them."""
    trace, notes = on_grid(readings), readings.table.notes
    if readings.table.keys.cumulative is None:
        anomalies.refuse_counters(readings)
    if gaps := _gaps(trace):
        rounds = counted(len(trace.values), "round")
        notes.append(f"No reading in {gaps:,} of {rounds}; gaps are neither filled nor scored.")
    return replace(trace, notes=(*notes, *islice(anomalies.outlier_notes(trace), 5 * outliers)))


def summarise(source: object, keys: TraceKeys) -> dict[str, Any]:
    """Describe the values that are present, in time order and before any are averaged or moved.

    If a study could not use the file, the figures are still given and "problem" says why.
    """
    readings = load_readings(source, keys)
    each = zip(readings.names, readings.each_series, strict=True)
    summary = {
        "file": readings.table.origin,
        "columns": readings.columns,
        "time": readings.times[0].name if readings.times else None,
        **_statistics(readings.values.ravel()),
        "series": [{"name": name, **_statistics(values)} for name, values in each],
        **dict.fromkeys(("rounds", "gaps", "start", "end", "step_seconds", "problem")),
    }
    try:
        trace = to_trace(readings)
    except InputError as error:
        return summary | {"problem": str(error), "notes": readings.table.notes}
    if trace.times is not None and trace.step is not None:
        summary["start"], summary["end"] = (trace.times[end].isoformat() for end in (0, -1))
        summary["step_seconds"] = trace.step.total_seconds()
    return summary | {"rounds": len(trace.values), "gaps": _gaps(trace), "notes": list(trace.notes)}


def _gaps(trace: Trace) -> int:
    return int(np.isnan(trace.values).any(axis=1).sum())


def _statistics(values: Floats) -> dict[str, float | None]:
    x = values[~np.isnan(values)]
    found = np.array([x.sum(), x[0], x[-1], x.min(), x.max()]).tolist() if len(x) else [None] * 5
    named = zip(("sum", "first", "last", "min", "max"), found, strict=True)
    return {"count": len(x), "missing": len(values) - len(x), **dict(named)}
