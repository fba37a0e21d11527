"""Finding the table in the first lines of an export: its separator, its header and its data."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tuner.oco.traces.cells import MARKER, bare, is_number, is_time, is_word, tidy
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.sheet import as_list

Row = list[str]

SPACES = " "  # stands for any run of spaces and tabs
_TELLING_COLUMNS = 100  # so many columns of figures show the layout of a wider table
_COMMA_NUMBER = re.compile(r"[-+]?([\d. ]+(,\d+)?|\d{1,3}(,\d{3})+(\.\d+)?)")
_SPACED_NUMBER = re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?")
_UNIT = re.compile(r"[(\[].*[)\]]|[kMGT]?(W|Wh|VA|B|bps|bit/s)|%|°[CF]|[A-Z]{3}/\w+|units?")


class Layout(NamedTuple):
    header: int | None  # the row of names
    start: int  # the first row of data


def find_separator(lines: Sequence[str]) -> str:
    """The character between fields. Commas come last, since numbers hold them too."""
    if stated := re.fullmatch(r'"?sep=(.)"?', lines[0].rstrip("\r\n")):
        return stated[1]
    filled = [tidy(line) for line in lines if line.strip()]
    body = [line for line in lines if re.search(r"\d", line)][-20:] or filled
    for separator in "\t;|,":
        rows = csv.reader(body, delimiter=separator, skipinitialspace=True)
        if 2 * sum(len(row) > 1 for row in rows) > len(body):
            break
    else:
        spaced = [line for line in map(tidy, body) if re.search(r"\s[-+.]?\d", line)]
        several = sum(not _SPACED_NUMBER.fullmatch(line) for line in spaced)
        separator = SPACES if 2 * several > len(body) else ","
    names = [line for line in filled if not _COMMA_NUMBER.fullmatch(line)]
    is_one_column = 0 < len(names) < len(filled) / 2 and not any("," in line for line in names)
    return ";" if separator == "," and is_one_column else separator


def find_layout(rows: Sequence[Row], keys: TraceKeys) -> Layout | None:
    """Where the names and the data are among the first rows, or None if there is no data."""
    width = max(map(len, rows), default=0)
    middle = rows[len(rows) // 2] if rows else []
    figures = [column for column, cell in enumerate(middle) if re.search(r"\d", cell)]
    width = figures[_TELLING_COLUMNS] if len(figures) > _TELLING_COLUMNS else width
    rows = [[tidy(cell) for cell in row[:width]] + [""] * (width - len(row)) for row in rows]
    filled = [row for row in rows if any(is_number(cell) or is_time(cell) for cell in row)]
    if not filled:
        return None
    body = filled[len(filled) // 2 :][-20:]
    times, numbers = _columns(body, is_time), _columns(body, is_number)

    def is_data(row: Row) -> bool:
        if times:
            return any(is_time(row[column]) for column in times)
        cells = [row[column] for column in numbers]
        named = sum(is_word(cell) or is_time(cell) for cell in cells)
        held = any(cell.strip("-") and not is_word(cell) for cell in cells)
        return held and named <= len(cells) // 3 and not (row is filled[0] and _is_numbering(row))

    def is_header(row: Row) -> bool:
        columns = times + numbers
        return len(columns) > 1 and all(is_word(row[column]) for column in columns)

    # Export details such as "Created,2024-01-31" pass for data, but the header follows them.
    first = keys.header or 0
    starts = [index for index in range(first, len(rows)) if is_data(rows[index])]
    headers = [index for index in range(first, len(rows)) if is_header(rows[index])]
    start = next((s for s in starts if not _is_preamble(s, starts, headers, rows)), None)
    if start is None:
        return None
    if keys.header is not None:
        return Layout(keys.header - 1 if keys.header else None, start)
    header = _find_header(rows[:start], numbers or times, as_list(keys.column))
    # A mistyped first row must be reported as one, not passed over like a row of units.
    while (
        header is not None
        and start > header + 1
        and _has_figures(rows[start - 1], times or numbers)
    ):
        start -= 1
    return Layout(header, start)


def _is_numbering(row: Row) -> bool:
    """Whether the row names its columns by counting, as with years or an unnamed data frame."""
    figures = [cell for cell in row if is_number(cell)]
    if not figures or not figures[0].isdecimal():
        return False
    counts = figures == [str(int(figures[0]) + offset) for offset in range(len(figures))]
    return counts and (len(figures) >= 8 or row[:2] == ["", "0"])


def _has_figures(row: Row, columns: list[int]) -> bool:
    return any(re.search(r"(^|\s)[-+]?\d", row[column]) for column in columns)


def _columns(body: Sequence[Row], test: Callable[[str], bool]) -> list[int]:
    """The columns in which most filled cells pass the test."""
    found = []
    for column, cells in enumerate(zip(*body, strict=True)):
        filled = [cell for cell in cells if not MARKER.fullmatch(cell)]
        if 2 * sum(map(test, filled)) > len(filled):
            found.append(column)
    return found


def _is_preamble(start: int, starts: list[int], headers: list[int], rows: Sequence[Row]) -> bool:
    """Whether a new header comes within a few rows of `start`, with more data below than above."""
    for header in headers:
        above = sum(start <= index < header for index in starts)
        below = sum(index > header for index in starts)
        if header > start and above <= min(below, 10) and rows[header] not in rows[:start]:
            return True
    return False


def _find_header(above: Sequence[Row], columns: list[int], wanted: list[str]) -> int | None:
    """Of the rows above the data, the one that names most columns; of equals, the lowest."""

    def merit(index: int) -> tuple[bool, int, int, int]:
        names = {bare(cell) for cell in above[index] if not _UNIT.fullmatch(cell)} - {""}
        has_wanted = bool(wanted) and all(bare(name) in map(bare, above[index]) for name in wanted)
        return has_wanted, len(names), -sum(map(is_number, above[index])), index

    candidates = [index for index, row in enumerate(above) if any(row[c] for c in columns)]
    return max(candidates, key=merit, default=None)


def column_names(header: Sequence[object], width: int) -> list[str]:
    """A distinct name for each column; one without a name is called by its number."""
    names = [" ".join(str(cell).split()) for cell in header[:width]]
    names += [""] * (width - len(names))
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} column {number}".strip()
        for number, name in enumerate(names, start=1)
    ]
