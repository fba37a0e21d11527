import numpy as np
import pytest
import scipy.linalg
from statsmodels.tsa.arima_process import arma2ma

from oco_core.errors import SettingError
from oco_core.noise import NoiseModel, responses


@pytest.mark.parametrize("count", [1, 2, 3, 17, 1000])
@pytest.mark.parametrize(
    ("ar", "ma"),
    [([0.9], []), ([], [0.5, -0.2]), ([1.2, -0.5], [0.3]), ([1.0], [-0.4, 0.1]), ([2.0, -1.0], [])],
)
def test_arma_responses_are_those_of_statsmodels(ar, ma, count):
    expected = arma2ma(np.r_[1, -np.array(ar)], np.r_[1, ma], lags=count)
    values = responses.arma(ar, ma).values(count).flatten()
    np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-12)


def test_finite_responses_end_in_zeros():
    assert responses.finite_range(1).values(3).flatten().tolist() == [1, 0, 0]
    assert responses.finite_range(2).values(3).flatten().tolist() == [1, 1, 0]
    assert responses.listed([1, 0.5, 0.25]).values(2).flatten().tolist() == [1, 0.5]


def test_the_worked_kalman_example():
    response, covariance = responses.state_space(0.9, 1.0, 1.0, 1.0)
    assert float(covariance) == pytest.approx(2.4839, abs=1e-5)
    assert float(response.values(2)[1]) == pytest.approx(0.537667, abs=1e-6)


def random_system(seed):
    rng = np.random.default_rng(seed)
    move, read = rng.normal(size=(4, 4)), rng.normal(size=(2, 4))
    drift, noise = rng.normal(size=(4, 2)), rng.normal(size=(2, 2))
    return (
        0.98 * move / np.abs(np.linalg.eigvals(move)).max(),
        read,
        drift @ drift.T,
        noise @ noise.T,
    )


SYSTEMS = [
    *map(random_system, range(5)),
    ([[1.0]], [[1.0]], [[1e-6]], [[1.0]]),  # a slow random walk
    ([[0.8]], [[1.0]], [[2.0]], [[0.0]]),  # seen exactly
    ([[1.0, 1.0], [0.0, 1.0]], [[1.0, 0.0]], [[0.0, 0.0], [0.0, 0.1]], [[1.0]]),  # a smooth trend
    ([[0.5, 1.0], [0.0, 0.5]], [[1.0, 0.0]], [[0.0, 0.0], [0.0, 1.0]], [[0.0]]),  # seen late
]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("units", [1.0, 1e-12, 1e18])
def test_state_space_models_solve_the_riccati_equation_as_scipy_does(system, units):
    move, read, drift, noise = map(np.array, system)
    steady = scipy.linalg.solve_discrete_are(move.T, read.T, drift, noise)
    shocks = read @ steady @ read.T + noise
    gain = steady @ read.T @ np.linalg.inv(shocks)
    response, covariance = responses.state_space(move, read, units * drift, units * noise)
    np.testing.assert_allclose(covariance / units, shocks, rtol=1e-7)
    for i, value in enumerate(response.values(12)[1:], 1):
        np.testing.assert_allclose(value, read @ np.linalg.matrix_power(move, i) @ gain, atol=1e-7)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: responses.arma([1.01]), "unstable"),
        (lambda: responses.arma([0.6, 0.6]), "unstable"),
        (lambda: responses.arma([-1.2], [0.3]), "unstable"),
        (lambda: responses.state_space([[0, -1.1], [1.1, 0]], [[1, 0]], np.eye(2), 1), "unstable"),
        (lambda: responses.state_space(0.5, 1, -1, 1), "state_covariance is not positive semi"),
        (lambda: responses.state_space(0.5, [[1, 0]], 1, 1), "transition is 1 by 1"),
        (lambda: responses.listed([0.5, 0.25]), r"f\(0\) = 1"),
        (lambda: responses.listed([1.0, [[1, 0], [0, 1]]]), "of one size"),
        (lambda: NoiseModel(responses.finite_range(1), [[1, 2], [2, 1]]), "not positive semi"),
        (
            lambda: NoiseModel(responses.finite_range(1), [[1e18, 0], [0, -1e-9]]),
            "not positive semi",
        ),
        (lambda: NoiseModel(responses.finite_range(1), [[0, 1e-12], [1e-12, 0]]), "not positive"),
        (lambda: NoiseModel(responses.finite_range(1), [[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda: NoiseModel(responses.finite_range(1), [[1, 0], [0]]), "of one length"),
    ],
)
def test_what_cannot_be_noise_is_refused_by_name(make, words):
    with pytest.raises(SettingError, match=words):
        make()
