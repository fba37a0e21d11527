"""Forecasts that are linear in earlier values, with weights refitted as the rounds go by.

    x_t = intercept + sum_k weights_k x_{t - lag_k}

Longer leads are forecast recursively from shorter ones. Refits happen at fixed rounds and use sums
over all earlier rounds, so the result does not depend on how a trace is cut into stretches.
"""

from abc import abstractmethod
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.predictors.base import Vectorised, present, repeated, require_room
from oco_core.predictors.imputation import Imputer
from oco_core.scans import prepend, push

MAX_REFIT_INTERVAL = 512  # The state buffers this many rounds for the next refit.
LEADS_AT_ONCE = 512
VALUES_AT_ONCE = 2**21


class Stage(NamedTuple):
    """A period in which fits use the same lags. Long lags are added once there is data for them."""

    since: int  # the first round that its fits learn from
    first_fit: int
    width: int  # how many of the lags it uses


class Fit(NamedTuple):
    weights: Tensor  # (..., n, F)
    intercept: Tensor  # (..., n, 1)
    low: Tensor  # (..., n, 1) the least value so far
    high: Tensor  # (..., n, 1) the greatest
    sums: Tensor  # (..., n, a, b) the sufficient statistics of the rounds so far
    made: int  # the round before which it was made


class State(NamedTuple):
    """The state. Values are measured from the origin of the imputer, `filler`."""

    origin: Tensor  # (..., n)
    values: Tensor  # (..., n, longest lag + LONGEST_WAIT) the latest values, gaps filled
    seen: Tensor  # (..., n, LONGEST_WAIT) one where such a value was observed
    filler: Imputer
    fit: Fit
    rounds: int
    due: int  # the round before which the next fit is made


class Lagged(Vectorised):
    """The base of linear predictors. A subclass chooses the lags and fits their weights."""

    @abstractmethod
    def lag_groups(self) -> list[list[int]]:
        """The lags, in groups that join the model together. The first holds lag 1."""

    @abstractmethod
    def imputation_season(self) -> int:
        """The length of the season that is used to impute gaps."""

    @abstractmethod
    def sum_rows(self, rows: Tensor, seen: Tensor, first: int) -> Tensor:
        """The sufficient statistics of some rounds, which `solve` gets summed over all rounds.

        `rows` (..., 1 + F, R) holds each round's value and then its lags; `seen` is (..., 1, R);
        `first` is the number of the first round.
        """

    @abstractmethod
    def solve(self, sums: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        """Fit as many weights as `guess` has, and an intercept. NaN there keeps the old fit."""

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """All the lags, in order."""
        return tuple(sorted({lag for group in self.lag_groups() for lag in group}))

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The stages in order, leaving out any that would end before its first fit."""
        stages: list[Stage] = []
        for depth in sorted({max(group) for group in self.lag_groups()}, reverse=True):
            width = self.offsets.index(depth) + 1
            first_fit = depth + min(MAX_REFIT_INTERVAL, max(4 * width + 4, depth // 2))
            if not stages or first_fit <= stages[0].since:
                stages.insert(0, Stage(depth, first_fit, width))
        return tuple(stages)

    @property
    def warm_up(self) -> int:
        season = self.imputation_season()
        return next(stage.first_fit for stage in self.stages if stage.since >= season)

    def init(self, start: Tensor) -> State:
        def zeros(*shape: int) -> Tensor:
            return start.new_zeros(*start.shape, *shape)

        width = len(self.offsets)
        require_room(start, 2 * (self.offsets[-1] + MAX_REFIT_INTERVAL) + width**2)
        last_value = torch.cat([zeros(1) + 1, zeros(width - 1)], -1)
        sums = self.sum_rows(zeros(1 + width, 0), zeros(1, 0), 0)
        return State(
            origin=start,
            values=zeros(self.offsets[-1] + MAX_REFIT_INTERVAL),
            seen=zeros(MAX_REFIT_INTERVAL),
            filler=Imputer.begin(start, self.imputation_season()),
            fit=Fit(last_value, zeros(1), zeros(1), zeros(1), sums, made=0),
            rounds=0,
            due=self.stages[0].first_fit,
        )

    def forecast(self, state: State, leads: int, outside: Tensor | None = None) -> Tensor:
        values, fit = state.values, state.fit
        ahead = self._extrapolate(fit, values, 1, min(leads, LEADS_AT_ONCE)).squeeze(-1)
        while ahead.shape[-1] < leads:
            more = self._extrapolate(fit, torch.cat([values, ahead], -1), 1, LEADS_AT_ONCE)
            ahead = torch.cat([ahead, more.squeeze(-1)], -1)[..., :leads]
        return _clipped(ahead, fit, values[..., -1:]).mT + state.origin.unsqueeze(-2)

    def update(self, state: State, observed: Tensor, outside: Tensor | None = None) -> State:
        value, filler = state.filler.step(observed)
        values, seen = (
            push(state.values, value),
            push(state.seen, present(observed).expand_as(value)),
        )
        fit, rounds, due = state.fit, state.rounds + 1, state.due
        if rounds == due:
            fit, due = self._refit(fit, values, seen, rounds)
        return State(filler.origin, values, seen, filler, fit, rounds, due)

    def run_series(
        self, state: State, series: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, State]:
        filled, imputed, filler = state.filler.run_series(series)
        values = torch.cat([state.values, filled], -1)
        seen = torch.cat([state.seen, present(series)], -1)
        kept, total = state.values.shape[-1], series.shape[-1]
        reads = len(_tables(self.offsets, leads, series.device).shifts)
        most = max(1, VALUES_AT_ONCE // (state.origin.numel() * max(reads, leads)))
        forecasts = series.new_empty(*series.shape[:-1], leads, total)
        fit, due, first = state.fit, state.due, 0
        while first < total:
            stop = min(total, due - state.rounds, first + most)
            intervals = min(total - first, most) // MAX_REFIT_INTERVAL
            if intervals > 1 and self._is_steady(fit, state.rounds + first, due):
                stop = first + intervals * MAX_REFIT_INTERVAL
                past = values[..., : kept + stop], seen[..., : MAX_REFIT_INTERVAL + stop]
                forecasts[..., first:stop], fit = self._run_intervals(fit, *past, intervals, leads)
                first, due = stop, fit.made + MAX_REFIT_INTERVAL
                continue
            known = values[..., : kept + stop - 1]
            ahead = self._extrapolate(fit, known, stop - first, leads)
            last = known[..., first - stop :]
            forecasts[..., first:stop] = _clipped(ahead.movedim(-2, 0), fit, last).movedim(0, -2)
            if state.rounds + stop == due:
                past = values[..., : kept + stop], seen[..., : MAX_REFIT_INTERVAL + stop]
                fit, due = self._refit(fit, *past, due)
            first = stop
        forecasts += imputed.origin.unsqueeze(-2)
        values, seen = values[..., total:], seen[..., total:]
        return forecasts, State(filler.origin, values, seen, filler, fit, state.rounds + total, due)

    def _is_steady(self, fit: Fit, now: int, due: int) -> bool:
        """Whether `fit` was made just now, and all later ones are the longest interval apart."""
        return self.stages[-1].first_fit <= fit.made == now == due - MAX_REFIT_INTERVAL

    def _run_intervals(
        self, fit: Fit, values: Tensor, seen: Tensor, count: int, leads: int
    ) -> tuple[Tensor, Fit]:
        """The forecasts in the last `count` intervals between refits, and the fit that follows.

        This is `_refit` and `_extrapolate` with the intervals as a batch. On a long trace, calling
        those for each interval would cost more than their arithmetic.
        """
        size, rounds = MAX_REFIT_INTERVAL, count * MAX_REFIT_INTERVAL

        def by_interval(series: Tensor, shifts: list[int]) -> Tensor:
            """The shifted series, (..., count, shifts, size)."""
            ends = (series.shape[-1] - shift for shift in shifts)
            parts = [series[..., end - rounds : end].unflatten(-1, (count, size)) for end in ends]
            return torch.stack(parts, -2)

        def after(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old.unsqueeze(-2), new], -2)

        rows = by_interval(values, [0, *self.offsets])
        sums = self.sum_rows(rows, by_interval(seen, [0]), fit.made).cumsum(-3)
        sums = sums + fit.sums.unsqueeze(-3)
        guess = fit.weights.unsqueeze(-2).expand(*sums.shape[:-2], -1)
        weights, intercept = self.solve(sums, guess)
        weights, intercept = after(fit.weights, weights), after(fit.intercept, intercept)
        places = torch.arange(count + 1, device=values.device).unsqueeze(-1)
        usable = (places * intercept.isfinite()).cummax(-2).values  # The latest fit that is.
        weights, intercept = weights.take_along_dim(usable, -2), intercept.gather(-2, usable)
        low = after(fit.low, rows[..., 0, :].amin(-1, keepdim=True)).cummin(-2).values
        high = after(fit.high, rows[..., 0, :].amax(-1, keepdim=True)).cummax(-2).values

        def fits(at: int | slice) -> Fit:
            own = weights[..., at, :], intercept[..., at, :], low[..., at, :], high[..., at, :]
            return Fit(*own, sums[..., -1, :, :], fit.made + rounds)

        used = fits(slice(-1))
        by_value, constant = _unrolled(used.weights, used.intercept, self.offsets, leads)
        known = by_interval(
            values, (_tables(self.offsets, leads, values.device).shifts + 1).tolist()
        )
        ahead = (by_value @ known).add_(constant).movedim(-2, 0)
        return _clipped(ahead, used, known[..., 0, :]).flatten(-2).movedim(0, -2), fits(-1)

    def _extrapolate(self, fit: Fit, known: Tensor, count: int, leads: int) -> Tensor:
        """The forecasts (..., leads, count) made after each of the last `count` known values."""
        by_value, constant = _unrolled(fit.weights, fit.intercept, self.offsets, leads)
        shifts = _tables(self.offsets, leads, known.device).shifts
        return (by_value @ _shifted(known, shifts, count)).add_(constant)

    def _refit(self, fit: Fit, values: Tensor, seen: Tensor, now: int) -> tuple[Fit, int]:
        """Refit before round `now`, at which `values` and `seen` end, and schedule the next fit."""
        stage = next(stage for stage in reversed(self.stages) if stage.first_fit <= now)
        new_stage = now == stage.first_fit
        sums = torch.zeros_like(fit.sums) if new_stage else fit.sums
        shifts = _tables(self.offsets, 1, values.device).row
        most = max(1, VALUES_AT_ONCE // (fit.low.numel() * len(shifts)))
        for first in range(stage.since if new_stage else fit.made, now, most):
            count = min(most, now - first)
            later = now - first - count
            rows = _shifted(values, shifts + later, count)
            observed = seen[..., None, first - now : -later or None]
            sums = sums + self.sum_rows(rows, observed, first)

        weights, intercept = self.solve(sums, fit.weights[..., : stage.width])
        weights = torch.nn.functional.pad(weights, (0, len(self.offsets) - stage.width))
        usable = intercept.isfinite()
        low, high = values[..., max(fit.made - now, -2 * MAX_REFIT_INTERVAL) :].aminmax(
            dim=-1, keepdim=True
        )
        refitted = Fit(
            torch.where(usable, weights, fit.weights),
            torch.where(usable, intercept, fit.intercept),
            low.minimum(fit.low),
            high.maximum(fit.high),
            sums,
            now,
        )
        return refitted, self._next_fit(stage, now)

    def _next_fit(self, stage: Stage, now: int) -> int:
        """Refit whenever the data have grown by half, so that fitting soon costs little."""
        due = now + min(MAX_REFIT_INTERVAL, max(4, (now - stage.since) // 2))
        following = next((later for later in self.stages if later.since > stage.since), None)
        return following.first_fit if following and due > following.since else due


class _Tables(NamedTuple):
    """Index tables that place each weight in the recursion. Index F selects a zero."""

    row: Tensor  # (1 + F,) the shifts of a value and its lags
    shifts: Tensor  # (C,) how far before the latest lie the values that some lead reads
    past: Tensor  # (leads * C,) the slot that links each lead to each of them
    ahead: Tensor  # (leads * leads,) the slot that links each lead to each earlier lead


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _tables(offsets: tuple[int, ...], leads: int, device: torch.device) -> _Tables:
    lags, lead = torch.tensor(offsets, device=device), torch.arange(leads, device=device)
    slots = lags.new_full((offsets[-1] + leads + 1,), len(offsets))
    slots[lags] = torch.arange(len(offsets), device=device)
    reads = (lags[:, None] - lead).clamp(min=1).unique()
    past, ahead = slots[lead[:, None] + reads], slots[(lead[:, None] - lead).clamp(min=0)]
    return _Tables(prepend(lags.new_zeros(()), lags), reads - 1, past.flatten(), ahead.flatten())


# Tensors are hashed by identity, so the live rounds between two refits share one cached result.
@lru_cache(maxsize=4)
def _unrolled(
    weights: Tensor, intercept: Tensor, offsets: tuple[int, ...], leads: int
) -> tuple[Tensor, Tensor]:
    """Unroll the recursion into weights (..., leads, C) on known values, and constants."""
    tables = _tables(offsets, leads, weights.device)
    slots = torch.nn.functional.pad(weights, (0, 1))
    from_past = slots.index_select(-1, tables.past).unflatten(-1, (leads, -1))
    from_ahead = slots.neg().index_select(-1, tables.ahead).unflatten(-1, (leads, leads))
    direct = torch.cat([from_past, repeated(intercept, leads)], -1)
    whole = torch.linalg.solve_triangular(from_ahead, direct, upper=False, unitriangular=True)
    return whole[..., :-1].contiguous(), whole[..., -1:].contiguous()


def _shifted(values: Tensor, shifts: Tensor, count: int) -> Tensor:
    """The `count` values that end `shift` before the end, for each shift: (..., shifts, count)."""
    windows = values.unfold(-1, count, 1)
    places = windows.shape[-2] - 1 - shifts
    # index_select is the quicker, but it would first copy windows that overlap.
    return windows.index_select(-2, places) if count == 1 else windows[..., places, :]


def _clipped(ahead: Tensor, fit: Fit, last: Tensor) -> Tensor:
    """Keep forecasts within the range seen, widened by its own width on each side.

    A fit to few rounds, or to a spike, can be explosive, and its far leads would be absurd.
    """
    width = fit.high - fit.low
    low, high = last.minimum(fit.low) - width, last.maximum(fit.high) + width
    return ahead.nan_to_num().clamp(low, high)
