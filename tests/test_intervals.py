import numpy as np
import pytest
import scipy.signal
import scipy.stats

from tuner.intervals import mean_interval


def test_independent_values_get_students_interval():
    values = np.random.default_rng(0).normal(1, 2, 30)
    interval = mean_interval(values, serial=False)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rho", "fast_noise", "rounds"), [(0, 0, 40), (0.5, 0, 200), (0.95, 0, 600), (0.98, 10, 2500)]
)
def test_the_interval_covers_the_true_mean_of_correlated_values(rho, fast_noise, rounds):
    rng = np.random.default_rng(1)
    slow = scipy.signal.lfilter([1], [1, -rho], rng.normal(size=(600, rounds + 300)))[:, 300:]
    series = slow + fast_noise * rng.normal(size=slow.shape)
    low, high = ends(series)
    covered = np.mean((low <= 0) & (high >= 0))
    assert 0.91 <= covered <= 0.98  # The share itself has a standard error of 0.009.


def persistent(rho, rounds, seed):
    """600 series of standard normal values, each correlated with the one before."""
    shocks = np.random.default_rng(seed).normal(size=(600, rounds + 400))
    return scipy.signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks)[:, 400:]


def ends(series):
    intervals = [mean_interval(values, serial=True) for values in series]
    return np.array([(interval.low, interval.high) for interval in intervals]).T


@pytest.mark.parametrize(
    ("rho", "rounds", "ratio", "coverage", "found"),
    [
        (0.9, 2000, 1, 0.93, 0),
        (0.9, 2000, 1.5, 0.93, 0.8),
        # So few independent stretches that some samples hold no costly one.
        (0.98, 672, 3, 0.88, 0.55),
        (0.99, 400, 10, 0.85, 0.8),
    ],
)
def test_the_interval_suits_squared_errors_that_persist(rho, rounds, ratio, coverage, found):
    low, high = ends(ratio * persistent(rho, rounds, 2) ** 2 - persistent(0.5, rounds, 3) ** 2)
    assert np.mean((low <= ratio - 1) & (ratio - 1 <= high)) >= coverage
    assert np.mean(low > ratio - 1) <= 0.04  # 0.025, and two standard errors
    assert np.mean(low > 0) >= found


def test_equally_erratic_contenders_tie():
    low, high = ends(persistent(0.98, 672, 4) ** 2 - persistent(0.98, 672, 5) ** 2)
    assert np.mean((low <= 0) & (high >= 0)) >= 0.92


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("events", [1, 2, 4, 8])
def test_equal_contenders_that_seldom_differ_tie(events, noise):
    rng = np.random.default_rng(8)
    series = rng.normal(size=(600, 672)) * (rng.random((600, 672)) < events / 672)
    low, high = ends(series + noise * rng.normal(size=series.shape))
    assert np.mean((low <= 0) & (high >= 0)) >= 0.92


@pytest.mark.parametrize("sign", [1, -1])
def test_one_dreadful_stretch_does_not_turn_a_steady_loss_into_a_tie(sign):
    values = 0.5 + np.random.default_rng(6).normal(size=672)
    values[200:300] += 10
    interval = mean_interval(sign * values, serial=True)
    assert min(sign * interval.low, sign * interval.high) > 0


def test_the_interval_is_free_of_units_and_of_which_contender_comes_first():
    values = persistent(0.9, 333, 7)[0] ** 2 - 1
    one, other = mean_interval(values, serial=True), mean_interval(-1e9 * values, serial=True)
    assert (other.low, other.high) == pytest.approx((-1e9 * one.high, -1e9 * one.low))


@pytest.mark.parametrize("value", [0.0, 0.25, -3.0])
@pytest.mark.parametrize("rounds", [2, 10, 57])
def test_a_constant_difference_is_certain(value, rounds):
    interval = mean_interval(np.full(rounds, value), serial=True)
    assert (interval.low, interval.high) == pytest.approx((value, value))
