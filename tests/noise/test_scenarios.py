import pickle

import numpy as np
import pytest
import scipy.stats
import torch

from oco_core.noise import NoiseModel, Shocks, fit_logs, fit_trace, responses
from oco_core.predictors import future

COVARIANCE = [[1.0, 0.6], [0.6, 2.0]]
COUPLED = responses.listed([np.eye(2), [[0.5, 0.4], [-0.2, 0.1]], [[0.0, 0.3], [0.0, 0.0]]])


def zeros(rounds, n=2):
    return torch.zeros(rounds, n, dtype=torch.float64)


def same(actual, expected, atol=1e-12):
    torch.testing.assert_close(actual, expected, rtol=0, atol=atol, equal_nan=True)


def test_the_worked_example():
    base, shocks = torch.tensor([[2.0, 2, 0, 0, 3], [1, -1, 2, 0, -1]]).double().unsqueeze(-1)
    drawn = NoiseModel(responses.arma([0.5]), 1.0).realise(base, shocks[None])
    np.testing.assert_allclose(drawn.signal.flatten(), [3, 1.5, 1.75, 0.875, 2.4375])


@pytest.mark.parametrize("response", [responses.arma([1.0], [0.3]), COUPLED])
def test_forecasts_follow_the_defining_recursion_and_end_with_the_signal(response):
    base = torch.arange(24.0, dtype=torch.float64).view(12, 2)
    drawn = NoiseModel(response, COVARIANCE).draw(base, 3, seed=0)
    f = response.values(12) * (torch.eye(2) if response.size == 1 else 1)
    belief = torch.cat([base, zeros(15) * torch.nan]).repeat(3, 1, 1)
    forecasts = drawn.outside(0, 12, 15)
    for s in range(12):
        same(forecasts[:, s], belief[:, s : s + 15])
        belief[:, s:12] += torch.einsum("iab,kb->kia", f[: 12 - s], drawn.shocks[:, s])
    same(drawn.signal, belief[:, :12])


@pytest.mark.parametrize("others", [{}, {"jitter": 0.7}, {"overlooked": responses.arma([0.5])}])
@pytest.mark.parametrize("response", [responses.arma([0.8]), COUPLED])
def test_errors_have_the_stated_mean_and_covariance_at_each_lead(response, others):
    model = NoiseModel(response, COVARIANCE, bias=torch.tensor([1.0, -2.0]), **others)
    drawn = model.draw(zeros(400), 200, seed=1)
    errors = (drawn.outside(0, 390, 5) - future(drawn.signal)(0, 390, 5)).flatten(0, 1)
    for lead, expected in enumerate(model.error_covariances(5)):
        # 78,000 errors, overlapping in fives: standard errors are under 1% of the largest entry.
        same(errors[:, lead].T.cov(), expected, atol=0.03 * float(expected.max()))
        np.testing.assert_allclose(errors[:, lead].mean(0), [1, -2], atol=0.1)


@pytest.mark.parametrize(
    ("shocks", "law"),
    [
        (Shocks(), scipy.stats.norm()),
        (Shocks("bounded"), scipy.stats.uniform(-(3**0.5), 12**0.5)),
        (Shocks("skewed"), scipy.stats.expon(-1)),
        (Shocks("heavy-tailed", 3.0), scipy.stats.t(3, scale=3**-0.5)),
    ],
)
def test_shocks_have_their_distribution_and_unit_variance(shocks, law):
    drawn = NoiseModel(responses.finite_range(1), 4.0, shocks).draw(zeros(500, 1), 40, seed=2)
    assert law.var() == pytest.approx(1)
    assert scipy.stats.kstest(drawn.signal.flatten() / 2, law.cdf).pvalue > 0.01


def test_jitter_is_fresh_in_every_forecast_and_leaves_the_signal_alone():
    drawn = NoiseModel(responses.finite_range(1), 0.0, jitter=2.0).draw(zeros(300, 1), 50, seed=0)
    forecasts = drawn.outside(0, 290, 3)[..., 0]
    assert not drawn.signal.any()
    assert scipy.stats.kstest(forecasts.flatten() / 2, "norm").pvalue > 0.01
    neighbours = [forecasts[1:, 1:, 0], forecasts[1:, :-1, 1], forecasts[1:, 1:, 1]]
    neighbours += [forecasts[:-1, 1:, 0], forecasts[1:, :-1, 0]]
    same(torch.stack(neighbours).flatten(1).corrcoef(), torch.eye(5).double(), atol=0.04)


def test_forecasts_are_the_same_however_they_are_asked_for():
    drawn = NoiseModel(COUPLED, COVARIANCE, jitter=1.0).draw(zeros(50), 6, seed=3)
    whole = drawn.outside(0, 50, 9)
    same(drawn.outside(17, 30, 4), whole[:, 17:30, :4])
    same(drawn.outside(45, 50, 9), whole[:, 45:])
    assert drawn.outside(51, 53, 9).isnan().all()
    same(pickle.loads(pickle.dumps(drawn.to("cpu").outside))(0, 50, 9), whole)


def test_forecasts_run_out_past_their_last_lead():
    forecasts = NoiseModel(COUPLED, COVARIANCE, leads=2).draw(zeros(20), 1, 0).outside(0, 10, 5)
    assert forecasts.isnan().all(-1)[0].tolist() == [[False, False, True, True, True]] * 10


def test_draws_depend_on_seed_and_stream_and_touch_no_global_generator():
    model = NoiseModel(COUPLED, COVARIANCE)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    draws = [
        model.draw(zeros(9), 2, *key).signal for key in [(0, 0), (0, 0), (1, 0), (0, 1), (-1, 0)]
    ]
    assert torch.equal(draws[0], draws[1])
    assert len({float(draw.sum()) for draw in draws}) == 4
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


def test_a_singular_covariance_ties_coordinates_together():
    signal = NoiseModel(responses.arma([0.5]), [[1, 2], [2, 4]]).draw(zeros(30), 2, 0).signal
    same(signal[..., 1], 2 * signal[..., 0], atol=1e-6)
    assert signal.std() > 0.5


def test_no_tensor_is_made_on_the_default_device():
    model = NoiseModel(COUPLED, COVARIANCE, jitter=0.3, overlooked=responses.arma([0.5]))

    def drawn_and_fitted(base):
        drawn = model.draw(base, 2, seed=0)
        signal, forecasts = drawn.signal[0], drawn.outside(0, len(base), 3)[0]
        models = fit_logs(forecasts, signal).model, fit_trace(signal).model
        return forecasts, *(fitted.error_covariances(3) for fitted in models)

    base = zeros(300)
    with torch.device("meta"):  # a tensor made there cannot meet one that holds data
        elsewhere = drawn_and_fitted(base)
    same(elsewhere, drawn_and_fitted(base))
