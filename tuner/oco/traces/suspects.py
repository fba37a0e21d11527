"""Pointing out values that may be faults of the meter. They are kept: a spike can be real."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tuner.oco.traces.sheet import counted
from tuner.oco.traces.trace import Trace

_SAMPLE_ROUNDS = 10_000
_MOST_NOTES = 5


def suspect_values(trace: Trace) -> list[str]:
    """Notes on spikes and on zeros in a series that otherwise stays well above zero."""
    return list(islice(_notes(trace), _MOST_NOTES))


def _notes(trace: Trace) -> Iterator[str]:
    for name, values in zip(trace.columns, trace.values.T, strict=True):
        sample = values[:: 1 + len(values) // _SAMPLE_ROUNDS]
        sample = sample[~np.isnan(sample)]
        if len(sample) < 20:
            continue
        lowest, low, high = np.quantile(sample, [0.02, 0.1, 0.9])
        reach = 10 * (high - low)
        spikes = (values > high + reach) | (values < low - reach)
        if reach > 0 and spikes.any():
            row = int(np.abs(np.where(spikes, values - low, 0)).argmax())
            yield (
                f"{name!r} has {counted(spikes.sum(), 'suspect spike')}, up to "
                f"{values[row]:.10g} at {_when(trace, row)}; kept."
            )
        if lowest > 0.05 * high > 0 and (zeros := values == 0).any():
            yield (
                f"{name!r} has {counted(zeros.sum(), 'suspect zero')}, the first at "
                f"{_when(trace, int(zeros.argmax()))}; kept. To drop zeros, set `missing` to [0]."
            )


def _when(trace: Trace, row: int) -> str:
    return f"round {row + 1}" if trace.times is None else str(trace.times[row])
