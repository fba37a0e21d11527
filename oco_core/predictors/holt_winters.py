"""Additive Holt-Winters smoothing, with a correction for autocorrelated errors.

Winters (1960), "Forecasting Sales by Exponentially Weighted Moving Averages".
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from oco_core.hyper import UNIT, Log, hyper, lanewise
from oco_core.predictors.base import (
    Vectorised,
    decaying,
    present,
    require_room,
    smallest,
    steps_ahead,
)
from oco_core.predictors.shared_hypers import persistence_hyper, season_hyper, season_rate_hyper
from oco_core.predictors.smoothing import Gains, filter_errors, levels_and_trends
from oco_core.scans import (
    along_phases,
    by_lead,
    coming_cycles,
    fill_in,
    latest_present,
    prepend,
    push,
)


class State(NamedTuple):
    last: Tensor  # (..., n) the latest observation
    level: Tensor  # (..., n)
    trend: Tensor  # (..., n) per round
    leftover: Tensor  # (..., n) the part of the latest error that the level did not absorb, decayed
    idle: Tensor  # (..., n) rounds missed since the latest observation
    cycle: Tensor  # (..., n, m) seasonal terms, the coming round's first
    visits: Tensor  # (..., n, m) observations so far at each phase


@dataclass(frozen=True, kw_only=True)
class HoltWinters(Vectorised):
    """Exponential smoothing of a level, a trend and a season, plus the error that persists.

    With e the error of level + trend + cycle[phase], and k the observations so far at this phase:

        level += trend + a e             a = level_rate
        trend += b e                     b = trend_rate * min(a, sin(pi / 2m))^2
        cycle[phase] += c e              c = (1 - a) * max(season_rate, 1 / (k + 1))
        forecast(j) = level + (j + 1) trend + cycle[phase + j] + persistence^(j + 1) (1 - a) e

    A trend that is learnt faster than the level, or than the season turns, makes the filter
    unstable; the cap on b rules that out for all rates in [0, 1]. After a gap, b is shared among
    the rounds missed. The first observation at a phase sets its seasonal term; until then that
    phase gets the last value.
    """

    kind: ClassVar[str] = "holt-winters"
    differentiable: ClassVar[bool] = True

    season: int = season_hyper()
    level_rate: float = hyper(
        0.1, valid=UNIT, search=Log(1e-3, 1.0), doc="the share of an error that moves the level"
    )
    trend_rate: float = hyper(
        0.05,
        valid=UNIT,
        search=Log(1e-3, 1.0),
        doc="how fast the trend is learnt, as a share of the fastest stable rate",
    )
    season_rate: float = season_rate_hyper()
    persistence: float = persistence_hyper(0.9)

    @property
    def warm_up(self) -> int:
        # One season initialises the seasonal terms and a second averages them. The first
        # observations replace `start` completely, so the level needs little extra time.
        return 2 * self.season + min(16, math.ceil(1 / max(smallest(self.level_rate), 1e-3)))

    def init(self, start: Tensor) -> State:
        require_room(start, 2 * self.season)
        zero, zeros = torch.zeros_like(start), start.new_zeros(*start.shape, self.season)
        return State(start, start, zero, zero, zero, zeros, zeros)

    def forecast(self, state: State, leads: int, outside: Tensor | None = None) -> Tensor:
        return self._extrapolate(
            state._replace(cycle=state.cycle.mT, visits=state.visits.mT),
            leads,
            state.last.shape[-1],
        )

    def update(self, state: State, observed: Tensor, outside: Tensor | None = None) -> State:
        seen, term, visits = present(observed), state.cycle[..., 0], state.visits[..., 0]
        gains, left = self._gains(seen, visits, state.idle)
        expected = state.level + state.trend
        error = (observed - expected - term).nan_to_num()
        missed = 1 - seen
        faded = lanewise(self.persistence, error) * state.leftover
        return State(
            last=fill_in(observed, state.last),
            level=expected.addcmul(gains.level, error),
            trend=state.trend.addcmul(gains.trend, error),
            leftover=(missed * faded).addcmul(left, error),
            idle=missed.addcmul(missed, state.idle),
            cycle=push(state.cycle, term.addcmul(gains.season, error)),
            visits=push(state.visits, visits + seen),
        )

    def run_series(
        self, state: State, series: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, State]:
        rounds, seen = series.shape[-1], present(series)
        values = prepend(state.last, series)
        newest = latest_present(values)
        missed = (torch.arange(rounds + 1, device=series.device) - newest).to(series.dtype)
        idle = missed + state.idle.unsqueeze(-1) * (newest == 0)
        visits = along_phases(_cumulative, state.visits, seen)

        gains, left = self._gains(seen, visits[..., :rounds], idle[..., :rounds])
        last = values.gather(-1, newest)
        errors = filter_errors(state.level, state.trend, state.cycle, last[..., 1:], gains)
        level, trend = levels_and_trends(state.level, state.trend, errors, gains)
        cycle = along_phases(_cumulative, state.cycle, gains.season * errors)
        leftover = prepend(state.leftover, left * errors).gather(-1, newest)
        leftover = leftover * lanewise(self.persistence, missed) ** missed

        tracks, seasonal = (last, level, trend, leftover, idle), (cycle, visits)
        before = State(
            *(track[..., :-1] for track in tracks),
            *(coming_cycles(track, self.season) for track in seasonal),
        )
        after = State(
            *(track[..., -1] for track in tracks), *(track[..., rounds:] for track in seasonal)
        )
        # Only early rounds can have an unseen phase ahead, whose forecast is the last value.
        unvisited = (visits == 0).flatten(0, -2).any(0).nonzero()
        unsettled = int(unvisited[-1]) + 1 if len(unvisited) else 0
        return self._extrapolate(before, leads, unsettled), after

    @cached_property
    def _trend_gain(self) -> float | Tensor:
        cap, rate = math.sin(math.pi / (2 * self.season)), self.level_rate
        slower = rate.clamp(max=cap) if isinstance(rate, Tensor) else min(rate, cap)
        return self.trend_rate * slower**2

    def _gains(self, seen: Tensor, visits: Tensor, idle: Tensor) -> tuple[Gains, Tensor]:
        """The gains of a round, and the share of its error that is left to persist."""
        revisited = seen.minimum(visits)
        level = revisited * lanewise(self.level_rate, visits)
        trend = revisited * lanewise(self._trend_gain, visits) / (idle + 1)
        share = (visits + 1).reciprocal()
        if self.season > 1:  # Otherwise the one seasonal term would be a second level.
            share = share.clamp(min=lanewise(self.season_rate, visits))
        return Gains(level, trend, (seen - level) * share), revisited - level

    def _extrapolate(self, parts: State, leads: int, unsettled: int) -> Tensor:
        """Forecasts (..., leads, k) from parts (..., k) whose cycle and visits are (..., m, k).

        Only the first `unsettled` of the k may have a phase that is still unvisited.
        """
        forecasts = decaying(parts.leftover, self.persistence, leads)
        forecasts.addcmul_(parts.trend.unsqueeze(-2), steps_ahead(leads, forecasts))
        forecasts.add_(by_lead(parts.cycle, leads)).add_(parts.level.unsqueeze(-2))
        early = forecasts[..., :unsettled]
        visited = by_lead(parts.visits[..., :unsettled], leads).bool()
        early.copy_(early.where(visited, parts.last[..., None, :unsettled]))
        return forecasts


def _cumulative(values: Tensor) -> Tensor:
    return values.cumsum(-1)
