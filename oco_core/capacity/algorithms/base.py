"""The base classes of capacity algorithms, which are pure functions over an explicit state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oco_core.capacity.problem import Capacity
from oco_core.hyper import Tunable
from oco_core.subclasses import checked_result


class Workload(NamedTuple):
    """What an algorithm's defaults and search ranges are functions of."""

    problem: Capacity
    load: Tensor  # (..., T, 1) the tuning rounds
    needs_errors: bool = True


@dataclass(frozen=True, kw_only=True)
class Algorithm(Tunable, ABC):
    """Orders each round's units. Leading dimensions are batch, and a missing load is NaN."""

    def leads(self, problem: Capacity) -> int:
        """How many rounds of forecasts `decide` needs, the coming one included."""
        return 1

    def check(self, problem: Capacity) -> None:
        """Raise SettingError if the algorithm cannot take this problem."""

    @abstractmethod
    def init(self, problem: Capacity, start: Tensor) -> Any:
        """The state before round one, when the units `start` (..., 1) are serving."""

    @abstractmethod
    def decide(self, problem: Capacity, state: Any, forecast: Tensor) -> tuple[Tensor, Any]:
        """The units (..., 1) to order for the coming round, given `forecast` (..., leads, 1)."""

    def update(self, problem: Capacity, state: Any, observed: Tensor) -> Any:
        """The state after seeing the round's load, `observed` (..., 1)."""
        return state

    def run(
        self, problem: Capacity, state: Any, forecasts: Tensor, observed: Tensor
    ) -> tuple[Tensor, Any]:
        """The orders (..., T, 1) for `forecasts` (..., T, leads, 1) and `observed` (..., T, 1)."""
        orders = []
        for forecast, load in zip(forecasts.unbind(-3), observed.unbind(-2), strict=True):
            order, state = self.decide(problem, state, forecast.clone())
            orders.append(checked_result(order, self, "decide", load.shape[:-1], (1,)).detach())
            state = self.update(problem, state, load.clone())
        return torch.stack(orders, -2), state


def reachable(problem: Capacity, last: float, wanted: float) -> float:
    """The order nearest to a whole number `wanted` that may follow the order `last`."""
    low, high, down, up = problem.limits
    if low <= wanted <= high and -down <= wanted - last <= up:
        return wanted
    return min(max(wanted, low, last - down), high, last + up)
