"""How a file was read, as plain data for `tuner inspect`."""

from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.oco.traces.grid import rows_of_each
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.reader import lay_out
from tuner.oco.traces.readings import take_readings
from tuner.oco.traces.trace import Floats


def summarise(source: object, keys: TraceKeys) -> dict[str, Any]:
    """Figures of the values present, in time order and before any are averaged or moved.

    Where the times are ambiguous the figures are still given, and `problem` says what to settle.
    """
    readings = take_readings(source, keys)
    each = rows_of_each(readings.series, len(readings.labels))
    series = [column for rows in each for column in readings.values[rows].T]
    summary = {
        "file": readings.origin,
        "columns": readings.columns,
        "time": readings.stamps and readings.stamps.name,
        **_figures(readings.values.ravel()),
        "series": [
            {"name": name, **_figures(values)}
            for name, values in zip(readings.names, series, strict=True)
        ],
        **dict.fromkeys(("rounds", "gaps", "start", "end", "step_seconds", "problem")),
        "notes": readings.notes,
    }
    try:
        trace = lay_out(readings, keys)
    except InputError as error:
        return summary | {"problem": str(error)}
    summary["rounds"] = len(trace.values)
    summary["gaps"] = int(np.isnan(trace.values).any(axis=1).sum())
    summary["notes"] = list(trace.notes)
    if trace.times is not None and trace.step is not None:
        summary["start"], summary["end"] = (trace.times[end].isoformat() for end in (0, -1))
        summary["step_seconds"] = trace.step.total_seconds()
    return summary


def _figures(values: Floats) -> dict[str, float | None]:
    present = values[~np.isnan(values)]
    counts = {"count": len(present), "missing": len(values) - len(present)}
    if not len(present):
        return counts | dict.fromkeys(("sum", "first", "last", "min", "max"))
    return counts | {
        "sum": float(present.sum()),
        "first": float(present[0]),
        "last": float(present[-1]),
        "min": float(present.min()),
        "max": float(present.max()),
    }
