"""Reading a column of numbers, whatever its decimal and thousands marks."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tuner.oco.traces.cells import MARKER, NUMBER, is_number, tidy
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.sheet import Sheet, counted, listed
from tuner.oco.traces.trace import Floats

_THOUSANDS = {".": ",", ",": "."}  # by decimal mark
_WRITTEN_WITH = {
    decimal: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?:[{thousands}' ]\d{{2,3}})*[{thousands}' ]\d{{3}}|\d*)"
        rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, thousands in _THOUSANDS.items()
}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_EITHER_WAY = r"[1-9]\d{0,2}[.,]\d{3}"
_PREFIXES = {"": 1.0, "n": 1e-9, "μ": 1e-6, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_PREFIXES |= {"T": 1e12, "Mil": 1e6, "Bil": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def read_numbers(sheet: Sheet, name: str, keys: TraceKeys) -> Floats:
    """The column's values, with NaN where a cell holds none."""
    column = sheet.frame[name]
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        values = _from_text(sheet, name, keys)
    codes = [float(code) for code in keys.missing if _PLAIN.fullmatch(str(code))]
    unusable = np.isinf(values) | np.isin(values, codes)
    if not unusable.any():
        return values
    sheet.notes.append(
        f"{name!r} has {counted(unusable.sum(), 'cell')} taken as missing: "
        f"{listed(np.unique(values[unusable]).tolist())}."
    )
    return np.where(unusable, np.nan, values)


def _from_text(sheet: Sheet, name: str, keys: TraceKeys) -> Floats:
    """Arrow reads all the cells if it can, else the well-formed ones, and Python the odd ones."""
    decimal = keys.decimal or _decimal_mark(sheet, name)
    if decimal == "." and all(map(_PLAIN.fullmatch, sheet.sample(name))):
        with contextlib.suppress(pa.ArrowInvalid):
            return _cast(sheet.frame[name].astype("str"))
    text = sheet.text(name)
    thousands = _THOUSANDS[decimal]
    usual = text.str.fullmatch(
        rf"-?([1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+|[0-9]+)([{decimal}][0-9]+)?"
    ).to_numpy()
    values = np.empty(len(text))
    values[usual] = _cast(text[usual].str.replace(thousands, "").str.replace(decimal, "."))
    odd = replace(sheet, frame=text[~usual].to_frame())
    values[~usual] = _odd_cells(odd, name, decimal, keys, {""} if usual.any() else set())
    return values


def _cast(text: pd.Series) -> Floats:
    return np.asarray(pc.cast(pa.array(text), pa.float64()).to_numpy(zero_copy_only=False))


def _odd_cells(sheet: Sheet, name: str, decimal: str, keys: TraceKeys, seen: set[str]) -> Floats:
    """Markers, and numbers as people and spreadsheets write them, each read once.

    `seen` holds the units of the column's other cells.
    """
    codes, distinct = pd.factorize(sheet.frame[name])
    cells = [tidy(cell) for cell in distinct.tolist()]
    values = np.full(len(cells), np.nan)
    markers, units, currencies = [], {}, set()
    for index, cell in enumerate(cells):
        parts = NUMBER.fullmatch(cell)
        if cell in keys.missing or MARKER.fullmatch(cell) or not re.search(r"\d", cell):
            markers += [index] if cell else []
        elif parts and _WRITTEN_WITH[decimal].fullmatch(parts["digits"]):
            values[index] = _value(parts, decimal)
            units[index] = (parts["after"] or "").strip()
            currencies.add(parts["before"])
        else:
            raise sheet.error(
                f"{name!r} holds {cell[:60]!r}, which is not a number with the decimal mark "
                f"{decimal!r}. Correct the cell, list it under `missing`, or set `decimal`.",
                int((codes == index).argmax()),
            )
    _scales(sheet, name, currencies)
    scales = _scales(sheet, name, seen | set(units.values()))
    values[list(units)] *= [scales.get(unit, 1.0) for unit in units.values()]
    if markers:
        marked = np.isin(codes, markers)
        sheet.notes.append(
            f"{name!r} has {counted(marked.sum(), 'cell')} taken as missing, the first on "
            f"{sheet.place(int(marked.argmax()))}: {listed((cells[i] for i in markers), 5)}."
        )
    return values[codes]


def _scales(sheet: Sheet, name: str, units: set[str]) -> dict[str, float]:
    """What brings each unit to their common one, where a dashboard wrote 900 ms beside 1.2 s."""
    named = sorted(units - {""})
    if len(units) < 2 or (len(named) == 1 and named[0] not in _PREFIXES):
        return {}
    for base in (named[0][start:] for start in range(len(named[0]), -1, -1)):
        if all(unit.endswith(base) and unit.removesuffix(base) in _PREFIXES for unit in named):
            sheet.notes.append(f"Converted {listed(named)} in {name!r} to {base or 'ones'}.")
            return {unit: _PREFIXES[unit.removesuffix(base)] for unit in named}
    raise sheet.error(f"{name!r} mixes the units {listed(named)}. Use one.")


def _value(parts: re.Match[str], decimal: str) -> float:
    digits = re.sub(f"[{_THOUSANDS[decimal]}' ]", "", parts["digits"]).replace(decimal, ".")
    is_negative = parts["sign"] in ("-", "(") or parts["inner_sign"] or parts["late_sign"]
    return -float(digits) if is_negative else float(digits)


def _digits(cells: Iterable[str]) -> list[str]:
    return [parts["digits"] for cell in cells if (parts := NUMBER.fullmatch(cell))]


def _marks_shown(cells: Iterable[str]) -> list[str]:
    """The decimal mark of each cell that can be read in only one way."""
    fits = (
        [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits)]
        for digits in _digits(cells)
    )
    return [marks[0] for marks in fits if len(marks) == 1]


def _decimal_mark(sheet: Sheet, name: str) -> str:
    """The mark that the column shows; failing that the other columns, then the kind of file."""
    if shown := _marks_shown(sheet.sample(name)):
        return max(".,", key=shown.count)
    text = sheet.frame[name].astype("str")
    marked = text[text.str.contains("[.,]")].str.strip()
    either_way = marked.str.fullmatch(rf"[^\d.,]*{_EITHER_WAY}[^\d.,]*")
    if shown := _marks_shown(map(tidy, marked[~either_way].head(1000))):
        return max(".,", key=shown.count)
    if not either_way.any():
        return "."
    doubtful = marked[either_way].iloc[0]
    others = [cell for other in sheet.names for cell in sheet.sample(other)]
    if shown := _marks_shown(filter(is_number, others)):
        return max(".,", key=shown.count)
    # Among values such as 882 and 950, a 1.047 is a thousand and more.
    plain = text[text.str.fullmatch(r"\d{3}")]
    leading = marked[either_way].head(1000).str.extract(r"(\d+)")[0].astype(int)
    if min(len(plain), len(leading)) >= 3 and plain.astype(int).median() > 20 * leading.median():
        sheet.notes.append(f"Took the mark in {doubtful!r} to group thousands; see `decimal`.")
        return "," if "." in doubtful else "."
    dotted_dates = any(re.match(r"\d\d?\.\d\d?\.\d\d", cell) for cell in others)
    if sheet.separator != ";" and not dotted_dates:
        if "." in doubtful:
            return "."
        if sheet.separator == ",":
            sheet.notes.append(f"Took the comma in {doubtful!r} to mark thousands; see `decimal`.")
            return "."
    raise sheet.error(
        f"in {name!r}, the mark in {doubtful!r} could stand for decimals or for thousands. "
        'Set `decimal` to "." or ",".',
        int(sheet.text(name).str.contains(doubtful, regex=False).to_numpy().argmax()),
    )
