import json

import numpy as np
import pytest
import torch
from statsmodels.tsa.api import VAR

from oco_core.errors import SettingError
from oco_core.noise import NoiseModel, Shocks, fit_logs, fit_trace, responses
from tests.noise.test_scenarios import COUPLED, COVARIANCE, same, zeros


def logs(model, rounds=4000, leads=6):
    base = 10 * torch.arange(rounds, dtype=torch.float64).div(5).sin()[:, None] + zeros(
        1, model.size
    )
    drawn = model.draw(base, 1, seed=0)
    return drawn.outside(0, rounds, leads)[0], drawn.signal[0]


@pytest.mark.parametrize("holes", [0.0, 0.2])
@pytest.mark.parametrize(
    "model",
    [NoiseModel(responses.arma([0.9], [0.4]), 2.0, bias=3.0), NoiseModel(COUPLED, COVARIANCE)],
)
def test_the_fitted_response_is_the_one_that_made_the_logs(model, holes):
    rng = np.random.default_rng(0)
    forecasts, actuals = (
        part.masked_fill(torch.from_numpy(rng.random(part.shape) < holes), torch.nan)
        for part in logs(model)
    )
    fitted = fit_logs(forecasts, actuals)
    # Revisions are exact multiples of the shocks; holes leave each moment its own sample.
    same(fitted.model.response.values(6), model.response.values(6), atol=0.06 if holes else 1e-3)
    same(fitted.model.covariance, model.covariance, atol=0.15)
    assert float((fitted.model.bias - model.bias).abs().max()) < 0.4
    assert fitted.diagnostics["unexplained_revisions"] < 0.01
    assert abs(fitted.diagnostics["revision_correlation"]) < 0.05
    assert (fitted.notes, fitted.model.leads, fitted.model.shocks) == ((), 6, Shocks())
    figures = json.loads(json.dumps(fitted.diagnostics, allow_nan=False))
    np.testing.assert_allclose(figures["model_error_by_lead"], figures["error_by_lead"], rtol=0.06)


@pytest.mark.parametrize("variance", [0.0, 1.0])
def test_jitter_is_told_from_shocks(variance):
    model = NoiseModel(responses.arma([0.7]), variance, jitter=1.0)
    fitted = fit_logs(*logs(model))
    assert float(fitted.model.jitter) == pytest.approx(1, abs=0.05)
    same(fitted.model.error_covariances(6), model.error_covariances(6), atol=0.25)
    assert "jitter" in fitted.notes[0]
    if not variance:
        assert fitted.diagnostics["revision_correlation"] == pytest.approx(-0.5, abs=0.03)


def test_the_errors_of_forecasts_that_are_never_revised_keep_their_persistence():
    actuals = NoiseModel(responses.arma([0.9]), 1.0).draw(zeros(5000, 1) + 50, 1, 0).signal[0]
    fitted = fit_logs(torch.full((5000, 4, 1), 50.0, dtype=torch.float64), actuals)
    assert fitted.diagnostics["error_autocorrelation"] == pytest.approx(0.9, abs=0.03)
    assert len(fitted.notes) == 1
    assert "persist" in fitted.notes[0]
    assert not fitted.model.efficient
    np.testing.assert_allclose(
        fitted.model.error_covariances(4).flatten(), actuals.var(), rtol=0.03
    )

    drawn = fitted.model.draw(fitted.base, 1, seed=5)
    np.testing.assert_allclose(drawn.outside(0, 4000, 4), 50.0, atol=1e-3)
    assert np.corrcoef(drawn.signal[0, 1:, 0], drawn.signal[0, :-1, 0])[0, 1] > 0.87


def test_what_forecasts_take_up_is_told_from_what_they_overlook():
    model = NoiseModel(COUPLED, COVARIANCE, overlooked=responses.arma([0.7]))
    fitted = fit_logs(*logs(model, rounds=8000))
    same(fitted.model.response.values(6), COUPLED.values(6), atol=0.02)
    same(fitted.model.error_covariances(6), model.error_covariances(6), atol=0.4)


@pytest.mark.parametrize("leads", [1, 2])
def test_short_logs_give_what_they_can(leads):
    model = NoiseModel(responses.arma([0.5]), 1.0, leads=leads)
    fitted = fit_logs(*logs(model, rounds=300))
    assert fitted.model.leads == leads
    same(fitted.model.response.values(leads), model.response.values(leads), atol=0.01)


@pytest.mark.parametrize("shocks", [Shocks(), Shocks("bounded"), Shocks("heavy-tailed", 5.0)])
def test_a_trace_gives_back_its_season_response_and_tails(shocks):
    model = NoiseModel(responses.arma([1.1, -0.3]), 0.25, shocks)
    base = 100 + 8 * torch.sin(2 * torch.pi * torch.arange(6000).double() / 24)[:, None]
    signal = model.draw(base, 1, seed=1).signal[0]
    signal[1000:1100] = torch.nan
    fitted = fit_trace(signal)
    assert (fitted.diagnostics["season"], fitted.diagnostics["order"]) == (24, 2)
    assert fitted.model.shocks.shape == shocks.shape
    same(fitted.model.response.values(20), model.response.values(20), atol=0.06)
    same(fitted.model.covariance, model.covariance, atol=0.02)
    same(fitted.base, base, atol=0.4)


def test_a_vector_trace_is_fitted_as_statsmodels_does():
    response, covariance = responses.state_space(
        [[0.6, 0.3], [-0.2, 0.8]], np.eye(2), COVARIANCE, np.zeros((2, 2))
    )
    signal = NoiseModel(response, covariance).draw(zeros(5000), 1, seed=0).signal[0]
    fitted, oracle = fit_trace(signal), VAR(signal.numpy()).fit(1)
    # The two leave out a different few rounds at the start.
    np.testing.assert_allclose(fitted.model.response.values(8), oracle.ma_rep(7), atol=5e-3)
    np.testing.assert_allclose(fitted.model.covariance, oracle.sigma_u, rtol=0.01)


@pytest.mark.parametrize(
    "signal",
    [
        torch.full((100, 1), 7.0),
        1.02 ** torch.arange(300.0)[:, None],
        torch.arange(200.0).remainder(7)[:, None].repeat(1, 2),
        torch.arange(200.0)
        .sin()[:, None]
        .masked_fill(torch.arange(200)[:, None] % 2 == 0, torch.nan),
    ],
    ids=["constant", "explosive", "repeated", "every other missing"],
)
def test_odd_traces_give_a_model_whose_scenarios_stay_in_scale(signal):
    fitted = fit_trace(signal.double())
    drawn = fitted.model.draw(fitted.base, 4, seed=0).signal
    assert drawn[:, 1::2].abs().max() < 10 * signal[1::2].abs().max()


def test_too_little_data_is_refused():
    with pytest.raises(SettingError, match="at least 20 rounds"):
        fit_trace(zeros(10, 1))
    with pytest.raises(SettingError, match="at least 20 rounds with both"):
        fit_logs(torch.full((99, 3, 1), torch.nan), zeros(99, 1))
