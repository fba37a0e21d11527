"""Reading a table of examples. Unlike a trace, it may hold text, and its rows need no grid."""

from dataclasses import replace

import numpy as np
import pandas as pd

from oco_core.limits import MAX_DIMENSIONS, MAX_VALUES, require_at_most
from tuner.oco.traces import Trace, TraceKeys
from tuner.oco.traces.cells import DATE, MARKER, cleaned, is_number, words
from tuner.oco.traces.numbers import read_values
from tuner.oco.traces.readings import drop_other_rows
from tuner.oco.traces.sources import load_table
from tuner.oco.traces.table import RawTable, quoted
from tuner.oco.traces.time_columns import find_times, numbers_the_rows
from tuner.oco.traces.trace import Floats

MAX_CATEGORIES = 32
_YES = ("true", "yes", "y")
_NO_AMOUNT = ("none", "nil", "empty")  # These mark a gap among numbers, but are values in text.


def read_examples(
    source: object, keys: TraceKeys, target: str | None, labelled: bool, positive: object
) -> Trace:
    """The features and then the target. A column of text gives an indicator for each value."""
    table = load_table(source, keys)
    if target is None:
        raise table.error(f"set `target` to the column to predict, one of {quoted(table.names)}.")
    (target,), chosen = table.find(target), table.find(keys.column)
    # A column of numbers is a feature, even if its name is "time" or "month".
    dated = any(table.holds(name, DATE) for name in table.names if name not in chosen)
    times, used = find_times(table) if keys.time or dated else ([], set())
    if target in (*chosen, *used):
        raise table.error(f"{target!r} is the target, so it cannot be in `column` or `time` too.")
    times = drop_other_rows(table, times, used)
    table = replace(table)  # This forgets the samples, which may hold a row of totals.
    if not keys.time:  # An hour that helps to order the rows is still a feature.
        used = {name for name in used if not table.holds_numbers(name)}
    features = _features(table, chosen or _usual_columns(table, {target, *used}))
    if labelled:
        features[target] = _labels(table, target, positive)
    elif table.holds_numbers(target):
        features[target] = read_values(table, [target])[:, 0]
    else:
        raise table.error(f'{target!r} holds no numbers. For classes, use kind = "classification".')
    values = np.column_stack(list(features.values()))
    if times and times[0].ambiguity:
        raise table.error(times[0].ambiguity)
    if times and (np.diff(times[0].ticks) < 0).any():
        table.notes.append(
            f'Sorted the rows by {times[0].name!r}; set time = "none" for file order.'
        )
        values = values[np.argsort(times[0].ticks, kind="stable")]
    values[np.isnan(values[:, -1])] = np.nan  # A row with no target is not scored.
    return Trace(values, tuple(features), notes=tuple(table.notes))


def _usual_columns(table: RawTable, taken: set[str]) -> list[str]:
    """All the columns but those that number or name the rows."""
    names = [name for name in table.names if name not in taken and table.sample(name)]
    if idle := [name for name in names if _names_the_rows(table, name)]:
        table.notes.append(
            f"Left out {quoted(idle)}, as row numbers or text of too many values; see `column`."
        )
    if not (columns := [name for name in names if name not in idle]):
        raise table.error(f"has no column to predict from. It has {quoted(table.names)}.")
    return columns


def _names_the_rows(table: RawTable, name: str) -> bool:
    if not table.holds_numbers(name):
        return _categories(table, name).nunique() > min(MAX_CATEGORIES, len(table.frame) // 2)
    # pandas and R write row numbers with no name. A month that recurs is a feature.
    unnamed = name == "column 1" and not table.names[-1].startswith("column ")
    counts = numbers_the_rows(table, name) and ("id" in words(name) or table.frame[name].is_unique)
    return unnamed or counts


def _features(table: RawTable, names: list[str]) -> dict[str, Floats]:
    numeric = [name for name in names if table.holds_numbers(name)]
    features = dict(zip(numeric, read_values(table, numeric).T, strict=True)) if numeric else {}
    for name in (name for name in names if name not in numeric):
        cells = _categories(table, name)
        values = sorted(cells.dropna().unique())
        count, remedy = len(features) + len(values), f"Leave {name!r} out of `column`"
        require_at_most("features", count, MAX_DIMENSIONS, remedy)
        require_at_most("values", count * len(cells), MAX_VALUES, remedy)
        for value in values[len(values) == 2 :]:  # Of two values, one indicator says all.
            features[f"{name} = {value}"] = _indicator(cells, value)
    return features


def _categories(table: RawTable, name: str) -> pd.Series:
    """A column's text in lower case, with NaN where a cell is missing."""

    def meaning(cell: str) -> str | None:
        is_marker = MARKER.fullmatch(cleaned(cell)) and cell.lower() not in _NO_AMOUNT
        return None if is_marker or cell in table.keys.missing else cell.lower()

    text = table.text(name)
    return text.map({cell: meaning(cell) for cell in text.unique()})


def _indicator(cells: pd.Series, value: object) -> Floats:
    return np.where(cells.isna(), np.nan, cells == value)


def _labels(table: RawTable, name: str, positive: object) -> Floats:
    numeric, wanted = table.holds_numbers(name), str(positive).lower()
    cells = pd.Series(read_values(table, [name])[:, 0]) if numeric else _categories(table, name)
    classes = sorted(cells.dropna().unique().tolist())
    if positive is not None:
        found = [c for c in classes if c == wanted or (is_number(wanted) and c == float(wanted))]
    else:
        found = [c for c in classes[1:] if len(classes) == 2 and (numeric or c in _YES)]
    if not found:
        raise table.error(
            f"{name!r} holds {quoted(classes, 8)}. Set `positive` to the one of these that is the "
            "positive class; all others are then negative."
        )
    return _indicator(cells, found[0])
