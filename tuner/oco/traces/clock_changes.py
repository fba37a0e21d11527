"""Turning local times into real time, so that a clock change loses no hour and leaves no gap."""

from dataclasses import replace
from datetime import tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.errors import InputError
from tuner.oco.traces.grid import (
    DAY,
    HOUR,
    NO_TIME,
    Ticks,
    distinct,
    is_rising,
    rows_of_each,
    usual_step,
)
from tuner.oco.traces.stamps import Stamps, to_ticks

# One zone for each widespread rule on when clocks change.
_RULES = (
    "Europe/Berlin",
    "America/New_York",
    "Europe/London",
    "Europe/Athens",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/Sao_Paulo",
    "America/Santiago",
    "America/Mexico_City",
    "Asia/Jerusalem",
)
_EARLIEST, _LATEST = np.array(["1000", "3000"], "M8[us]").view(np.int64)


def in_real_time(stamps: Stamps, series: Ticks, time_zone: str | None) -> Stamps:
    """The stamps in the stated zone, or in a zone whose clock changes the file shows.

    `series` numbers the series that each row belongs to. A time that never was gives `NO_TIME`.
    """
    zone = zone_named(time_zone) if time_zone else None
    if not stamps.dated or stamps.zone:
        return replace(stamps, zone=zone or stamps.zone) if stamps.dated else stamps
    ticks, times = stamps.ticks, distinct(stamps.ticks)
    step = usual_step(times)
    again = _comes_again(ticks, series)
    repeated = distinct(ticks[again]) if again.any() else ticks[:0]
    skip = np.flatnonzero(np.diff(times) == step + HOUR)
    skipped = times[skip][~np.isin(times[skip + 1], repeated)] + step
    if zone is None and (step > HOUR or len(repeated) + len(skipped) == 0):
        return stamps

    def explained(rule: tuple[ZoneInfo, int]) -> int:
        zone, shift = rule
        twice = _localize(repeated - shift, zone, True) < _localize(repeated - shift, zone, False)
        return int(twice.sum() + (_localize(skipped - shift, zone, True) == NO_TIME).sum())

    # Some files stamp the end of each interval, so that 02:00 comes twice in place of 01:00.
    zones = [zone] if zone else [ZoneInfo(name) for name in _RULES]
    rule = max(((zone, shift) for shift in (0, step) for zone in zones), key=explained)
    if zone is None and not explained(rule):
        return stamps
    real = _localize(ticks - rule[1], rule[0], ~again)
    if zone is None and (real == NO_TIME).any():
        return stamps
    real = np.where(real == NO_TIME, NO_TIME, real + rule[1])
    return replace(stamps, ticks=real, zone=rule[0], zone_guessed=zone is None)


def midnights(days: Stamps, long_days: Ticks, time_zone: str | None) -> Stamps:
    """The real start of each day, in a zone where `long_days` have 25 hours, if there is one."""
    for zone in map(zone_named, [time_zone] if time_zone else _RULES):
        lengths = _localize(long_days + DAY, zone, True) - _localize(long_days, zone, True)
        if len(long_days) and (lengths == DAY + HOUR).all():
            ticks = _localize(days.ticks, zone, True)
            return replace(days, ticks=ticks, zone=zone, zone_guessed=not time_zone)
    return days


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f'`time_zone` is {name!r}, which is no known zone. Use one such as "Europe/Berlin".'
        ) from error


def localized(times: pd.DatetimeIndex, zone: tzinfo | None) -> pd.DatetimeIndex:
    """Local times in a zone. Of an hour that comes twice, the later: nothing is known early."""
    later = np.zeros(len(times), dtype=bool)
    return times.tz_localize(zone, ambiguous=later, nonexistent="shift_forward")


def _localize(ticks: Ticks, zone: ZoneInfo, summer: bool | NDArray[np.bool_]) -> Ticks:
    is_real = (ticks > _EARLIEST) & (ticks < _LATEST)  # zones fail on a stand-in such as year 9999
    times = pd.DatetimeIndex(np.where(is_real, ticks, NO_TIME).view("M8[us]"))
    ambiguous = np.broadcast_to(summer, ticks.shape).copy()
    return to_ticks(times.tz_localize(zone, ambiguous=ambiguous, nonexistent="NaT"))


def _comes_again(ticks: Ticks, series: Ticks) -> NDArray[np.bool_]:
    """Which rows have a time that their series has already passed."""
    again = np.zeros(len(ticks), dtype=bool)
    for rows in () if is_rising(ticks) else rows_of_each(series):
        own = ticks[rows]
        latest = np.maximum.accumulate(own)[:-1]
        if (own[1:] < latest - HOUR).any():  # not in order
            again[rows] = pd.Index(own).duplicated()
        else:
            again[rows[1:]] = own[1:] <= latest
    return again
