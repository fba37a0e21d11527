"""A causal stand-in for missing observations, for predictors that need an unbroken series.

A missing round gets the latest value at its point of the season, moved by as much as the latest
observation differed from its own forerunner; with no season, the last value. Values are measured
from the first observation, which keeps a large offset out of sums of squares.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.predictors.scans import (
    along_phases,
    by_lead,
    carry_forward,
    coming_cycles,
    fill_in,
    prepend,
    push,
)


class Guesses(NamedTuple):
    """What a `Filler` knew before each round of a stretch."""

    origin: Tensor  # (..., T)
    last: Tensor  # (..., T)
    shift: Tensor  # (..., T)
    cycle: Tensor  # (..., m, T)

    def ahead(self, leads: int) -> Tensor:
        """The stand-ins for the coming rounds, (..., leads, T), in the signal's own units."""
        seasonal = by_lead(self.cycle, leads) + self.shift.unsqueeze(-2)
        return fill_in(seasonal, self.last.nan_to_num().unsqueeze(-2)) + self.origin.unsqueeze(-2)


class Filler(NamedTuple):
    """The state of the stand-in. All but `origin` is measured from the origin."""

    origin: Tensor  # (..., n) the first observation; until then, the start
    last: Tensor  # (..., n) the latest observation; NaN until there is one
    shift: Tensor  # (..., n) its lead over the value a season before
    cycle: Tensor  # (..., n, m) the latest value at each phase, the coming one first; NaN if none

    @classmethod
    def begin(cls, start: Tensor, season: int) -> "Filler":
        """The state before round one."""
        nothing = start.new_full((*start.shape, season), torch.nan)
        return cls(start, nothing[..., 0], torch.zeros_like(start), nothing)

    def ahead(self, leads: int) -> Tensor:
        """The stand-ins for the coming rounds, (..., leads, n), in the signal's own units."""
        return Guesses(self.origin, self.last, self.shift, self.cycle.mT).ahead(leads)

    def step(self, observed: Tensor) -> tuple[Tensor, "Filler"]:
        """`observed` (..., n) or its stand-in, less the origin, and the next state."""
        origin = torch.where(self.last.isnan(), fill_in(observed, self.origin), self.origin)
        value, forerunner = observed - origin, self.cycle[..., 0]
        last = fill_in(value, self.last)
        if self.cycle.shape[-1] == 1:
            return last.nan_to_num(), Filler(origin, last, self.shift, self.cycle)
        filled = fill_in(value, fill_in(forerunner + self.shift, last)).nan_to_num()
        shift = fill_in(value - forerunner, self.shift)
        return filled, Filler(origin, last, shift, push(self.cycle, fill_in(value, forerunner)))

    def sweep(self, series: Tensor) -> tuple[Tensor, Guesses, "Filler"]:
        """`step` for each round of `series` (..., T), and what was known before each."""
        rounds, season = series.shape[-1], self.cycle.shape[-1]
        first = series.gather(-1, series.isnan().byte().argmin(-1, keepdim=True)).squeeze(-1)
        origin = torch.where(self.last.isnan(), fill_in(first, self.origin), self.origin)
        values = series - origin.unsqueeze(-1)
        last = carry_forward(prepend(self.last, values))
        remembered = values if season > 1 else torch.full_like(values, torch.nan)
        track = along_phases(carry_forward, self.cycle, remembered)
        forerunners = track[..., :rounds]
        shift = carry_forward(prepend(self.shift, values - forerunners))
        filled = fill_in(values, fill_in(forerunners + shift[..., :-1], last[..., :-1]))
        origins = torch.where(last[..., :-1].isnan(), self.origin[..., None], origin[..., None])
        return (
            filled.nan_to_num(),
            Guesses(origins, last[..., :-1], shift[..., :-1], coming_cycles(track, season)),
            Filler(origin, last[..., -1], shift[..., -1], track[..., rounds:]),
        )
