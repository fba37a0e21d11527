"""Deciding which columns tell the time, and whether they agree."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tuner.oco.traces.cells import CLOCK, DATE, MONTHS, YEARLESS, bare, words
from tuner.oco.traces.clock_changes import midnights
from tuner.oco.traces.grid import (
    DAY,
    HOUR,
    NO_TIME,
    SECOND,
    Ticks,
    distinct,
    is_ordered,
    steadiness,
    usual_step,
)
from tuner.oco.traces.keys import TraceKeys
from tuner.oco.traces.sheet import Sheet, as_list
from tuner.oco.traces.spellings import read_stamps, times_of_day
from tuner.oco.traces.stamps import Stamps, added, scaled, to_ticks
from tuner.oco.traces.trace import Floats

_TIME_NAME = re.compile(
    r"date|time(?!s$)|stamp|epoch|unix|datum|zeit|fecha|instante|^(ts|ds|dt|t|utc|week|month|quarter|period)$"
)
_COUNTER_NAME = re.compile(
    r"t|time|timestamp|round|step|timestep|tick|slot|period|index|elapsed|"
    r"(second|minute|hour|day|week|month|quarter|year)s?|times|unnamed0"
)
_PART_OF_DAY = {"hour", "hr", "he", "stunde", "heure", "hora", "period", "interval"}
_CALENDAR = ("year", "quarter", "month", "day", "hour", "minute", "second")
_CYCLES = {"quarter": 4, "month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60, "second": 60}
_CODED = re.compile(r"(19|20)\d{6}|1\d{9}(000)?")  # 20240131, or Unix time
_UNREAD = re.compile(r"(19|20)\d\d|^\d\d?[-.] ?[^\W\d]{3}")  # a year, or such as 5-Okt
_STARTS = {"start", "begin", "beginning", "from", "von", "target", "valid"}
_OTHER_EVENTS = {"end", "ending", "to", "bis", "publish", "published", "issue", "issued", "updated"}


def is_counter(sheet: Sheet, name: str) -> bool:
    """Whether a column of numbers counts the rows, by its name and look, and measures nothing."""
    if not (_COUNTER_NAME.fullmatch(bare(name)) or words(name) & {"id", "index", "period"}):
        return False
    numbers = pd.to_numeric(pd.Series(sheet.sample(name)), errors="coerce")
    return bool((numbers % 1 == 0).all() or numbers.is_monotonic_increasing)


def find_times(sheet: Sheet, keys: TraceKeys) -> tuple[list[Stamps], set[str]]:
    """Every way that the sheet tells the time, the finest first, and the columns taken up."""
    if keys.time == "none" or len(sheet.names) == 1:
        return [], set()
    if keys.time:
        names = [sheet.find(name) for name in as_list(keys.time)]
        return [_joined(sheet, names, keys)], set(names)
    values = {sheet.find(name) for name in as_list(keys.column)}
    names = [name for name in sheet.names if name not in values]
    found = [stamps for name in names if (stamps := _dates_in(sheet, name, keys))]
    used = {stamps.name for stamps in found}
    found = [stamps for stamps in found if stamps.dated] or found
    if len(found) > 1:  # such as the time of the export, the same on every row
        found = [stamps for stamps in found if len(distinct(stamps.ticks)) > 1] or found
    clocks = [name for name in names if sheet.holds(name, CLOCK)]
    parts = [min(clocks, key=_preference)] if clocks else _numbered_parts(sheet, names, found)
    if found and parts and all((distinct(s.ticks) % DAY == 0).all() for s in found):
        return [_with_part_of_day(sheet, days, parts, keys) for days in found], used | set(parts)
    if not found:
        return _without_dates(sheet, names, clocks, keys)
    if len(found) > 1:
        counts = {stamps.name: len(distinct(stamps.ticks)) for stamps in found}
        coarse = {name for name, count in counts.items() if count < 0.6 * max(counts.values())}
        found.sort(key=lambda s: (s.name in coarse, _preference(s.name), s.zone is None))
    return found, used


def disagreement(chosen: Stamps, other: Stamps) -> str | None:
    """Why the choice between two time columns matters, if it does."""
    valid = other.ticks != NO_TIME
    times, others = distinct(chosen.ticks[valid]), distinct(other.ticks)
    if len(others) < 0.6 * len(distinct(chosen.ticks)):
        return None  # a date beside a full time stamp
    order = np.lexsort((other.ticks[valid], chosen.ticks[valid]))
    moves = np.diff(other.ticks[valid][order])
    # A column of interval ends may step back once at each clock change.
    allowed = min(0.05 * len(moves), 2 + np.ptp(times) / (180 * DAY))
    if (moves < 0).sum() > allowed or (moves < -HOUR).any():
        cause = "put the rows in different orders"
    elif not np.isclose(usual_step(times), usual_step(others), rtol=0.11):
        cause = "have different steps"
    else:
        return None
    return f"{chosen.name!r} and {other.name!r} {cause}. Set `time` to the one that counts."


def starts_over(stamps: Stamps, ticks: Ticks, series: Ticks) -> bool:
    """Whether `ticks`, oldest first, are of a count that goes round, as the hour of a day does."""
    filled = len(distinct(ticks)) * (series.max() + 1) / len(series)
    if stamps.yearless:  # A day has many rows, or else a few rows repeat, as with any dates.
        return bool(filled < 0.75)
    if filled < 1:
        return True
    own = ticks[series == series[0]]
    falls = np.flatnonzero(np.diff(own) < 0)
    is_one_turn = len(falls) == 1 and own[-1] < own[0]
    return bool(is_one_turn and own.max() <= _CYCLES.get(bare(stamps.name), 0) * SECOND)


def _preference(name: str) -> int:
    """A reading belongs to the start of its interval, not to its end or its publication."""
    return bool(words(name) & _OTHER_EVENTS) - bool(words(name) & _STARTS)


def _dates_in(sheet: Sheet, name: str, keys: TraceKeys) -> Stamps | None:
    if sheet.holds(name, DATE):
        return read_stamps(sheet, name, keys)
    is_first = name == "column 1" and sheet.separator and sheet.mostly(name, _CODED.fullmatch)
    stamps = _numbered(sheet, name, keys) if is_first or _TIME_NAME.search(bare(name)) else None
    # A response time in microseconds has the right name and size, but no steady step.
    if stamps and stamps.dated and (steadiness(stamps.ticks) >= 0.5 or is_ordered(stamps.ticks)):
        return stamps
    return None


def _numbered(sheet: Sheet, name: str, keys: TraceKeys) -> Stamps | None:
    """A numeric column as times, without notes about a column that may not be used."""
    if sheet.holds_numbers(name):
        numbers = pd.to_numeric(sheet.text(name).str.replace(",", "."), errors="coerce")
    elif bare(name) in _CALENDAR:
        numbers = pd.Series(_figures(sheet, name), name=name)
    else:
        return None
    return read_stamps(Sheet(sheet.origin, numbers.to_frame()), name, keys)


def _numbered_parts(sheet: Sheet, names: list[str], dates: list[Stamps]) -> list[str]:
    """The column that numbers the parts of a day, and any that numbers the parts of its hours."""

    def numbering(kinds: set[str], whole_name: str) -> list[str]:
        named = (name for name in names if words(name) & kinds or bare(name) == whole_name)
        return [n for n in named if sheet.mostly(n, re.compile(r"\d{1,4}(\.0)?").fullmatch)]

    parts = numbering(_PART_OF_DAY, "time")
    if not parts or all(len(distinct(days.ticks)) == len(days.ticks) for days in dates):
        return []
    hours = [name for name in parts if not words(name) & {"interval", "period"}]
    finer = [name for name in numbering({"minute", "interval"}, "min") if name not in hours]
    if hours and finer and "max" not in map(bare, names):  # beside that, "min" is no minute
        pair = [min(hours, key=_preference), finer[0]]
        # An interval that is counted through the day says no more with its hour.
        recurs = sheet.frame.groupby(pair[1])[pair[0]].nunique().median() > 1
        if recurs and np.nanmax(_figures(sheet, pair[1])) <= 60:
            return pair
    return [min(parts, key=lambda name: (_preference(name), -sheet.frame[name].nunique()))]


def _figures(sheet: Sheet, name: str) -> Floats:
    """A column that numbers some part of time. A month may go by name, and a quarter by Q1."""
    codes, cells = pd.factorize(sheet.text(name))
    text = pd.Series(cells).str.lower()
    months = {month: number for number, month in enumerate(MONTHS.split("|"), start=1)}
    numbers = pd.to_numeric(text.str.lstrip("qm"), errors="coerce")
    return numbers.fillna(text.str[:3].map(months)).to_numpy(np.float64)[codes]


def _without_dates(
    sheet: Sheet, names: list[str], clocks: list[str], keys: TraceKeys
) -> tuple[list[Stamps], set[str]]:
    """Times from columns for year, month and so on, from a clock, or from a count of rounds."""
    calendar = [name for name in names if bare(name) in _CALENDAR]
    calendar = [name for name in calendar if not np.isnan(_figures(sheet, name)).all()]
    if _is_calendar(calendar):
        return [_joined(sheet, calendar, keys)], set(calendar)
    if clocks:
        return [read_stamps(sheet, clocks[0], keys)], set(clocks)
    for name in names:
        is_named = _TIME_NAME.search(bare(name)) or bare(name) in ("day", "tag")
        if is_named and sheet.holds(name, YEARLESS):
            days = read_stamps(sheet, name, keys)
            if (days.ticks != NO_TIME).mean() > 0.9:  # unlike hours such as 13-14
                return [days], {name}
    for name in names:
        counts = _COUNTER_NAME.fullmatch(bare(name)) and bare(name) not in ("index", "unnamed0")
        counts = counts or _is_unnamed_time(sheet, name)
        if counts and (stamps := _numbered(sheet, name, keys)) and steadiness(stamps.ticks) >= 0.8:
            return [stamps], {name}
    for name in names:
        cells = sheet.sample(name)
        is_text = not sheet.holds_numbers(name) and 2 * len(set(cells)) > len(cells)
        if is_text and _TIME_NAME.search(bare(name)) and sheet.mostly(name, _UNREAD.search):
            doubt = (
                f"{name!r} holds times such as {cells[0]!r}, which cannot be read. Write them as "
                '2024-01-31 13:30, or set `time` to "none" if the rows are in order.'
            )
            return [Stamps(name, np.arange(len(sheet.frame)), dated=False, doubt=doubt)], {name}
    return [], set()


def _is_unnamed_time(sheet: Sheet, name: str) -> bool:
    """Whether numbers that look like times also move in equal steps, which a meter's do not."""
    if not sheet.mostly(name, _CODED.fullmatch):
        return False
    moves = pd.Series(_figures(sheet, name)).diff()
    return len(moves) > 10 and bool((moves == moves.median()).mean() > 0.8)


def _joined(sheet: Sheet, names: list[str], keys: TraceKeys) -> Stamps:
    if len(names) == 1:
        return read_stamps(sheet, names[0], keys)
    if _is_calendar(names):
        parts = {bare(name): _figures(sheet, name) for name in names}
        if "quarter" in parts:
            parts.setdefault("month", 3 * parts.pop("quarter") - 2)
        times = pd.to_datetime(pd.DataFrame({"day": 1, **parts}), errors="coerce")
        return Stamps(" + ".join(names), to_ticks(times))
    if len(names) > 3:
        raise sheet.error("`time` takes one column, or a date column and a time-of-day column.")
    return _with_part_of_day(sheet, read_stamps(sheet, names[0], keys), names[1:], keys)


def _is_calendar(names: list[str]) -> bool:
    parts = set(map(bare, names))
    return "year" in parts and bool(parts & {"month", "quarter"}) and parts <= set(_CALENDAR)


def _with_part_of_day(sheet: Sheet, days: Stamps, names: list[str], keys: TraceKeys) -> Stamps:
    """Dates joined with a time of day, or with the number of an hour or a shorter period."""
    name = names[0]
    if not sheet.holds_numbers(name):
        since_midnight = times_of_day(sheet, name)
    elif np.nanmax(numbers := _figures(sheet, name), initial=0) > 300:  # 1330 for 13:30
        since_midnight = scaled(numbers // 100 + numbers % 100 / 60, HOUR)
    else:
        first = 0 if (numbers == 0).any() else 1
        per_day = next((n for n in (24, 48, 96) if np.nanmax(numbers) <= n * 25 / 24), 288)
        since_midnight = scaled(numbers - first, 86_400 * SECOND / per_day)
        days = midnights(days, distinct(days.ticks[since_midnight >= DAY]), keys.time_zone)
    for finer in names[1:]:
        numbers = _figures(sheet, finer)
        if "interval" in words(finer) and np.nanmin(numbers) == 1:
            numbers = 60 * (numbers - 1) / np.nanmax(numbers)
        since_midnight = added(since_midnight, scaled(numbers, 60 * SECOND))
    ticks = added(days.ticks, since_midnight)
    return replace(days, name=" + ".join([days.name, *names]), ticks=ticks)
