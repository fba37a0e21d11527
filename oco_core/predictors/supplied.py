"""Predictors that use exogenous forecasts, either as they are or corrected.

A missing lead is interpolated if a later lead has a forecast, and a round with no forecast at all
gets the predictor's own. Past the last lead the result stays NaN, which shortens the window.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.hyper import NON_NEGATIVE, UNIT, Linear, Log, hyper, lanewise
from oco_core.predictors.base import Vectorised, decaying, present, require_room, steps_ahead
from oco_core.predictors.history import History
from oco_core.predictors.imputation import Imputer
from oco_core.predictors.naive import LastValue, Level
from oco_core.predictors.shared_hypers import SEASON, persistence_hyper
from oco_core.scans import fill_in, latest_present, linear_scan, prepend, running_sum

MEAN_RATE = 1e-3  # The mean that forecasts shrink towards remembers about a thousand rounds.


class Supplied(LastValue):
    """The supplied forecasts as they are; the last value while there are none."""

    kind: ClassVar[str] = "supplied"
    outside: ClassVar[Literal["none", "future", "supplied"]] = "supplied"
    warm_up = 0

    def forecast(self, state: Level, leads: int, outside: Tensor | None = None) -> Tensor:
        own = super().forecast(state, leads)
        return own if outside is None else _fill_holes(outside, lambda: own)

    def update(self, state: Level, observed: Tensor, outside: Tensor | None = None) -> Level:
        return super().update(state, fill_in(observed, _first_lead(outside, observed)))

    def run_series(
        self, state: Level, series: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, Level]:
        outside = _required(outside, self.kind)
        own, state = super().run_series(state, fill_in(series, outside[..., 0, :]), leads, None)
        return _fill_holes(outside, lambda: own), state


class Average(NamedTuple):
    """A running mean that becomes exponentially weighted once 1 / count falls below a rate."""

    mean: Tensor
    weight: Tensor  # how many values were present

    def step(self, value: Tensor, rate: float) -> "Average":
        """The average after `value` (..., n), which may be missing."""
        seen = present(value)
        weight = self.weight + seen
        error = (value - self.mean).nan_to_num()
        return Average(self.mean.addcmul(_gain(seen, weight, rate), error), weight)

    def run_series(self, values: Tensor, rate: float) -> "Average":
        """The averages before each of `values` (..., T) and after the last, (..., T + 1)."""
        seen = present(values)
        weight = running_sum(self.weight, seen)
        gain = _gain(seen, weight[..., 1:], rate)
        return Average(linear_scan(self.mean, 1 - gain, gain * values.nan_to_num()), weight)

    def at(self, index: int | slice) -> "Average":
        return Average(self.mean[..., index], self.weight[..., index])


class State(NamedTuple):
    recent: Tensor  # (..., n) the latest error less the bias, decayed since
    bias: Average  # of observed less forecast, at lead 0
    signal: Average  # of the observations
    filler: Imputer  # It forecasts the rounds that have no supplied forecast.


def _validated(history: History) -> dict[str, float]:
    return history.validated(
        Corrected,
        bias_rate=(0.003, 0.05),
        persistence=(0.0, 0.5, 0.8, 0.9, 0.97),
        shrinkage=(0.0, 0.02, 0.2),
    )


@dataclass(frozen=True, kw_only=True)
class Corrected(Vectorised):
    """The supplied forecasts, corrected for their bias and recent error, and shrunk by lead.

    With e the latest observation less its forecast, and `bias` a moving average of e:

        moved(j) = supplied(j) + bias + persistence^(j + 1) (e - bias)
        forecast(j) = mean + (moved(j) - mean) / (1 + shrinkage (j + 1))

    While there are no forecasts, it repeats the latest season, moved to meet the latest value.
    """

    kind: ClassVar[str] = "corrected"
    differentiable: ClassVar[bool] = True
    outside: ClassVar[Literal["none", "future", "supplied"]] = "supplied"

    bias_rate: float = hyper(
        lambda history: _validated(history)["bias_rate"],
        valid=UNIT,
        search=Log(1e-4, 1.0),
        doc="the weight of the newest error in the bias",
    )
    persistence: float = persistence_hyper(lambda history: _validated(history)["persistence"])
    shrinkage: float = hyper(
        lambda history: _validated(history)["shrinkage"],
        valid=NON_NEGATIVE,
        search=Linear(0.0, 0.5),
        doc="how fast forecasts shrink towards the signal's mean as the lead grows",
    )
    fallback_season: int = hyper(
        lambda history: history.short_season,
        valid=SEASON,
        doc="the season that is repeated while there are no forecasts",
    )

    warm_up = 16

    def init(self, start: Tensor) -> State:
        require_room(start, self.fallback_season)
        zero = torch.zeros_like(start)
        filler = Imputer.begin(start, self.fallback_season)
        return State(zero, Average(zero, zero), Average(start, zero), filler)

    def forecast(self, state: State, leads: int, outside: Tensor | None = None) -> Tensor:
        if outside is None:
            return state.filler.ahead(leads)
        forecasts = self._correct(outside, state.recent, state.bias, state.signal)
        return _fill_holes(forecasts, lambda: state.filler.ahead(leads))

    def update(self, state: State, observed: Tensor, outside: Tensor | None = None) -> State:
        expected = _first_lead(outside, observed)
        error = observed - expected
        bias = state.bias.step(error, self.bias_rate)
        return State(
            fill_in(error - bias.mean, lanewise(self.persistence, state.recent) * state.recent),
            bias,
            state.signal.step(observed, MEAN_RATE),
            state.filler.step(fill_in(observed, expected))[1],
        )

    def run_series(
        self, state: State, series: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, State]:
        outside = _required(outside, self.kind)
        errors = series - outside[..., 0, :]
        bias = state.bias.run_series(errors, self.bias_rate)
        signal = state.signal.run_series(series, MEAN_RATE)
        decay = lanewise(self.persistence, errors) * (1 - present(errors))
        recent = linear_scan(state.recent, decay, (errors - bias.mean[..., 1:]).nan_to_num())
        _, imputed, filler = state.filler.run_series(fill_in(series, outside[..., 0, :]))
        before = slice(None, -1)
        forecasts = self._correct(outside, recent[..., before], bias.at(before), signal.at(before))
        forecasts = _fill_holes(forecasts, lambda: imputed.ahead(leads))
        return forecasts, State(recent[..., -1], bias.at(-1), signal.at(-1), filler)

    def _correct(self, supplied: Tensor, recent: Tensor, bias: Average, signal: Average) -> Tensor:
        leads, mean = supplied.shape[-2], signal.mean.unsqueeze(-2)
        gaps = supplied.isnan()  # They are put back last, since NaN would spoil the gradient.
        moved = decaying(recent, self.persistence, leads) + supplied.masked_fill(gaps, 0.0)
        moved += bias.mean.unsqueeze(-2) - mean
        # Before the first observation there is no mean to shrink towards.
        shrinkage = lanewise(self.shrinkage, mean) * signal.weight.clamp(max=1).unsqueeze(-2)
        shrunk = mean.addcdiv(moved, 1 + shrinkage * steps_ahead(leads, moved))
        return shrunk.masked_fill_(gaps, torch.nan)


def _gain(seen: Tensor, weight: Tensor, rate: float) -> Tensor:
    return seen * weight.clamp(min=1).reciprocal().clamp(min=lanewise(rate, weight))


def _first_lead(outside: Tensor | None, like: Tensor) -> Tensor:
    return torch.full_like(like, torch.nan) if outside is None else outside[..., 0, :]


def _required(outside: Tensor | None, kind: str) -> Tensor:
    if outside is None:
        raise SettingError(
            f'The predictor "{kind}" works on supplied forecasts, and none were given. '
            "Supply some, or choose a predictor that learns from the signal alone."
        )
    return outside


def _fill_holes(forecasts: Tensor, own: Callable[[], Tensor]) -> Tensor:
    """Fill the holes in `forecasts` (..., leads, k), touching only the columns that have any."""
    missing = forecasts.isnan()
    if not missing.any():
        return forecasts
    holed = missing[..., 0, :] | (missing[..., :-1, :] & ~missing[..., 1:, :]).any(-2)
    places = holed.reshape(-1, holed.shape[-1]).any(0).nonzero().squeeze(-1)
    if not len(places):
        return forecasts
    forecasts, imputed = torch.broadcast_tensors(forecasts, own())
    return forecasts.index_copy(
        -1, places, _interpolate(forecasts[..., places], imputed[..., places])
    )


def _interpolate(forecasts: Tensor, own: Tensor) -> Tensor:
    """Fill missing leads by interpolating the difference between `forecasts` and `own`."""
    gaps = (forecasts - own).mT
    gaps = prepend(torch.zeros_like(gaps[..., 0]), gaps)  # Lead -1 is the past, which is known.
    leads = gaps.shape[-1] - 1
    before = latest_present(gaps)
    after = leads - latest_present(gaps.flip(-1)).flip(-1)
    places = torch.arange(leads + 1, device=gaps.device)
    share = (places - before).to(gaps.dtype) / (after - before).clamp(min=1)
    bridged = gaps.gather(-1, before).lerp(gaps.gather(-1, after), share)
    bridged = bridged.masked_fill(before[..., -1:] == 0, 0.0)
    return fill_in(forecasts, own + bridged[..., 1:].mT)
