"""A forecast is used only once issued."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tuner.errors import InputError
from tuner.oco.traces import ForecastKeys, TraceKeys, read_forecasts, read_trace

TIMES = pd.date_range("2024-01-01", periods=80, freq="30min")
ACTUAL = pd.DataFrame({"time": TIMES, "v": np.arange(80.0), "f": np.arange(80.0) + 0.5})


@pytest.fixture
def forecasts(tmp_path):
    def read(table=None, actual=ACTUAL, problem=None, **keys):
        if table is not None:
            table.to_csv(tmp_path / "f.csv", index=False)
            keys["file"] = "f.csv"
        trace_keys = TraceKeys(column="v", **problem or {})
        trace = read_trace(actual, trace_keys)
        return read_forecasts(ForecastKeys(**keys), trace, actual, trace_keys, tmp_path)

    return read


def issues(seed, freq):
    """Issues at odd times, each covering a few targets that may start before or after it."""
    rng = np.random.default_rng(seed)
    rows = []
    for minutes in rng.choice(np.arange(-300, 2400, 10), 25, replace=False):
        issued = TIMES[0] + pd.Timedelta(minutes=minutes)
        first = issued.floor("h") + pd.Timedelta(hours=rng.integers(-1, 4))
        rows += [(t, issued, rng.normal()) for t in pd.date_range(first, periods=8, freq=freq)]
    return pd.DataFrame(rows, columns=["for", "made", "mw"]).sample(frac=1, random_state=seed)


@pytest.mark.parametrize("freq", ["15min", "30min", "60min"])
@pytest.mark.parametrize("seed", range(2))
def test_a_window_holds_the_latest_issue_that_covers_each_round(forecasts, seed, freq):
    table = issues(seed, freq)
    step, length = pd.Timedelta("30min"), pd.Timedelta(freq)
    rows = list(table.itertuples(index=False))
    expected = np.full((82, 12), np.nan)
    for t, k in np.ndindex(expected.shape):
        now, then = TIMES[0] + t * step, TIMES[0] + (t + k) * step
        known = [(made, mw) for at, made, mw in rows if made <= now and -length < at - then < step]
        if known:
            expected[t, k] = np.mean([mw for made, mw in known if made == max(known)[0]])
    read = forecasts(table)
    chunks = [read.window(start, stop, 12) for start, stop in [(0, 1), (1, 50), (50, 82)]]
    assert_allclose(np.concatenate(chunks)[..., 0], expected)


@pytest.mark.parametrize("lead", [3, "90min", "70min"])
@pytest.mark.parametrize("actual", [ACTUAL, ACTUAL[::-1]])
def test_a_column_is_known_its_lead_ahead_and_no_further(forecasts, lead, actual):
    read = forecasts(actual=actual, column="f", lead=lead)
    assert read.leads == 3
    assert_array_equal(read.window(10, 11, 4)[0, :, 0], [10.5, 11.5, 12.5, np.nan])
    assert_array_equal(read.window(79, 81, 2)[..., 0], [[79.5, np.nan], [np.nan, np.nan]])


def test_forecasts_that_end_early_say_where_to_cut_the_trace(forecasts):
    actual = ACTUAL.assign(f=ACTUAL.f[:48])
    assert 'until = "2024-01-02 00:00:00"' in forecasts(actual=actual, column="f", lead=1).notes[-1]
    cut = forecasts(problem={"until": "2024-01-02"}, column="f", lead=1)
    assert cut.window(48, 49, 1).item() == 48.5


def test_a_column_without_times_goes_row_by_row(forecasts):
    read = forecasts(actual=ACTUAL[["v", "f"]], column="f", lead=2)
    assert_array_equal(read.window(0, 2, 2)[..., 0], [[0.5, 1.5], [1.5, 2.5]])


def test_a_column_in_another_file_is_matched_by_time_across_zones(forecasts):
    table = pd.DataFrame({"time": TIMES[4::2].tz_localize("UTC"), "f": np.arange(38.0)})
    with pytest.raises(InputError, match=r"Set `time_zone` under \[problem\]"):
        forecasts(table, lead=1)
    read = forecasts(table, problem={"time_zone": "Europe/Berlin"}, lead=1)
    assert_array_equal(read.window(5, 10, 1)[:, 0, 0], [np.nan, 0, 0, 1, 1])


def test_series_of_a_long_layout_are_matched_by_name(forecasts):
    actual = pd.concat(ACTUAL.assign(site=site) for site in "ab")
    one = issues(0, "30min")
    table = pd.concat([one.assign(site="b", mw=-one.mw), one.assign(site="a")])
    alone = forecasts(one).window(0, 80, 6)
    assert_array_equal(forecasts(table, actual).window(0, 80, 6), alone * [1, -1])
    assert_array_equal(forecasts(table, actual, {"series": "b"}).window(0, 80, 6), -alone)


def test_the_digest_follows_the_forecasts_not_the_file(forecasts):
    table = issues(0, "30min")
    assert forecasts(table).digest == forecasts(table[::-1], issued="made").digest
    assert forecasts(table).digest != forecasts(table.assign(mw=table.mw + 1)).digest


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (None, {"column": "f"}, "needs a `column` and its `lead`"),
        (None, {"column": "v", "lead": 1}, "true values"),
        (None, {"column": "f", "lead": 0}, "`lead` is 0"),
        (None, {"column": "f", "lead": "soon"}, "length of time"),
        (None, {"column": "f", "lead": "24"}, "length of time"),
        (ACTUAL[["time", "f"]], {}, "set `issued` and `target`"),
        (ACTUAL, {"lead": 1, "column": ["f", "v", "f"], "issued": "time"}, "Keep one"),
        (ACTUAL.rename(columns={"v": "g"}), {"lead": 1}, "one forecast for each series"),
        (issues(0, "h"), {"issued": "for", "target": "mw"}, "'mw' does not hold dates"),
        (ACTUAL.assign(time=TIMES + pd.Timedelta("9D")), {"lead": 1, "column": "f"}, "same period"),
    ],
)
def test_forecasts_that_cannot_work_are_refused(forecasts, table, keys, message):
    with pytest.raises(InputError, match=message):
        forecasts(table, **keys)


def test_a_lead_in_time_does_not_stretch_over_a_weekend():
    days = pd.bdate_range("2024-01-01", periods=30)
    frame = pd.DataFrame({"day": days, "load": 1.0, "guess": range(30)})
    keys, wanted = TraceKeys(column="load"), ForecastKeys(column="guess", lead="3 days")
    window = read_forecasts(wanted, read_trace(frame, keys), frame, keys, Path()).window(0, 5, 3)
    assert (~np.isnan(window)).sum(axis=(1, 2)).tolist() == [3, 3, 3, 2, 1]  # Monday to Friday


@pytest.mark.parametrize(("name", "expected"), [("Hour starting", 2), ("Hour ending", 1)])
def test_a_round_stamped_by_its_end_cannot_use_what_was_issued_during_it(tmp_path, name, expected):
    frame = pd.DataFrame({name: pd.date_range("2024", periods=9, freq="h"), "load": 1.0})
    issues = ["2024-01-01 03:00,2024-01-01 05:00,1", "2024-01-01 04:30,2024-01-01 05:00,2"]
    (tmp_path / "f.csv").write_text("\n".join(["issued,target,v", *issues]))
    wanted = ForecastKeys(file="f.csv", issued="issued", target="target")
    found = read_forecasts(wanted, read_trace(frame), frame, TraceKeys(), tmp_path)
    assert found.window(5, 6, 1).item() == expected
