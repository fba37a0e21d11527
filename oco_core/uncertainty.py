"""The distribution of a forecast's recent errors, for planning under uncertainty.

This is filtered historical simulation (Barone-Adesi, Giannopoulos and Vosper 1999, "VaR without
Correlations for Portfolios of Derivative Securities"). The true value is taken to be

    forecast + scale * z

where the scale follows the size of recent errors and of the forecast itself, and z has the
distribution of the earlier errors, each divided by its own scale. Time is the last dimension.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oco_core.hyper import UNIT, Between, Linear, Log, Tunable, hyper
from oco_core.scans import discounted_sums

BINS, _BINS_PER_UNIT = 97, 8
BLOCK = 16
"""The histogram of z takes in this many rounds at a time."""
LATER_LEADS = (1, 2, 4, 8)
"""The leads beyond the first whose errors are measured. Any other is like the one before it.

Lead 0 is measured too if it is not the first, and those between the two are interpolated.
"""
_FAST_DISCOUNT = 0.5 ** (1 / 10)
_FEWEST = 12.0  # Errors before the scale is reliable enough to divide by.
_TINY = 1e-300


def _if_needed(search: Any) -> Any:
    """A search range only for problems whose best action depends on the errors."""
    return lambda problem: search if problem.needs_errors else None


class ErrorState(NamedTuple):
    rounds: int
    issued: Tensor  # (..., n, rows, reach) the latest forecasts, their size factors and scales
    slow: Tensor  # (..., n, leads + 2) discounted sums of |error| by lead, of |signal|, and of ones
    fast: Tensor  # (..., n, 2) those of the first lead's |error| and of ones, soon forgotten
    histogram: Tensor  # (..., n, BINS) of z, up to the latest whole block
    pending: Tensor  # (..., n, BINS) of z since then


class Distribution(NamedTuple):
    """What is known of the errors before each of T rounds."""

    scales: Tensor  # (..., n, leads, T)
    histograms: Tensor  # (..., n, blocks, BINS), each summing to one
    block: Tensor  # (T,) which of them holds in each round


@dataclass(frozen=True, kw_only=True)
class ErrorAware(Tunable):
    """The base of algorithms that plan for the errors of their forecasts.

    `first` is the lead whose errors matter most: the first that a decision can still affect.
    """

    error_memory: float = hyper(
        500.0,
        valid=Between(BLOCK),
        search=_if_needed(Log(200.0, 2000.0)),
        doc="rounds after which a forecast's error counts half",
    )
    volatility: float = hyper(
        0.4,
        valid=UNIT,
        search=_if_needed(Linear(0.1, 0.8)),
        doc="how far the expected size of errors follows the last few of them",
    )
    proportionality: float = hyper(
        0.4,
        valid=UNIT,
        search=_if_needed(Linear(0.0, 1.0)),
        doc="the power of the forecast to which the size of errors is proportional",
    )
    lead_growth: float = hyper(
        0.2,
        valid=UNIT,
        search=_if_needed(Linear(0.0, 0.6)),
        doc="how much the larger errors of later leads count, though they are planned again",
    )

    def no_errors(self, like: Tensor, first: int) -> ErrorState:
        """The state before round one, for a signal shaped `like` (..., n)."""
        count, shape = len(_measured(first)), like.shape
        issued = like.new_full((*shape, 2 * count + 1, first + LATER_LEADS[-1]), torch.nan)
        zeros = (like.new_zeros(*shape, size) for size in (count + 2, 2, BINS, BINS))
        return ErrorState(0, issued, *zeros)

    def distribution(self, state: ErrorState, forecast: Tensor, first: int) -> Distribution:
        """The distribution for the coming round, whose `forecast` is (..., n, leads, 1)."""
        slow, fast = state.slow.unsqueeze(-1), state.fast.unsqueeze(-1)
        scales = self._scales(slow, fast, self._sizes(forecast, slow), first)
        block = torch.zeros(1, dtype=torch.long, device=forecast.device)
        return Distribution(scales, _normalised(state.histogram.unsqueeze(-2)), block)

    def observe(
        self, state: ErrorState, forecasts: Tensor, series: Tensor, first: int
    ) -> tuple[Distribution, ErrorState]:
        """Take in `series` (..., n, T), and give the distribution before each of its rounds."""
        rounds, count = series.shape[-1], len(_measured(first))
        leads = [min(lead, forecasts.shape[-2] - 1) for lead in _measured(first)]
        reach, discount = state.issued.shape[-1], 0.5 ** (1 / self.error_memory)

        def due(rows: slice, made: Tensor, leads: list[int]) -> tuple[Tensor, Tensor]:
            """What was made for each round at these leads, and the latest of what was made."""
            issued = torch.cat([state.issued[..., rows, :], made], -1)
            parts = [issued[..., at, reach - lead :][..., :rounds] for at, lead in enumerate(leads)]
            return torch.stack(parts, -2), issued[..., rounds:]

        there = series.eq(series).to(series.dtype)
        terms = torch.stack([series.abs().nan_to_num(), there], -2)
        signal = discounted_sums(state.slow[..., count:], terms, discount)
        sizes = self._sizes(forecasts, signal[..., :-1])
        made = torch.cat([forecasts[..., leads, :], sizes[..., leads, :]], -2)
        then, issued = due(slice(-1), made, leads + leads)
        errors = series.unsqueeze(-2) - then[..., :count, :]
        misses = (errors / then[..., count:, :]).abs().nan_to_num()
        slow = torch.cat([discounted_sums(state.slow[..., :count], misses, discount), signal], -2)
        fast = discounted_sums(
            state.fast, torch.stack([misses[..., 0, :], there], -2), _FAST_DISCOUNT
        )
        scales = self._scales(slow[..., :-1], fast[..., :-1], sizes, first)

        reliable = (signal[..., 1:, :-1] > _FEWEST) & (scales[..., first : first + 1, :] > _TINY)
        scale = scales[..., first : first + 1, :].where(reliable, torch.nan)
        scale, issued_scales = due(slice(-1, None), scale, [first])
        histograms, block, pending = self._binned(state, (errors[..., :1, :] / scale).squeeze(-2))
        after = ErrorState(
            state.rounds + rounds,
            torch.cat([issued, issued_scales], -2),
            slow[..., -1],
            fast[..., -1],
            histograms[..., -1, :],
            pending,
        )
        return Distribution(scales, _normalised(histograms), block), after

    def _sizes(self, forecasts: Tensor, sums: Tensor) -> Tensor:
        """How much larger errors are for the size of each forecast. `sums` end as `slow` does."""
        usual = sums[..., -2:-1, :] / sums[..., -1:, :]
        relative = (forecasts.abs() / usual).nan_to_num(1.0, 1.0).clamp(max=100.0)
        return (relative + 0.1) ** self.proportionality

    def _scales(self, slow: Tensor, fast: Tensor, sizes: Tensor, first: int) -> Tensor:
        means = (slow[..., :-2, :] / slow[..., -1:, :]).nan_to_num()
        lately = (fast[..., :1, :] / fast[..., 1:, :]).nan_to_num()
        ratios = (means / means[..., :1, :]).nan_to_num(1.0, 1.0)
        growth = ratios**self.lead_growth
        if first:
            growth[..., -1, :] = ratios[..., -1, :]
        measured = growth * means[..., :1, :].lerp(lately, self.volatility)
        return _spread(sizes.shape[-2], first, sizes.device) @ measured * sizes

    def _binned(self, state: ErrorState, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The histogram after each whole block, each round's block, and what is left pending."""
        begun, rounds = state.rounds % BLOCK, z.shape[-1]
        block = torch.arange(begun, begun + rounds, device=z.device) // BLOCK
        below, share = locate(z.nan_to_num().clamp(-_LARGEST, _LARGEST))
        there, places = z.eq(z), below + block * BINS
        counts = z.new_zeros(*z.shape[:-1], ((begun + rounds) // BLOCK + 1) * BINS)
        counts[..., :BINS] = state.pending
        counts.scatter_add_(-1, places, (1 - share) * there).scatter_add_(
            -1, places + 1, share * there
        )
        counts = counts.unflatten(-1, (-1, BINS))
        discount = 0.5 ** (BLOCK / self.error_memory)
        histograms = discounted_sums(state.histogram, counts[..., :-1, :].mT, discount).mT
        return histograms, block, counts[..., -1, :]


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def grid(device: torch.device) -> Tensor:
    """The values of z that the bins stand for: dense near zero, and reaching into heavy tails."""
    steps = torch.arange(BINS, dtype=torch.float64, device=device) - BINS // 2
    return (steps / _BINS_PER_UNIT).sinh()


_LARGEST = float(grid(torch.device("cpu"))[-1])


def locate(z: Tensor) -> tuple[Tensor, Tensor]:
    """The bin below each z, and how far z is towards the next. Past the ends it extrapolates."""
    below = (z.asinh() * _BINS_PER_UNIT + BINS // 2).floor().clamp(0, BINS - 2).long()
    values = grid(z.device)
    low = values[below]
    return below, (z - low) / (values[below + 1] - low)


def expected_excess(histograms: Tensor) -> Tensor:
    """E[(z - g)+] at each point g of the grid, (..., BINS). It is linear between them."""
    return histograms @ _excesses(histograms.device)


def survival(histograms: Tensor) -> Tensor:
    """P(z > g) at each point g of the grid, (..., BINS), taking half of the weight at g itself."""
    return 1 - histograms.cumsum(-1) + histograms / 2


def pieces(values: Tensor, slope_before: float = 0.0) -> Tensor:
    """The lines that join `values` (..., BINS) on the grid, for `looked_up`: (2, ... * (BINS + 1)).

    They go on with `slope_before` below the grid, and flat above it.
    """
    points = grid(values.device)
    slopes = torch.nn.functional.pad(values.diff() / points.diff(), (1, 1))
    slopes[..., 0] = slope_before
    through = torch.arange(-1, BINS, device=values.device).clamp(min=0)
    return torch.stack([values[..., through] - slopes * points[through], slopes]).flatten(1)


def looked_up(lines: Tensor, row: Tensor, z: Tensor) -> Tensor:
    """The value at each z of the function whose `pieces` are in that `row`."""
    size = z.abs()  # PyTorch's own asinh is several times slower than this.
    warped = (size * size).add_(1).sqrt_().add_(size).log_().copysign_(z)
    place = warped.mul_(_BINS_PER_UNIT).add_(BINS // 2 + 1).clamp_(0, BINS).add_(row * (BINS + 1))
    index = place.long()
    return lines[0].take(index).addcmul_(lines[1].take(index), z)


def root(values: Tensor) -> Tensor:
    """Where rising `values` (..., BINS) on the grid cross zero, by linear interpolation."""
    below = ((values < 0).sum(-1, keepdim=True) - 1).clamp(0, BINS - 2)
    low, high, points = values.gather(-1, below), values.gather(-1, below + 1), grid(values.device)
    share = (low / (low - high)).nan_to_num().clamp(0, 1)
    return points[below].lerp(points[below + 1], share).squeeze(-1)


def _normalised(histograms: Tensor) -> Tensor:
    """Histograms that sum to one. An empty one has all its weight at zero."""
    weights = histograms + 1e-3 * (grid(histograms.device) == 0)
    return weights / weights.sum(-1, keepdim=True)


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _excesses(device: torch.device) -> Tensor:
    return (grid(device)[:, None] - grid(device)).relu()


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _spread(leads: int, first: int, device: torch.device) -> Tensor:
    """The weights (leads, measured) that give every lead a scale from those that are measured."""
    weights = torch.zeros(leads, len(_measured(first)), dtype=torch.float64, device=device)
    for lead in range(leads):
        if lead < first:
            weights[lead, 0], weights[lead, -1] = lead / first, 1 - lead / first
        else:
            weights[lead, sum(first + later <= lead for later in LATER_LEADS)] = 1
    return weights


def _measured(first: int) -> list[int]:
    return [first, *(first + later for later in LATER_LEADS), *[0] * bool(first)]
