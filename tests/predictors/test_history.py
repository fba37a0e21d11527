"""Finding seasons, and defaults on data of any kind."""

import pickle

import numpy as np
import pytest
import scipy.signal
import torch

from oco_core.predictors import PREDICTORS, History, forecast_errors, future
from tests.predictors.signals import make


def ar(rng, rounds, *weights):
    return scipy.signal.lfilter([1], [1, *(-w for w in weights)], rng.normal(size=rounds))


def wave(rounds, season):
    return np.sin(2 * np.pi * np.arange(rounds) / season + 1)


def weeks(rounds, day):
    weekend = np.arange(rounds) // day % 7 >= 5
    return (2 + wave(rounds, day) + 0.4 * wave(rounds, day / 2)) * np.where(weekend, 0.6, 1)


def holed(rng, series, share):
    return np.where(rng.random(len(series)) < share, np.nan, series)


def history(series):
    return History(torch.as_tensor(series, dtype=torch.float64).reshape(len(series), -1))


NO_SEASON = {
    "white noise": lambda rng: ar(rng, 2000),
    "random walk": lambda rng: ar(rng, 2000, 1),
    "short random walk": lambda rng: ar(rng, 80, 1),
    "alternating noise": lambda rng: ar(rng, 500, -0.8),
    "damped swings": lambda rng: ar(rng, 2000, 1.5, -0.75),
    "heavy tails": lambda rng: rng.standard_cauchy(1000),
    "stray spikes": lambda rng: (rng.random(2000) < 0.01) * rng.exponential(size=2000),
    "level shift": lambda rng: ar(rng, 1000) + 10 * (np.arange(1000) > 300),
    "growth": lambda rng: 1.01 ** np.arange(500),
    "weekends missing": lambda rng: np.where(np.arange(2000) % 7 < 5, ar(rng, 2000, 1), np.nan),
}
SEASONS = {
    "clean wave": (lambda rng: wave(rng.integers(111, 2000), 37), 37),
    "three cycles": (lambda rng: wave(72, 24) + 0.2 * ar(rng, 72), 24),
    "near a day": (lambda rng: wave(300, 25) + 0.3 * ar(rng, 300), 25),
    "weak": (lambda rng: 0.3 * wave(3000, 288) + ar(rng, 3000), 288),
    "on a trend": (lambda rng: 3 * wave(60, 12) + np.arange(60) + 0.5 * ar(rng, 60), 12),
    "on a random walk": (lambda rng: 3 * wave(1000, 24) + ar(rng, 1000, 1), 24),
    "alternating": (lambda rng: np.arange(100) % 2 + 0.3 * ar(rng, 100), 2),
    "square": (lambda rng: np.arange(rng.integers(100, 900)) % 20 < 10, 20),
    "jagged": (lambda rng: np.tile(ar(rng, 500), 6) + 0.5 * ar(rng, 3000), 500),
    "among spikes": (lambda rng: wave(900, 24) + 1e4 * (rng.random(900) < 0.02), 24),
    "of spikes": (lambda rng: 50 * (np.arange(3000) % 288 == 5) + ar(rng, 3000), 288),
    "large offset": (lambda rng: 1e9 + wave(500, 24) + ar(rng, 500), 24),
    "one column of three": (lambda rng: np.c_[ar(rng, 400), 3 * wave(400, 7), np.ones(400)], 7),
}
DAY_AND_WEEK = {
    "clean": lambda rng: weeks(1000, 24),
    "gaps": lambda rng: holed(rng, weeks(2000, 24) + 0.1 * ar(rng, 2000), 0.4),
    "two waves": lambda rng: wave(2000, 24) + 0.5 * wave(2000, 168) + 0.2 * ar(rng, 2000),
    "clock change": lambda rng: np.delete(weeks(1000, 24), 500) + 0.03 * ar(rng, 999),
}


@pytest.mark.parametrize("name", NO_SEASON)
def test_no_season_is_found_where_there_is_none(name):
    for seed in range(5):
        assert history(NO_SEASON[name](np.random.default_rng(seed))).seasons == (1,)


@pytest.mark.parametrize("name", SEASONS)
def test_the_season_is_found(name):
    generate, season = SEASONS[name]
    for seed in range(5):
        assert history(generate(np.random.default_rng(seed))).season == season


@pytest.mark.parametrize("name", DAY_AND_WEEK)
def test_the_week_comes_first_and_the_day_is_offered_too(name):
    assert history(DAY_AND_WEEK[name](np.random.default_rng(0))).seasons == (168, 24)


def test_a_weak_season_leaves_the_choice_of_none():
    assert history(SEASONS["weak"][0](np.random.default_rng(0))).seasons == (288, 1)


def test_years_of_minutes():
    series = np.tile(weeks(10_080, 1440), 200) + 0.1 * ar(np.random.default_rng(0), 2_016_000)
    assert history(series).seasons == (10_080, 1440)


def test_the_taxi_trace_has_a_week_and_a_day(shared_data):
    values = np.loadtxt(shared_data / "nab_nyc_taxi.csv", delimiter=",", skiprows=1, usecols=1)
    assert history(values[:7740]).seasons == (336, 48)


@pytest.mark.parametrize(
    "series",
    [
        [3.0],
        [1, 2, 3],
        np.arange(11) % 3,
        np.zeros(50),
        np.full(50, np.nan),
        np.r_[[np.nan] * 45, 1:6],
    ],
    ids=["one", "three", "eleven", "zeros", "missing", "late"],
)
def test_every_predictor_has_working_defaults_on_scant_data(series):
    scant = history(series)
    scant = History(scant.observed, future(scant.observed))
    for kind in PREDICTORS:
        predictor = make(kind, scant)
        start = scant.observed.new_zeros(1)
        errors = forecast_errors(predictor, scant.observed, start, 1, scant.outside)
        assert errors.isfinite().tolist() == np.isfinite(series).tolist()


def test_a_history_travels_to_a_worker():
    signal = history(SEASONS["near a day"][0](np.random.default_rng(0))).observed
    original = History(signal, future(signal))
    expected = make("corrected", original)
    assert make("corrected", pickle.loads(pickle.dumps(original))) == expected
