import math

import numpy as np
import pytest
import torch

from oco_core.errors import SettingError
from oco_core.predictors import History, forecast_errors, future
from tests.predictors.signals import forecasts_of, load, make

NAN = math.nan


def test_supplied_bridges_holes_but_not_the_end_of_the_forecasts():
    rows = [
        [1, 2, 3, 4],
        [2, NAN, 6, NAN],
        [NAN, NAN, 11, 12],
        [NAN] * 4,
        [9] + [NAN] * 3,
        [NAN] * 4,
    ]
    forecasts = forecasts_of(make("supplied"), [1, 5, 7, 8, NAN, 0], leads=4, outside=rows)
    expected = [[1, 2, 3, 4], [2, 4, 6, NAN], [7, 9, 11, 12], [7] * 4, [9] + [NAN] * 3, [9] * 4]
    np.testing.assert_allclose(forecasts, expected)


def test_corrected_by_hand():
    predictor = make("corrected", bias_rate=0.5, persistence=0.5, shrinkage=1.0)
    forecasts = forecasts_of(
        predictor, [12, 16, 0], leads=2, outside=[[10, 10], [10, 10], [20, 30]]
    )
    # After errors of 2 and 6 the bias is 4, the recent error 2, and the signal's mean 14.
    np.testing.assert_allclose(forecasts[2], [14 + (25 - 14) / 2, 14 + (34.5 - 14) / 3])
    np.testing.assert_allclose(forecasts[0], [10, 10])


def test_without_forecasts_corrected_follows_the_season_from_the_latest_value():
    series, none = [1, 5, 3, 2, 6, 4, 13, 0], np.full((8, 4), NAN)
    forecasts = forecasts_of(make("corrected", fallback_season=3), series, leads=4, outside=none)
    np.testing.assert_allclose(forecasts[-1], [17, 15, 24, 17])


@pytest.mark.parametrize("kind", ["supplied", "corrected"])
def test_a_live_round_may_lack_its_forecast_but_a_simulation_may_not(kind):
    predictor, seen = make(kind), torch.tensor([4.0], dtype=torch.float64)
    state = predictor.update(predictor.init(0 * seen), seen)
    assert predictor.forecast(state, 2).tolist() == [[4], [4]]
    with pytest.raises(SettingError, match="none were given"):
        predictor.run(state, seen[None], 2)


def test_correction_by_default_removes_a_bias_and_an_error_that_persists():
    signal = load(4000)  # A wave and a drift, plus AR(1) noise with weight 0.7 and unit shocks.
    t = torch.arange(4000, dtype=torch.float64)[:, None]
    outside = future(23 + 0.005 * t + 5 * torch.sin(2 * torch.pi * t / 12))
    history = History(signal[:3000], outside)
    given, corrected = (
        forecast_errors(make(kind, history), signal, signal[0], outside=outside)[3000:].mean()
        for kind in ("supplied", "corrected")
    )
    assert given == pytest.approx(9 + 1 / 0.51, rel=0.15)
    assert corrected == pytest.approx(1, rel=0.1)
