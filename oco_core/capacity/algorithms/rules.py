"""The simple rules that operators run today. They use no forecast.

Each round of a rule depends on the one before, so they run on the host, a lane at a time.
"""

import math
from abc import abstractmethod
from bisect import bisect_left, insort
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from oco_core.capacity.algorithms.base import Algorithm, Workload, reachable
from oco_core.capacity.offline import best_constant
from oco_core.capacity.problem import MAX_UNITS, Capacity
from oco_core.hyper import UNIT, Between, Linear, Log, hyper

_WINDOW = Between(1, 100_000, whole=True)


class Memory(NamedTuple):
    orders: Tensor  # (..., delay + 1) the latest orders, of which the last is for the coming round
    window: Tensor  # (..., window) what the rule remembers of the latest rounds, oldest first


class Rule(Algorithm):
    """An algorithm that has made its next order as soon as it has seen a round."""

    window = 0

    @abstractmethod
    def orders(
        self, problem: Capacity, orders: list[float], window: list[float], loads: list[float]
    ) -> None:
        """Append to `orders` the one that follows each load, and to `window` what to remember."""

    def init(self, problem: Capacity, start: Tensor) -> Memory:
        empty = start.new_full((*start.shape[:-1], self.window), math.nan)
        return Memory(start.repeat_interleave(problem.delay + 1, -1), empty)

    def decide(self, problem: Capacity, state: Memory, forecast: Tensor) -> tuple[Tensor, Memory]:
        return state.orders[..., -1:], state

    def update(self, problem: Capacity, state: Memory, observed: Tensor) -> Memory:
        return self._advance(problem, state, observed)[1]

    def run(
        self, problem: Capacity, state: Memory, forecasts: Tensor, observed: Tensor
    ) -> tuple[Tensor, Memory]:
        orders, state = self._advance(problem, state, observed[..., 0])
        return orders[..., problem.delay : -1, None], state

    def _advance(self, problem: Capacity, state: Memory, loads: Tensor) -> tuple[Tensor, Memory]:
        count = loads.shape[:-1].numel()
        orders, windows, lanes = (x.reshape(count, x.shape[-1]).tolist() for x in (*state, loads))
        for lane in zip(orders, windows, lanes, strict=True):
            self.orders(problem, *lane)
        made = loads.new_tensor(orders).view(*loads.shape[:-1], -1)
        kept = loads.new_tensor([each[len(each) - self.window :] for each in windows])
        return made, Memory(made[..., -problem.delay - 1 :].clone(), kept.view(state.window.shape))


def _longest_window(workload: Workload) -> int:
    return max(min(workload.load.shape[-2] // 2, 4032), 16)


@dataclass(frozen=True, kw_only=True)
class Reactive(Rule):
    """The rule of Kubernetes' Horizontal Pod Autoscaler, applied once a round.

    It wants the units that would carry the last load at the target utilisation, unless the present
    utilisation is within the tolerance of that. Units that are still booting count as idle for a
    step up, and are left out for a step down. It steps up at once, and down only to the most that
    it has wanted within the stabilisation window. With no reading it holds.
    """

    kind: ClassVar[str] = "reactive"

    target_utilisation: float = hyper(
        0.7,
        valid=Between(0, 1, above=True),
        search=Log(0.05, 1.0),
        doc="the share of the capacity that the load should take",
    )
    tolerance: float = hyper(
        0.1,
        valid=UNIT,
        search=Linear(0.0, 0.3),
        doc="how far the utilisation over its target may be from one without a change",
    )
    window: int = hyper(
        5,
        valid=_WINDOW,
        search=lambda workload: Log(1, _longest_window(workload)),
        doc="the rounds that a rule looks back over, the latest included",
    )

    def orders(
        self, problem: Capacity, orders: list[float], window: list[float], loads: list[float]
    ) -> None:
        each = problem.unit_capacity * self.target_utilisation
        above, below, booting = 1 + self.tolerance, 1 - self.tolerance, problem.delay + 1
        last, ceil = orders[-1], math.ceil
        peak, age = max(((w, -n) for n, w in enumerate(window[::-1]) if w == w), default=(0, 0))
        left = self.window + age  # The rounds for which `peak` is the most wanted in the window.
        for load in loads:
            units, wish = load / each, last if load == load else 0
            if units > above * last or (
                units < below * last and units < below * min(orders[-booting:])
            ):
                wish = ceil(units)
            window.append(wish)
            left -= 1
            if wish >= peak:
                peak, left = wish, self.window
            elif left <= 0:
                recent = window[-self.window :][::-1]
                peak = max(recent)
                left = self.window - recent.index(peak)
            if wish > last or (peak < last and load == load):
                last = reachable(problem, last, wish if wish > last else peak)
            orders.append(last)


@dataclass(frozen=True, kw_only=True)
class RollingQuantile(Rule):
    """Order the units that would have served all but a share `exceedance` of the latest loads."""

    kind: ClassVar[str] = "quantile"

    exceedance: float = hyper(
        0.01,
        valid=Between(0, 1, below=True),
        search=Log(1e-3, 0.5),
        doc="the share of the window's loads that may lie above the capacity",
    )
    window: int = hyper(
        288,
        valid=_WINDOW,
        search=lambda workload: Log(4, _longest_window(workload)),
        doc="the rounds that a rule looks back over, the latest included",
    )

    def orders(
        self, problem: Capacity, orders: list[float], window: list[float], loads: list[float]
    ) -> None:
        ordered, share = sorted(units for units in window if units == units), self.exceedance
        window += problem.needed(torch.tensor(loads, dtype=torch.float64, device="cpu")).tolist()
        for oldest, newest in zip(window, window[self.window :], strict=False):
            if oldest == oldest:
                del ordered[bisect_left(ordered, oldest)]
            if newest == newest:
                insort(ordered, newest)
            last = orders[-1]
            wanted = ordered[-1 - int(share * len(ordered))] if ordered else last
            orders.append(last if wanted == last else reachable(problem, last, wanted))


@dataclass(frozen=True, kw_only=True)
class Constant(Rule):
    """Keep a fixed number of units."""

    kind: ClassVar[str] = "constant"

    units: int = hyper(
        lambda workload: best_constant(workload.problem, workload.load),
        valid=Between(0, MAX_UNITS, whole=True),
        doc="the number of units (default: the best on the tuning rounds)",
    )

    def init(self, problem: Capacity, start: Tensor) -> Memory:
        state, (up, down) = super().init(problem, start), problem.steps
        wanted = problem.project(torch.full_like(start, self.units))
        state.orders[..., -1:] = wanted.clamp(start - down, start + up)
        return state

    def orders(
        self, problem: Capacity, orders: list[float], window: list[float], loads: list[float]
    ) -> None:
        for _ in loads:
            orders.append(reachable(problem, orders[-1], self.units))
