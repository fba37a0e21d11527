"""The naive predictors and Holt-Winters, against pandas, statsmodels and their definitions."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import torch
from statsmodels.tsa.holtwinters import ExponentialSmoothing

from oco_core.errors import SettingError
from oco_core.predictors import forecast_errors, future
from tests.predictors.signals import forecasts_of, load, make, with_gaps

NAN = math.nan


def test_last_value_and_seasonal_naive_by_hand():
    series = [1, 2, NAN, 4, NAN, 6, 7]
    assert forecasts_of(make("last-value"), series, start=9)[:, 0].tolist() == [9, 1, 2, 2, 4, 4, 6]
    seasonal = forecasts_of(make("seasonal-naive", season=3), series, leads=4, start=9)
    assert seasonal.tolist() == [
        [9, 9, 9, 9],
        [1, 1, 1, 1],
        [2, 1, 2, 2],
        [1, 2, 2, 1],
        [2, 4, 4, 2],
        [4, 4, 2, 4],
        [4, 2, 6, 4],
    ]


@pytest.mark.parametrize("rate", [1e-3, 0.3, 1.0])
def test_ewma_is_that_of_pandas(rate):
    series = with_gaps(load(20_000)).flatten().numpy()
    expected = pd.Series(np.r_[5.0, series]).ewm(alpha=rate, adjust=False, ignore_na=True).mean()
    forecasts = forecasts_of(make("ewma", rate=rate), series, start=5)
    np.testing.assert_allclose(forecasts[:, 0], expected[:-1], rtol=1e-11)


@pytest.mark.parametrize("ratio", [0.01, 0.25, 4.0])
def test_ewma_tuned_on_forecast_error_finds_the_steady_kalman_gain(ratio):
    steps, noise = np.random.default_rng(0).normal(size=(2, 20, 4000, 1))
    signal = torch.from_numpy(math.sqrt(ratio) * steps.cumsum(1) + noise)

    def error(rate):
        return float(forecast_errors(make("ewma", rate=rate), signal, 0 * signal[:, 0]).mean())

    best = scipy.optimize.minimize_scalar(error, bounds=(0, 1), options={"xatol": 1e-3})
    variance = (ratio + math.sqrt(ratio**2 + 4 * ratio)) / 2
    # The standard error of the estimate from 80,000 rounds is at most 0.0035.
    assert best.x == pytest.approx(variance / (variance + 1), abs=0.01)
    assert best.fun == pytest.approx(variance + 1, rel=0.02)


@pytest.mark.parametrize("season", [4, 12, 200])
def test_holt_winters_is_that_of_statsmodels_once_it_has_started(season):
    level_rate, trend_rate, season_rate, started = 0.3, 0.7, 0.25, 4 * season
    predictor = make(
        "holt-winters",
        season=season,
        level_rate=level_rate,
        trend_rate=trend_rate,
        season_rate=season_rate,
        persistence=0.0,
    )
    signal = load(started + 3 * season + 400, season=season)
    _, state = predictor.run(predictor.init(signal[0]), signal[:started], 1)
    oracle = ExponentialSmoothing(
        signal[started:, 0].numpy(),
        trend="add",
        seasonal="add",
        seasonal_periods=season,
        initialization_method="known",
        initial_level=float(state.level),
        initial_trend=float(state.trend),
        initial_seasonal=state.cycle[0].numpy(),
    ).fit(
        smoothing_level=level_rate,
        smoothing_trend=trend_rate
        * min(level_rate, math.sin(math.pi / 2 / season)) ** 2
        / level_rate,
        smoothing_seasonal=(1 - level_rate) * season_rate,
        optimized=False,
    )
    forecasts, state = predictor.run(state, signal[started:], 1)
    np.testing.assert_allclose(forecasts.flatten(), oracle.fittedvalues, rtol=1e-10)
    ahead = predictor.forecast(state, season - 1).flatten()
    np.testing.assert_allclose(ahead, oracle.forecast(season - 1), rtol=1e-10)


def test_holt_winters_knows_a_season_after_seeing_it_once_whatever_the_start():
    series = np.tile([3.0, 8.0, 1.0, 5.0], 5)
    forecasts = forecasts_of(make("holt-winters", season=4), series, leads=6, start=-1e3)
    assert forecasts[1:4, 0].tolist() == [3, 8, 1]
    np.testing.assert_allclose(forecasts[4], series[4:10])
    np.testing.assert_allclose(forecasts[4:, 0], series[4:])


def test_what_the_level_leaves_of_an_error_fades_by_lead_and_through_gaps():
    settings = {"season": 3, "level_rate": 0.25, "trend_rate": 0.0}
    series = [0, 0, 0, 8, NAN, NAN]
    plain, persisting = (
        forecasts_of(make("holt-winters", persistence=share, **settings), series, leads=2)
        for share in (0.0, 0.5)
    )
    np.testing.assert_allclose((persisting - plain)[3:], [[0, 0], [3, 1.5], [1.5, 0.75]])


@pytest.mark.parametrize("season", [1, 2, 3, 7, 48, 336])
@pytest.mark.parametrize("missing", [0.0, 0.8])
def test_holt_winters_is_stable_at_all_rates_even_with_most_rounds_missing(season, missing):
    rng = np.random.default_rng(0)
    series = np.where(rng.random(12_000) < missing, NAN, rng.uniform(-1, 1, 12_000))
    for level_rate in (1e-3, 0.1, 0.25, 0.6, 1.0):
        rates = {"level_rate": level_rate, "trend_rate": 1.0, "season_rate": 1.0}
        forecasts = forecasts_of(make("holt-winters", season=season, **rates), series)
        # The fastest trend is a few units a round, and runs on through gaps of up to 50 rounds.
        assert np.abs(forecasts).max() < 300
        assert forecasts[-3000:].std() < 1.5 * forecasts[3000:6000].std()


def test_perfect_gives_the_truth_until_it_runs_out_and_cannot_do_without_it():
    signal, predictor = torch.tensor([[1.0], [NAN], [3.0]]), make("perfect")
    state = predictor.init(signal[0])
    forecasts, _ = predictor.run(state, signal[1:], 2, future(signal)(1, 3, 2))
    np.testing.assert_array_equal(forecasts[..., 0], [[NAN, 3], [3, NAN]])
    with pytest.raises(SettingError, match="true values"):
        predictor.forecast(state, 2)
