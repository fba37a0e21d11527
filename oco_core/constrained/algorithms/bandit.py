"""Bandit feedback: learning from the cost of the action played, without its gradient."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oco_core.barrier import Affine, Programme, solve
from oco_core.constrained.algorithms.base import Algorithm, positive
from oco_core.constrained.algorithms.queues import QueueState, clipped_step, safe_penalty
from oco_core.constrained.constraints import Constraints
from oco_core.constrained.domains import Box
from oco_core.constrained.prox import ProxSolver
from oco_core.constrained.setting import Feedback, Setting
from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient
from oco_core.hyper import UNIT, Linear, Times, hyper, lanewise


class State(NamedTuple):
    centre: QueueState
    losses: Tensor  # (..., 1) the sum of the costs so far
    counted: Tensor  # (..., 1) the number of rounds that had a cost
    rounds: int


@lru_cache(maxsize=4)
def _inradius(setting: Setting) -> float:
    """The radius of the largest ball in the feasible set. A set with no interior is refused."""
    box, rows = setting.domain, setting.constraints
    remedy = 'Use "clipped-queue", which sees the gradient.'
    if not (isinstance(box, Box) and isinstance(rows, Constraints) and rows.Q is None):
        raise SettingError(f'"{Bandit.kind}" needs a box and linear constraints. {remedy}')
    axes = torch.ones_like(box.lower).diag()
    A = torch.cat([rows.A, axes, -axes])
    inside = Affine(
        torch.cat([A, A.norm(dim=-1, keepdim=True)], -1), torch.cat([rows.b, box.upper, -box.lower])
    )
    start = torch.cat([box.middle, box.middle.new_zeros(1)])
    shrink = Affine(-torch.ones_like(start).diag()[-1])
    ball = Programme(
        size=len(start), objective=shrink, inequalities={"inside": inside}, start=start
    )
    radius = -solve(ball).value
    if radius <= 1e-8 * setting.diameter:
        raise SettingError(
            f'"{Bandit.kind}" explores in every direction, and this feasible set is flat. {remedy}'
        )
    return radius


@lru_cache(maxsize=4)
def _shrunk_set(setting: Setting, explore: float, dimensions: int) -> ProxSolver:
    """The prox solver for the points that stay feasible after any move of length `explore`."""
    lower, upper, _, _ = setting.domain.as_constraints()
    margin = lanewise(explore, lower.new_empty([1] * dimensions))
    rows = setting.constraints
    tight = Constraints(rows.A, rows.b - margin * rows.A.norm(dim=-1))
    return ProxSolver(Box(lower + margin, upper - margin), tight, tabulate=True)


def _step(setting: Setting, explore: float) -> float:
    largest_loss = setting.gradient_bound * setting.domain.max_norm
    return setting.diameter * explore / (setting.size * largest_loss * math.sqrt(setting.horizon))


@dataclass(frozen=True, kw_only=True)
class Bandit(Algorithm):
    """The one-point gradient estimate, applied to the clipped queue.

    Flaxman, Kalai and McMahan (2005), "Online Convex Optimization in the Bandit Setting: Gradient
    Descent without a Gradient".

    It plays x = y + explore u for a random unit vector u, and moves the centre y as
    "clipped-queue" would on the gradient (p / explore) (f(x) - centring mean(earlier f)) u.
    The directions depend on the round alone, so a saved controller repeats the simulation.
    """

    kind: ClassVar[str] = "bandit"
    needs_fixed_constraints: ClassVar[bool] = True
    hinted: ClassVar[bool] = False

    explore: float = positive(
        lambda setting: _inradius(setting) / 2 * setting.horizon**-0.25,
        Times(0.1, 2.0),
        "delta, the length of the random move",
    )
    step: float = positive(_step, Times(), "eta")
    penalty: float = positive(
        lambda setting, step: safe_penalty(setting, step) / 2, Times(0.002, 20.0), "gamma"
    )
    centring: float = hyper(
        0.0, valid=UNIT, search=Linear(0.0, 1.0), doc="the share of the mean cost subtracted"
    )

    def check(self, setting: Setting) -> None:
        super().check(setting)
        if wants_gradient(self.explore):
            raise SettingError(
                f'"{self.kind}" cannot be differentiated in explore, which changes the set that it '
                "plays in. Give explore as a plain number."
            )
        if setting.default_observation.new_zeros(1).add(self.explore).max() > _inradius(setting):
            raise SettingError(
                f"explore = {self.explore} does not fit in the feasible set. "
                f"Keep it at most {_inradius(setting):.6g}."
            )

    def init(self, setting: Setting, start: Tensor) -> State:
        centre = _shrunk_set(setting, self.explore, start.ndim).domain.project(start)
        zero = torch.zeros_like(start[..., :1])
        return State(QueueState.at(setting, centre), zero, zero, 0)

    def decide(self, setting: Setting, state: State, hint: Tensor) -> tuple[Tensor, State]:
        y = state.centre.action
        # Drawn on the host, whose generator gives the same numbers whatever the device.
        normal = y.new_tensor(np.random.default_rng(state.rounds).normal(size=setting.size))
        return y + lanewise(self.explore, y) * normal / normal.norm(), state

    def update(self, setting: Setting, state: State, seen: Feedback) -> State:
        y, loss = state.centre.action, seen.loss_value.unsqueeze(-1)
        base = lanewise(self.centring, y) * state.losses / state.counted.clamp(min=1)
        centred = (loss - base) * seen.present
        gradient = setting.size * centred * (seen.action - y) / lanewise(self.explore, y) ** 2
        prox_solver = _shrunk_set(setting, self.explore, y.ndim)
        step, penalty = lanewise(self.step, y), lanewise(self.penalty, y)
        centre = clipped_step(prox_solver, state.centre, gradient, step, penalty)
        return State(centre, state.losses + loss, state.counted + seen.present, state.rounds + 1)
