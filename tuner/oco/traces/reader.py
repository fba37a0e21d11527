"""The one reader: a file, data frame or array becomes a `Trace`."""

from pathlib import Path

import numpy as np
import pandas as pd

from tuner.errors import InputError
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.trace import Trace


def read_trace(source: object, keys: TraceKeys | None = None) -> Trace:
    """Read `source` into one row a round."""
    keys = keys or TraceKeys()
    if isinstance(source, str | Path):
        if not Path(source).is_file():
            raise InputError(f"{source}: there is no such file.")
        frame = pd.read_csv(source)
    else:
        frame = pd.DataFrame(source)
    frame.columns = [str(name) for name in frame.columns]
    names = [keys.column] if isinstance(keys.column, str) else keys.column
    names = names or list(frame.select_dtypes("number"))
    for name in names:
        if name not in frame:
            raise InputError(f"{source}: no column {name!r}. It has {list(frame)}.")
    values = frame[names].apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, copy=True)
    return Trace(values, tuple(names))
