"""Every reading lands in its own round, and only true gaps are gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tuner.errors import InputError


def counting(times, **more):
    """A table whose values count its rows, so that any loss or disorder shows."""
    return pd.DataFrame({"time": times, **more, "v": np.arange(len(times)) + 0.5})


def assert_counts(trace, rounds):
    assert_array_equal(trace.values[:, 0], np.arange(rounds) + 0.5)


HOURS = pd.date_range("2024-02-10", periods=120, freq="h", unit="us")
SPELLINGS = [
    "%Y-%m-%dT%H:%M",
    "%Y/%m/%d %H:%M:%S.%f",
    "%d.%m.%Y %H:%M",
    "%d/%m/%y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d-%b-%Y %H:%M",
    "%a, %d %B %Y %H:%M:%S",
    "%b %d, %Y %I:%M:%S %p",
    "%Y年%m月%d日 %H:%M",
    "%Y%m%d%H",
    "%Y%m%dT%H%M%S",
    "%Y%m%d %H:%M",
    "%d.%m.%Y %H:%M - %d.%m.%Y %H:59 (CET)",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_time(read, spelling):
    trace = read(counting(HOURS.strftime(spelling)).sample(frac=1, random_state=0))
    assert_counts(trace, 120)
    assert trace.times.equals(HOURS)


@pytest.mark.parametrize(
    "times",
    [
        HOURS.asi8 // 10**6,
        HOURS.asi8 // 10**3,
        HOURS.asi8 * 10**3,
        (HOURS.asi8 / 86_400e6 + 25_569).round(6),
        HOURS.tz_localize("UTC").tz_convert("Asia/Kolkata"),
        HOURS.strftime("%Y-%m-%d %H:%M:%S UTC"),
        (HOURS - pd.Timedelta("5h")).strftime("%d/%m/%Y %H:%M -05:00"),
    ],
)
def test_times_as_numbers_or_with_offsets(read, times):
    trace = read(counting(times)[::-1])
    assert_counts(trace, 120)
    assert_array_equal(trace.times.asi8, HOURS.asi8)


@pytest.mark.parametrize(
    "parts",
    [
        {"Date": HOURS.strftime("%d/%m/%Y"), "Time": HOURS.strftime("%H:%M")},
        {"Date": HOURS.date, "Hour Ending": HOURS.hour + 1},
        {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
        {"end": HOURS + pd.Timedelta("1h"), "start": HOURS, "day": HOURS.date},
        {"PUBLISHTIME": HOURS + pd.Timedelta("1h"), "STARTTIME": HOURS},
        {"date": HOURS.date, "hourending": HOURS.hour + 1},
        {"from": HOURS, "valid to": "9999-12-31 00:00"},
        {"exported": "2024-05-01 12:00", "date": HOURS.date, "clock": HOURS.time},
    ],
)
def test_times_over_several_columns(read, parts):
    trace = read(counting(HOURS, **parts).drop(columns="time").sample(frac=1, random_state=0))
    assert_counts(trace, 120)
    assert trace.times.equals(HOURS)


def test_the_hour_24_ends_a_day(read):
    stamps = [f"{time:%m/%d/%Y} {time.hour + 1:02d}:00" for time in HOURS]
    assert read(counting(stamps)).times.equals(HOURS + pd.Timedelta("1h"))


def test_dates_that_read_both_ways_need_a_key(read):
    frame = counting([f"{day:02d}/03/2024" for day in range(1, 11)])
    with pytest.raises(InputError, match=r"'01/03/2024' on line 2, read both ways.*`date_order`"):
        read(frame)
    assert read(frame, date_order="day-first").times[1] == pd.Timestamp("2024-03-02")
    assert read(frame, date_order="month-first").times[1] == pd.Timestamp("2024-02-03")


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_only_one_order_of_day_and_month_gives_unbroken_hours(read, spelling):
    assert read(counting(HOURS[:72].strftime(spelling))).times.equals(HOURS[:72])


@pytest.mark.parametrize(
    ("other", "cause"),
    [(HOURS[::-1], "different orders"), (pd.date_range("2020", periods=120), "different steps")],
)
def test_time_columns_that_disagree_need_a_key(read, other, cause):
    frame = counting(HOURS, logged=other)
    with pytest.raises(InputError, match=f"{cause}. Set `time`"):
        read(frame)
    assert_counts(read(frame, time="time"), 120)
    assert_counts(read(frame, time="none"), 120)


@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "Europe/Lisbon", "US/Central", "Australia/Sydney"]
)
@pytest.mark.parametrize("way", ["plain", "newest first", "hour ending", "beside UTC", "stated"])
def test_a_year_of_local_time_keeps_every_reading_in_order(read, zone, way):
    real = pd.date_range("2023-01-01", "2023-12-31", freq="h", tz=zone, unit="us")
    wall = real.tz_localize(None) + pd.Timedelta(hours=int(way == "hour ending"))
    frame = counting(wall, **({"utc": real.tz_convert(None)} if way == "beside UTC" else {}))
    keys = {"time_zone": zone} if way == "stated" else {}
    trace = read(frame[::-1] if way == "newest first" else frame, **keys)
    assert_counts(trace, len(real))
    if way == "stated":
        assert trace.times.equals(real)


def test_the_repeated_hour_of_each_series_in_a_long_layout_is_kept(read):
    wall = pd.date_range("2023-10-28", periods=200, freq="15min", tz="Europe/Berlin")
    frame = pd.concat(counting(wall.tz_localize(None), site=site) for site in "ab").sort_index()
    assert_array_equal(read(frame).values, np.arange(200)[:, None] + [0.5, 0.5])


def test_days_of_46_and_50_settlement_periods_are_whole(read):
    real = pd.date_range("2023-03-20", "2023-11-05", freq="30min", tz="Europe/London")
    periods = pd.Series(real.date).groupby(real.date).cumcount() + 1
    assert_counts(read(counting(real.date, settlementPeriod=periods)), len(real))


def test_a_row_at_a_time_that_never_was_is_dropped_in_a_stated_zone(read):
    trace = read(counting(pd.date_range("2023-03-26", periods=5, freq="h")), time_zone="CET")
    assert_array_equal(trace.values[:, 0], [0.5, 1.5, 3.5, 4.5])


TRADING = pd.date_range("2024-01-01", "2024-02-01", freq="30min")


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2024-01-03", periods=40),
        pd.bdate_range("2024-01-03", periods=10),
        pd.date_range("2020", periods=50, freq="MS"),
        pd.date_range("2020", periods=50, freq="BME"),
        pd.date_range("2020", periods=50, freq="MS", tz="Europe/Berlin"),
        pd.date_range("2020", periods=50, freq="MS").strftime("%d/%m/%Y"),
        pd.date_range("2020", periods=50, freq="MS").strftime("%b-%y"),
        pd.period_range("2020", periods=50, freq="M"),
        pd.period_range("2020", periods=50, freq="Q"),
        pd.date_range("1980", periods=40, freq="YS"),
        pd.date_range("2020", periods=400, freq="D", tz="Europe/Berlin"),
        pd.date_range("2020", periods=400, freq="60300ms"),
        HOURS + pd.to_timedelta(np.random.default_rng(0).integers(-300, 300, 120), "s"),
        TRADING[(TRADING.day_of_week < 5) & (TRADING.hour >= 9) & (TRADING.hour < 17)],
        pd.date_range("2024-01-01 22:00", periods=12, freq="30min").strftime("%H:%M"),
    ],
)
def test_calendars_and_unsteady_clocks_leave_no_gaps(read, times):
    assert_counts(read(counting(times)), len(times))


@pytest.mark.parametrize("freq", ["5min", "h", "D", "B", "MS"])
@pytest.mark.parametrize("seed", range(3))
def test_absent_rows_are_gaps_and_are_not_filled(read, freq, seed):
    times = pd.date_range("2001-01-01", periods=200, freq=freq)
    absent = np.random.default_rng(seed).choice(np.arange(1, 199), 20, replace=False)
    frame = counting(times)
    trace = read(frame.drop(absent))
    assert_array_equal(trace.values[:, 0], frame.v.mask(frame.index.isin(absent)))
    assert abs(trace.times - times).max() <= pd.Timedelta(days=2 * (freq == "MS"))


def test_series_sampled_out_of_phase_share_their_rounds(read):
    hosts = [counting(HOURS + pd.Timedelta(minutes=late), host=f"h{late}") for late in (0, 7, 12)]
    assert_array_equal(read(pd.concat(hosts).sort_values("time")).values.T, [hosts[0].v] * 3)


def test_times_that_cannot_be_read_are_not_passed_over(read):
    frame = counting(HOURS.strftime("%Hh%M on day %j of %Y"))
    with pytest.raises(InputError, match="cannot be read"):
        read(frame)
    assert_counts(read(frame, time="none"), 120)


def test_unix_times_are_known_without_a_header(read):
    assert_counts(read(counting(HOURS.asi8 // 10**6)[::-1].to_csv(index=False, header=False)), 120)


def test_a_period_is_cut_on_the_traces_own_clock(read):
    frame = counting(HOURS)[::-1]
    trace = read(frame, since=HOURS[24].date(), until="2024-02-11 03:00", time_zone="Asia/Tokyo")
    assert_array_equal(trace.values[:, 0], [24.5, 25.5, 26.5])
    for keys, cause in [({"until": "2020"}, "leave no rows"), ({"since": "1/2/24"}, "Write it")]:
        with pytest.raises(InputError, match=cause):
            read(frame, **keys)


def test_a_backlog_stamped_alike_fills_the_gap_before_it(read):
    times = HOURS.to_numpy().copy()
    times[50:55] = times[55]
    assert_counts(read(counting(times)), 120)


def test_a_few_repeats_are_averaged_and_many_need_a_key(read):
    frame = counting(HOURS)
    trace = read(pd.concat([frame, frame[7:8].assign(v=9.5)]))
    assert trace.values[7, 0] == 8.5
    assert any("Averaged 1 reading" in note for note in trace.notes)
    with pytest.raises(InputError, match="`time_step` to average"):
        read(counting(HOURS.date))
    assert_counts(read(counting(HOURS.date), time="none"), 120)


@pytest.mark.parametrize(("step", "zone"), [("6h", None), ("1 day", "America/Chicago")])
def test_a_stated_step_averages_as_pandas_does(read, step, zone):
    minutes = np.sort(np.random.default_rng(0).integers(0, 20_000, 300))
    frame = counting(pd.Timestamp("2024-03-01", tz=zone) + pd.to_timedelta(minutes, "min"))
    expected = frame.set_index("time").v.resample("D" if zone else step).mean()
    trace = read(frame, time_step=step, time_zone=zone)
    np.testing.assert_allclose(trace.values[:, 0], expected)
    assert_array_equal(trace.times, expected.index)


def test_spikes_and_false_zeros_are_kept_and_pointed_out(read):
    values = 100 + np.sin(np.arange(120.0))
    values[[30, 60]] = 0, 1e5
    trace = read(pd.DataFrame({"time": HOURS, "v": values}))
    assert_array_equal(trace.values[:, 0], values)
    assert "up to 100000 at 2024-02-12 12:00" in trace.notes[0]
    assert "1 suspect zero, the first at 2024-02-11 06:00" in trace.notes[1]


def test_a_series_that_ends_early_is_cut_there(read):
    frame = counting(HOURS)
    assert_counts(read(frame.assign(v=frame.v[:70])), 70)
