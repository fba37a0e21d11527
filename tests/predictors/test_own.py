"""A user's predictor, which has the stepwise methods alone."""

from dataclasses import dataclass

import pytest
import torch

from oco_core.errors import SettingError
from oco_core.predictors import Predictor, forecast_errors, mean_squared_errors
from oco_core.predictors.base import init_predictor, run_predictor


class Doubling(Predictor):
    """Forecasts twice the last value, and works in place."""

    def init(self, start):
        return start

    def forecast(self, state, leads, outside=None):
        return state.unsqueeze(-2).repeat_interleave(leads, -2)

    def update(self, state, observed, outside=None):
        return observed.mul_(2)


def test_it_sees_each_value_only_after_forecasting_it_and_cannot_alter_the_trace():
    signal = torch.tensor([[1.0], [2.0], [5.0]])
    forecasts, state = Doubling().run(torch.zeros(1), signal, 2)
    assert forecasts[..., 0].tolist() == [[0, 0], [2, 2], [4, 4]]
    assert (state.tolist(), signal.flatten().tolist()) == ([10], [1, 2, 5])
    assert mean_squared_errors(forecasts, signal).tolist() == pytest.approx([2 / 3, 13 / 2])
    assert forecast_errors(Doubling(), signal, torch.zeros(1), 2).tolist() == [2.5, 4.5, 1]


def test_a_forecast_of_the_wrong_shape_is_named():
    class Flat(Doubling):
        def forecast(self, state, leads, outside=None):
            return state

    with pytest.raises(SettingError, match=r"Flat.forecast gave \(1,\).*shape \(2, 1\)"):
        Flat().run(torch.zeros(1), torch.ones(3, 1), 2)


def test_forecasts_that_diverge_are_not_scored_as_missing():
    class Lost(Doubling):
        def update(self, state, observed, outside=None):
            return state * torch.nan

    errors = forecast_errors(Lost(), torch.ones(3, 1), torch.ones(1))
    assert errors.tolist() == [0, torch.inf, torch.inf]


@dataclass(frozen=True, kw_only=True)
class Careful(Predictor):
    """Forecasts the reciprocal of the last value, or 7 where there is none."""

    def init(self, start):
        return start

    def forecast(self, state, leads, outside=None):
        try:
            guess = torch.linalg.solve(state.diag(), torch.ones_like(state))
        except torch.linalg.LinAlgError:
            guess = torch.full_like(state, 7.0)
        return guess.expand(leads, -1)

    def update(self, state, observed, outside=None):
        return observed


def test_an_error_that_one_scenario_catches_leaves_the_others_alone():
    signal = torch.tensor([[[0.0], [1.0]], [[2.0], [1.0]]], dtype=torch.float64)
    state = init_predictor(Careful(), torch.ones(2, 1, dtype=torch.float64))
    assert run_predictor(Careful(), state, signal, 1, None)[0][:, 1].flatten().tolist() == [7, 0.5]
