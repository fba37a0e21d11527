"""Reading a user's own data: traces, and the forecasts that came with them.

Importing this package loads neither pandas nor NumPy; the readers load them on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.oco.traces.keys import ForecastKeys, TraceKeys, add_trace_options, trace_options

if TYPE_CHECKING:
    from tuner.oco.traces.forecasts import read_forecasts
    from tuner.oco.traces.reader import read_trace
    from tuner.oco.traces.trace import Trace
    from tuner.oco.traces.windows import Forecasts

_MODULES = {
    "Forecasts": "windows",
    "Trace": "trace",
    "read_forecasts": "forecasts",
    "read_trace": "reader",
}

__all__ = [
    "ForecastKeys",
    "Forecasts",
    "Trace",
    "TraceKeys",
    "add_trace_options",
    "read_forecasts",
    "read_trace",
    "trace_options",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
