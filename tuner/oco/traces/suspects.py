"""Pointing out values that may be faults of the meter. They are kept: a spike can be real."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tuner.notes import counted
from tuner.oco.traces.trace import Trace

_SAMPLE_ROUNDS = 10_000
_MOST_NOTES = 5


def suspect_values(trace: Trace) -> list[str]:
    """Notes on spikes and on zeros in a series that otherwise stays well above zero."""
    return list(islice(_notes(trace), _MOST_NOTES))


def _notes(trace: Trace) -> Iterator[str]:
    values = trace.values
    ordered = np.sort(values[:: 1 + len(values) // _SAMPLE_ROUNDS], axis=0)  # NaN comes last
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
            yield (
                f"{name!r} has {counted(count, 'suspect spike')}, up to "
                f"{values[row, at]:.10g} at {_when(trace, row)}; kept."
            )
        if count := zeros[:, at].sum():
            yield (
                f"{name!r} has {counted(count, 'suspect zero')}, the first at "
                f"{_when(trace, int(zeros[:, at].argmax()))}; kept. To drop zeros, set `missing` "
                "to [0]."
            )


def _when(trace: Trace, row: int) -> str:
    return f"round {row + 1}" if trace.times is None else str(trace.times[row])
