"""MPC hedged with two simple rules, for loads whose bursts no forecast describes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from oco_core import experts
from oco_core.capacity.algorithms.base import Algorithm
from oco_core.capacity.algorithms.planning import MPC
from oco_core.capacity.algorithms.rules import Reactive, RollingQuantile
from oco_core.capacity.problem import Capacity
from oco_core.errors import SettingError
from oco_core.hyper import hypers, inherited
from oco_core.smoothed.solvers.convex.bands import follow_bands

_HALF_LIFE, _LEARNING_RATE = 200.0, 80.0


class Hedged(NamedTuple):
    members: tuple[Any, ...]
    orders: Tensor  # (..., members, delay + 2) their latest orders
    ours: Tensor  # (..., 1) the latest order
    losses: experts.Losses


@dataclass(frozen=True, kw_only=True)
class HedgedMPC(MPC):
    """The weighted mean of the orders of MPC, a generous reactive rule and a rolling quantile.

    The weights are exponential in each one's recent cost; `oco_core.experts` has the regret bound.
    It takes no service level, since a mean of orders need not keep one.
    """

    kind: ClassVar[str] = "hedged-mpc"

    volatility: float = inherited(MPC, "volatility", 0.7)
    proportionality: float = inherited(MPC, "proportionality", 0.6)

    def check(self, problem: Capacity) -> None:
        if problem.max_shortfall_rate is not None:
            raise SettingError('the algorithm "hedged-mpc" cannot keep a service level. Use "mpc".')

    def init(self, problem: Capacity, start: Tensor) -> Hedged:  # type: ignore[override]
        members = _members(self, problem)
        orders = start.unsqueeze(-2).expand(*start.shape[:-1], len(members), problem.delay + 2)
        losses = experts.Losses.none(start[..., 0], len(members))
        return Hedged(tuple(each.init(problem, start) for each in members), orders, start, losses)

    def decide(self, problem: Capacity, state: Any, forecast: Tensor) -> tuple[Tensor, Any]:
        pairs = zip(_members(self, problem), state.members, strict=True)
        orders, members = zip(*(m.decide(problem, own, forecast) for m, own in pairs), strict=True)
        latest = torch.stack(orders, -2)
        ours = _mean(problem, latest, state.losses.scaled.unsqueeze(-1), state.ours)
        return ours, Hedged(
            members, torch.cat([state.orders[..., 1:], latest], -1), ours, state.losses
        )

    def update(self, problem: Capacity, state: Any, observed: Tensor) -> Any:
        pairs = zip(_members(self, problem), state.members, strict=True)
        members = tuple(member.update(problem, own, observed) for member, own in pairs)
        losses = state.losses.add(_costs(problem, state.orders, observed), _HALF_LIFE)[1]
        return state._replace(members=members, losses=losses)

    def run(
        self, problem: Capacity, state: Any, forecasts: Tensor, observed: Tensor
    ) -> tuple[Tensor, Any]:
        pairs = zip(_members(self, problem), state.members, strict=True)
        played = (member.run(problem, own, forecasts, observed) for member, own in pairs)
        orders, members = zip(*played, strict=True)
        latest = torch.stack(orders, -3)[..., 0]
        every = torch.cat([state.orders[..., 1:], latest], -1)
        scaled, losses = state.losses.add(_costs(problem, every, observed[..., 0]), _HALF_LIFE)
        ours = _mean(problem, latest, scaled, state.ours)
        kept = every[..., -problem.delay - 2 :].clone()
        return ours.unsqueeze(-1), Hedged(members, kept, ours[..., -1:].clone(), losses)


@lru_cache(maxsize=16)
def _members(own: HedgedMPC, problem: Capacity) -> tuple[Algorithm, ...]:
    return (
        MPC(**{name: getattr(own, name) for name in hypers(MPC)}),
        Reactive(target_utilisation=0.3, tolerance=0.0, window=problem.delay + 1),
        RollingQuantile(exceedance=problem.unit_cost / problem.unit_value, window=1000),
    )


def _costs(problem: Capacity, orders: Tensor, loads: Tensor) -> Tensor:
    """Each member's costs in the rounds of `loads` (..., T), with which its `orders` end."""
    earlier = orders.shape[-1] - loads.shape[-1]
    loads = torch.nn.functional.pad(loads, (earlier, 0))[..., None, :, None]
    return problem.usage(orders.unsqueeze(-1), loads, orders[..., :1]).cost[..., earlier:]


def _mean(problem: Capacity, orders: Tensor, scaled: Tensor, last: Tensor) -> Tensor:
    """The weighted mean (..., T) of `orders` (..., members, T), rounded, within the step limits."""
    wanted = ((experts.weights(scaled, _LEARNING_RATE) * orders).sum(-2) + 0.5 + 1e-9).floor()
    if not (problem.max_step_up or problem.max_step_down):
        return wanted
    bands = wanted.reshape(last.numel(), -1).T.expand(2, -1, -1)
    return follow_bands(last.flatten(), bands, *problem.steps).T.reshape(wanted.shape)
