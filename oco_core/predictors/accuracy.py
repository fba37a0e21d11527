"""Measuring the errors of forecasts."""

import torch
from torch import Tensor

from oco_core.predictors.base import Predictor
from oco_core.predictors.outside import ForecastStream, Outside, future

CHUNK_VALUES = 2**20


def squared_errors(forecasts: Tensor, truth: Tensor) -> Tensor:
    """The squared error (...), summed over the coordinates present, or NaN if there are none."""
    errors = forecasts - truth
    gaps = errors.isnan()  # They are zeroed before squaring, or the gradient would be NaN.
    return errors.masked_fill(gaps, 0.0).square().sum(-1).masked_fill(gaps.all(-1), torch.nan)


def mean_squared_errors(forecasts: Tensor, signal: Tensor) -> Tensor:
    """The error at each lead, (..., leads), of `forecasts` (..., T, leads, n) of `signal`."""
    rounds, leads = forecasts.shape[-3:-1]
    return squared_errors(forecasts, future(signal)(0, rounds, leads)).nanmean(-2)


def forecast_errors(
    predictor: Predictor,
    signal: Tensor,
    start: Tensor,
    leads: int = 1,
    outside: Outside | None = None,
) -> Tensor:
    """The squared error, averaged over leads, of the forecasts made before each round: (..., T).

    `signal` is (..., T, n) and `start` (..., n). A round with nothing to score has NaN.
    """
    start = torch.broadcast_tensors(start, signal[..., 0, :])[0]
    stream, rounds = ForecastStream(predictor, signal, start, outside), signal.shape[-2]
    size = max(1, CHUNK_VALUES // (start.numel() * leads))
    errors = []
    for first in range(0, rounds, size):
        stop = min(first + size, rounds)
        forecasts = stream.advance(first, stop, leads)
        if predictor.outside == "none":  # Then a NaN is a divergence, and not a gap.
            forecasts = forecasts.nan_to_num(nan=torch.inf)
        errors.append(squared_errors(forecasts, future(signal)(first, stop, leads)).nanmean(-1))
    return torch.cat(errors, -1)
