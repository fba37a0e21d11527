"""The best fixed feasible action in hindsight, and the price of each constraint."""

from typing import NamedTuple

import torch
from torch import Tensor

from oco_core import barrier
from oco_core.constrained.constraints import Constraints
from oco_core.constrained.losses import LinearLoss
from oco_core.constrained.setting import Feedback, Setting


class Static(NamedTuple):
    action: Tensor  # (p,)
    cost: float  # summed over rounds
    shadow_prices: Tensor  # (m,) the fall in `cost` per unit added to each b in every round


def best_static(setting: Setting, signal: Tensor) -> Static:
    """The cheapest action over one signal (T, n) among those that meet every round's constraints.

    Raises `barrier.Infeasible` if there is none.
    """
    middle, radius = setting.domain.middle, setting.diameter / 2
    rounds = Feedback(setting, middle, signal)
    rows = rounds.constraints
    if setting.varying == "limits":
        rows = Constraints(rows.A, rows.b.amin(0), rows.Q)
    # In y = (x - middle) / radius, no offset or unit of the user's costs the solver digits.
    found = barrier.solve(
        _within(setting, _Moved(rows, middle, radius), _TotalCost(setting, rounds, radius))
    )
    action = setting.domain.project(middle + radius * found.x)
    # The barrier leaves a trace of price, up to gap / slack, on every row that does not bind.
    binds = rows.values(action) >= -1e-6 * radius * rows.steepness(setting.domain.reach)
    cost = float(Feedback(setting, action, signal).loss_value.sum())
    prices = found.shadow_prices["constraints"] * binds.flatten()
    return Static(action, cost, prices.view(-1, rows.count).sum(0))


def violation_prices(setting: Setting, static: Static, rounds: int) -> Tensor:
    """What to charge for a unit of clipped violation of each row, so that cheating does not pay.

    A shadow price is what violating gains a fixed action in an average round, and is often zero.
    A single round can gain the largest cost gradient over the row's, so that is the floor.
    """
    rows, x = setting.constraints, static.action
    # A curved row may be flat at x; where it binds it is at least as steep as its slack over D.
    slopes = torch.maximum(rows.jacobian(x).norm(dim=-1), -rows.values(x) / setting.diameter)
    floors = torch.where(slopes > 0, setting.gradient_bound / slopes, 0)
    return torch.maximum(static.shadow_prices / rounds, floors)


def _within(setting: Setting, rows: barrier.Smooth, cost: barrier.Smooth) -> barrier.Programme:
    """The programme over the domain, in y = (x - middle) / (D / 2)."""
    middle, radius = setting.domain.middle, setting.diameter / 2
    lower, upper, cut, equality = setting.domain.outline()
    inequalities, equalities = {"constraints": rows}, {}
    if cut is not None and equality:
        equalities["domain"] = barrier.Affine(cut.A)
    elif cut is not None:
        inequalities["domain"] = _Moved(cut, middle, radius)
    return barrier.Programme(
        size=setting.size,
        objective=cost,
        inequalities=inequalities,
        equalities=equalities,
        lower=(lower - middle) / radius,
        upper=(upper - middle) / radius,
        start=torch.zeros_like(middle),
    )


class _Moved(barrier.Smooth):
    """g(middle + radius y), for the rows of one round or of many."""

    def __init__(self, rows: Constraints, middle: Tensor, radius: float) -> None:
        Q = None if rows.Q is None else rows.Q * radius**2
        self.rows = Constraints(radius * rows.jacobian(middle), -rows.values(middle), Q)

    def value(self, x: Tensor) -> Tensor:
        return self.rows.values(x).flatten()

    def jacobian(self, x: Tensor) -> Tensor:
        return self.rows.jacobian(x).flatten(0, -2)

    def curvature(self, x: Tensor, weights: Tensor) -> Tensor | None:
        if self.rows.Q is None:
            return None
        return self.rows.curvature(weights.view(-1, self.rows.count).sum(0))


class _TotalCost(barrier.Smooth):
    """The sum over rounds of f(middle + radius y)."""

    def __init__(self, setting: Setting, rounds: Feedback, radius: float) -> None:
        self.loss, self.middle, self.radius = setting.loss, setting.domain.middle, radius
        self.observed = setting.cost_part(rounds.observed)[rounds.present[:, 0]]
        if isinstance(self.loss, LinearLoss):  # one round stands for all, and a constant goes
            self.middle, self.observed = 0 * self.middle, self.observed.sum(0, keepdim=True)

    def value(self, x: Tensor) -> Tensor:
        return self.loss.value(self.middle + self.radius * x, self.observed).sum(0, keepdim=True)

    def jacobian(self, x: Tensor) -> Tensor:
        gradients = self.loss.gradient(self.middle + self.radius * x, self.observed)
        return self.radius * gradients.expand(len(self.observed), -1).sum(0, keepdim=True)

    def curvature(self, x: Tensor, weights: Tensor) -> Tensor | None:
        if isinstance(self.loss, LinearLoss):
            return None
        hessian = self.loss.total_curvature(self.middle + self.radius * x, self.observed)
        return weights * self.radius**2 * hessian
