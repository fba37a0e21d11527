"""Sources of forecasts that are made outside a predictor."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.predictors.base import Predictor

Outside = Callable[[int, int, int], Tensor]
"""`outside(start, stop, leads)` gives (..., stop - start, leads, n): for each round from `start`
up to `stop`, the forecasts known before it, lead 0 being that round. NaN where there is none."""


def future(signal: Tensor) -> Outside:
    """The true values of `signal` (..., T, n) as forecasts, which run out at its end."""
    return partial(_windows, signal)


def source_for(predictor: Predictor, signal: Tensor, supplied: Outside | None) -> Outside | None:
    """What `predictor` may be handed beside the past: nothing, the true values, or `supplied`."""
    if predictor.outside == "supplied" and supplied is None:
        raise SettingError(
            f"the predictor {predictor} works on outside forecasts, but none were given. Pass "
            "them as `outside`, or choose a predictor that learns from the signal."
        )
    return {"none": None, "future": future(signal), "supplied": supplied}[predictor.outside]


def _windows(signal: Tensor, start: int, stop: int, leads: int) -> Tensor:
    known = signal[..., start : stop + leads, :]
    short = stop - start + leads - known.shape[-2]
    if short:
        known = torch.nn.functional.pad(known, (0, 0, 0, short), value=torch.nan)
    return known.unfold(-2, leads, 1)[..., : stop - start, :, :].mT
