"""Signals and helpers that the predictors' tests share."""

import numpy as np
import torch

from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History, future


def load(rounds, seed=0, shape=(), n=1, season=12):
    """A seasonal signal with a slow drift and persistent noise, (*shape, rounds, n)."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(*shape, rounds, n))
    noise = np.zeros_like(shocks)
    for t in range(rounds):
        noise[..., t, :] = 0.7 * noise[..., t - 1, :] + shocks[..., t, :]
    t = np.arange(rounds)[:, None]
    return torch.from_numpy(20 + 0.005 * t + 5 * np.sin(2 * np.pi * t / season) + noise)


def with_gaps(signal, seed=0):
    """Lone gaps, a long hole and a late start, each in its own places."""
    rng = np.random.default_rng(seed)
    holed = signal.masked_fill(torch.from_numpy(rng.random(signal.shape) < 0.1), torch.nan)
    holed[..., 100:140, :] = torch.nan
    holed[..., :3, 0] = torch.nan
    return holed


def operator_forecasts(signal, leads, seed=0):
    """Biased, noisy forecasts (..., T, leads, n), with lone holes and rounds that have none."""
    rng = np.random.default_rng(seed)
    truth = future(signal)(0, signal.shape[-2], leads)
    forecasts = truth + 1.5 + torch.from_numpy(rng.normal(size=truth.shape))
    forecasts[..., 120:150, :, :] = torch.nan
    return forecasts.masked_fill(torch.from_numpy(rng.random(truth.shape) < 0.1), torch.nan)


def make(kind, history=None, **values):
    return build(PREDICTORS[kind], history or History(), **values)


def forecasts_of(predictor, series, leads=1, start=0.0, outside=None):
    """The forecasts (T, leads) of a scalar series, as NumPy."""
    signal = torch.as_tensor(series, dtype=torch.float64).reshape(-1, 1)
    given = None if outside is None else torch.as_tensor(outside, dtype=torch.float64)[..., None]
    forecasts, _ = predictor.run(predictor.init(signal.new_full((1,), start)), signal, leads, given)
    return forecasts[..., 0].numpy()
