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
    covered = np.mean([mean_interval(values, serial=True).tie for values in series])
    assert 0.91 <= covered <= 0.98  # The share itself has a standard error of 0.009.
