"""The learned predictors, against scikit-learn, SciPy and statsmodels."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import torch
from sklearn import linear_model
from statsmodels.tsa.statespace.structural import UnobservedComponents
from statsmodels.tsa.stattools import acovf

from oco_core.predictors import History, forecast_errors, regression
from oco_core.predictors.spline import periodic_spline
from tests.predictors.signals import forecasts_of, load, make, with_gaps


def after(predictor, signal):
    return predictor.run(predictor.init(signal[0] * 0), signal, 1)[1]


def iterate(series, lags, weights, intercept, leads):
    extended = list(series)
    for _ in range(leads):
        extended.append(
            intercept + sum(w * extended[-k] for w, k in zip(weights, lags, strict=True))
        )
    return extended[-leads:]


@pytest.mark.parametrize(
    ("kind", "penalty"),
    [("least-squares", None), ("ridge", 0.01), ("ridge", 3.0), ("lasso", 0.01), ("lasso", 0.5)],
)
def test_autoregressions_are_those_of_scikit_learn_on_the_rounds_before_the_refit(kind, penalty):
    settings = {"lags": 3, "season": 12, "seasons_back": 2} | (
        {"penalty": penalty} if penalty else {}
    )
    predictor, signal = make(kind, **settings), load(1500)
    state, series = after(predictor, signal), signal.flatten().numpy()
    lags = np.array([1, 2, 3, 11, 12, 13, 14, 23, 24, 25, 26])
    targets = np.arange(26, state.fit.made)
    design, rows = series[targets[:, None] - lags], len(targets)
    alpha = (penalty or 0) * design.var(0).mean() / np.sqrt(rows)
    oracle = {
        "least-squares": linear_model.LinearRegression(),
        "ridge": linear_model.Ridge(alpha * rows),
        "lasso": linear_model.Lasso(alpha, tol=1e-13, max_iter=10**6),
    }[kind].fit(design, series[targets])

    assert 1000 < state.fit.made <= 1500
    np.testing.assert_allclose(state.fit.weights[0], oracle.coef_, atol=1e-7)
    assert ((state.fit.weights[0].numpy() == 0) == (oracle.coef_ == 0)).all()
    expected = iterate(series, lags, oracle.coef_, oracle.intercept_, 1100)
    np.testing.assert_allclose(predictor.forecast(state, 1100).flatten(), expected, rtol=1e-6)


def test_a_missing_round_is_no_target_and_as_a_lag_follows_the_season():
    predictor, signal = make("least-squares", lags=1, season=12, seasons_back=1), load(400)
    filled = signal.flatten().numpy().copy()
    signal[200:205] = torch.nan
    filled[200:205] = filled[188:193] + filled[199] - filled[187]
    state = after(predictor, signal)
    targets = np.setdiff1d(np.arange(14, state.fit.made), np.arange(200, 205))
    design = filled[targets[:, None] - np.array([1, 11, 12, 13, 14])]
    oracle = linear_model.LinearRegression().fit(design, filled[targets])
    np.testing.assert_allclose(state.fit.weights[0], oracle.coef_, atol=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_the_lasso_meets_its_optimality_conditions_on_nearly_collinear_lags(seed):
    rng = np.random.default_rng(seed)
    series = np.sin(np.arange(400) / 5) + 10.0 ** -(2 * seed) * rng.normal(size=400)
    rows = np.lib.stride_tricks.sliding_window_view(series, 31)
    moments = torch.from_numpy(np.corrcoef(rows.T))
    gram, wanted = moments[:-1, :-1].expand(7, -1, -1), moments[-1, :-1].expand(7, -1)
    penalty = torch.tensor([0, 1e-9, 1e-6, 1e-4, 1e-2, 0.5, 2], dtype=torch.float64)[:, None]
    weights = regression.lasso(gram, wanted, penalty, torch.from_numpy(rng.normal(size=(7, 30))))
    slope = wanted - (gram @ weights[..., None])[..., 0]
    assert (slope.abs() <= penalty + 1e-8).all()
    assert ((slope - penalty * weights.sign())[weights != 0].abs() < 1e-8).all()
    assert not weights[-1].any()


@pytest.mark.parametrize("kind", ["least-squares", "ridge", "lasso"])
def test_exact_patterns_are_learnt_exactly(kind):
    t = np.arange(900)
    series = 1e6 + 0.01 * t + t % 12
    settings = {} if kind == "least-squares" else {"penalty": 1e-7}
    forecasts = forecasts_of(make(kind, season=12, lags=4, **settings), series, leads=20)
    np.testing.assert_allclose(forecasts[800], series[800:820], rtol=0, atol=1e-3)


def test_an_explosive_fit_is_held_near_the_values_seen():
    series = np.r_[np.random.default_rng(0).normal(size=60), 3.0 ** np.arange(12), np.zeros(60)]
    forecasts = forecasts_of(make("least-squares"), series, leads=800)
    assert np.abs(forecasts).max() <= 2.01 * series.max()


@pytest.mark.parametrize(("taps", "rounds"), [(1, 300), (30, 20), (30, 1500)])
def test_the_wiener_filter_solves_the_wiener_hopf_equations(taps, rounds):
    predictor, signal = make("wiener", taps=taps, penalty=0.05), load(rounds)
    state, series = after(predictor, signal), signal.flatten().numpy()
    past = series[: state.fit.made]
    r = np.r_[acovf(past), np.zeros(taps)][: taps + 1]
    column = np.r_[r[0] * (1 + 0.05 / np.sqrt(len(past))), r[1:-1]]
    weights = scipy.linalg.solve_toeplitz(column, r[1:])
    padded = np.r_[np.full(taps, series[0]), series]
    expected = iterate(padded, range(1, taps + 1), weights, past.mean() * (1 - weights.sum()), 9)
    np.testing.assert_allclose(predictor.forecast(state, 9).flatten(), expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.SpecificationWarning")
@pytest.mark.parametrize("persistence", [0.3, 0.95, 1.0])
@pytest.mark.parametrize("ratio", [1e-3, 20.0])
def test_the_kalman_filter_is_that_of_statsmodels_across_gaps(persistence, ratio):
    series = with_gaps(load(300)).flatten().numpy()
    if persistence == 1:
        oracle = UnobservedComponents(series, "llevel", use_exact_diffuse=True).filter([1, ratio])
    else:
        model = UnobservedComponents(series, "dconstant", autoregressive=1, use_exact_diffuse=True)
        oracle = model.filter([1, ratio, persistence])
    predictor = make("kalman", persistence=persistence, signal_to_noise=ratio)
    forecasts = forecasts_of(predictor, np.r_[series, 0], leads=5)
    np.testing.assert_allclose(forecasts[:-1, 0], oracle.fittedvalues, rtol=1e-9)
    np.testing.assert_allclose(forecasts[-1], oracle.forecast(5), rtol=1e-9)


@pytest.mark.parametrize("penalty", [1e-3, 1 / 144, 1.0, 1e5])
def test_the_trend_is_the_end_of_scipys_smoothing_spline(penalty):
    series = load(800).flatten().numpy()
    spline = scipy.interpolate.make_smoothing_spline(np.arange(799.0), series[:-1], lam=penalty)
    predictor = make("spline", season=1, trend_penalty=penalty, damping=1.0)
    expected = spline(798) + spline(798, nu=1) * np.arange(1, 6)
    np.testing.assert_allclose(forecasts_of(predictor, series, leads=5)[-1], expected, rtol=1e-8)


@pytest.mark.parametrize("season", [7, 24])
@pytest.mark.parametrize("penalty", [0.01, 20.0])
def test_the_profile_is_scipys_smoothing_spline_through_endless_seasons(season, penalty):
    values = np.random.default_rng(0).normal(size=season)
    knots = np.arange(-20 * season, 20 * season, dtype=float)
    spline = scipy.interpolate.make_smoothing_spline(knots, np.tile(values, 40), lam=penalty)
    smooth = periodic_spline(torch.from_numpy(values), penalty)
    np.testing.assert_allclose(smooth, spline(np.arange(season)), atol=1e-10)


def test_the_splines_tell_a_trend_from_a_season():
    t = np.arange(1500)
    series = 0.5 * t + 4 * np.sin(2 * np.pi * t / 24)
    predictor = make("spline", season=24, trend_penalty=1e4, profile_penalty=1e-3, damping=1.0)
    forecasts = forecasts_of(predictor, series, leads=30)
    np.testing.assert_allclose(forecasts[1400], series[1400:1430], atol=1e-3)


@pytest.mark.parametrize("kind", ["least-squares", "ridge", "lasso", "spline", "wiener"])
def test_at_their_defaults_seasonal_predictors_come_near_the_best_possible_error(kind):
    signal = load(3000, season=24)
    predictor = make(kind, History(signal[:2000]))
    errors = forecast_errors(predictor, signal, signal[0], leads=8)[2000:]
    best = np.mean(np.cumsum(0.49 ** np.arange(8)))  # the noise is AR(1) with weight 0.7
    assert best * 0.9 < errors.mean() < best * 1.4


@pytest.mark.parametrize("kind", ["ridge", "lasso", "wiener"])
def test_cross_validation_shrinks_hard_on_noise_and_little_on_structure(kind):
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(600, 1)))
    smooth = torch.arange(600.0).double().div(7).sin()[:, None] + 1e-3 * noise
    assert make(kind, History(noise)).penalty >= 1
    assert make(kind, History(smooth)).penalty <= 0.01
    assert make(kind, History(1e9 * smooth + 1e10)) == make(kind, History(smooth))


def test_cross_validation_finds_the_kalman_filter_of_the_data():
    steps, noise = np.random.default_rng(0).normal(size=(2, 4000, 1))
    predictor = make("kalman", History(torch.from_numpy(0.1 * steps.cumsum(0) + noise)))
    assert (predictor.persistence, predictor.signal_to_noise) == (1.0, 0.01)
