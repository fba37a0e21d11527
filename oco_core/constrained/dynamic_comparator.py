"""The dynamic comparators: each round's cheapest action, and the best path of a given length."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.barrier.paths import Paths, with_length
from oco_core.constrained.bound_tightening import MAX_TIGHTENINGS, tighten_bounds
from oco_core.constrained.constraint_functions import UserConstraints
from oco_core.constrained.hindsight import (
    CHUNK_VALUES,
    Hindsight,
    block_values,
    by_subgradients,
    check_loss,
)
from oco_core.constrained.linear_models import LinearModelLoss
from oco_core.constrained.setting import Feedback, Setting
from oco_core.constrained.static_comparator import best_statics
from oco_core.errors import SettingError, SolverError
from oco_core.limits import require_at_most

GAP = 1e-7  # A round's accepted gap, relative to the diameter times the largest gradient.
GAPS = 1e-8, 1e-6  # aimed at and accepted by the barrier method, relative to the cost's range
BUNDLE_GAPS = 1e-7, 1e-5
MAX_STEPS = 2_000
CHUNK_ROUNDS = 2_048
MAX_WORK = 5_000_000  # The limit on rounds times (variables + 3) squared, in one scenario.
MAX_BUNDLE_WORK = 200_000  # The same for a user's function, which needs many more steps.


class DynamicComparator(NamedTuple):
    actions: Tensor  # (..., T, p)
    cost: Tensor  # (...) summed over rounds, with any switching cost


def rounds_at_once(setting: Setting) -> int:
    """How many rounds to solve in one batched prox step, given that each factors a matrix."""
    side = setting.size + setting.constraints.count
    return max(1, min(CHUNK_ROUNDS, CHUNK_VALUES // side**2))


@torch.no_grad()
def best_each_round(setting: Setting, signal: Tensor) -> Tensor:
    """The least cost of each round of `signal` (..., T, n), shape (..., T)."""
    smooth, signal = check_loss(setting, signal), _prepared(setting, signal)
    solve, size = (
        partial(_minimise, steepness=setting.gradient_bound / setting.diameter),
        rounds_at_once(setting),
    )
    if (
        not smooth
        or isinstance(setting.constraints, UserConstraints)
        or isinstance(setting.loss, LinearModelLoss)
    ):
        _check_size(setting, signal.shape[-2])
        solve, size = (
            partial(_by_barrier, length=None),
            max(1, CHUNK_VALUES // block_values(setting, 1)),
        )
    rounds = signal.flatten(0, -2)
    actions = torch.cat([_tightened(setting, part, solve) for part in rounds.split(size)])
    return Feedback(setting, actions, rounds).loss_value.view(signal.shape[:-1])


@torch.no_grad()
def best_sequence(setting: Setting, signal: Tensor, path_length: float) -> DynamicComparator:
    """The cheapest feasible actions u_t for `signal` (..., T, n) with a limited path length.

    That is sum_t |u_t - u_(t-1)|, in the Euclidean norm. At 0 this is the best fixed action, and
    at infinity the best of each round, unless moving has a cost. Dynamic regret is measured
    against it (Zinkevich 2003).
    """
    if not path_length >= 0:
        raise SettingError(f"path_length = {path_length} cannot be met. Give 0 or more.")
    rounds, signal = signal.shape[-2], _prepared(setting, signal)
    signals = signal.reshape(-1, *signal.shape[-2:])
    if length := min(path_length, (rounds - 1) * setting.diameter):
        _check_size(setting, rounds)
        check_loss(setting, signals)
        parts = signals.split(max(1, CHUNK_VALUES // (rounds * block_values(setting, 1))))
        solve = partial(_by_barrier, length=length)
        actions = torch.cat([_tightened(setting, part, solve) for part in parts])
    else:
        fixed = torch.stack([found.action for found in best_statics(setting, signals)])
        actions = fixed[:, None].expand(-1, rounds, -1)
    actions = actions.reshape(*signal.shape[:-1], -1)
    costs = Feedback(setting, actions, signal).loss_value + setting.switching_costs(actions)
    return DynamicComparator(actions, costs.sum(-1))


def _prepared(setting: Setting, signal: Tensor) -> Tensor:
    if setting.on_average and setting.varying == "function":
        raise SettingError(
            "a moving action cannot be held to the average of a ConstraintFunction. Compare with "
            "the best fixed action, or state the constraints by A and b."
        )
    return setting.averaged(setting.carried(signal.double()))


def _check_size(setting: Setting, rounds: int) -> None:
    limit = MAX_BUNDLE_WORK if by_subgradients(setting) else MAX_WORK
    most = limit // (setting.size + 3) ** 2
    what = f"rounds of {setting.size} variables for a moving comparator"
    require_at_most(what, rounds, most, "Use fewer rounds or variables")


def _tightened(
    setting: Setting, observed: Tensor, solve: Callable[[Setting, Tensor], Tensor]
) -> Tensor:
    """Solve, and again within tighter bounds, since the gap grows with the domain."""
    actions = solve(setting, observed)
    for _ in range(MAX_TIGHTENINGS):
        if (tighter := tighten_bounds(setting, actions)) is None:
            break
        setting, actions = tighter, solve(tighter, observed)
    return actions


def _by_barrier(setting: Setting, observed: Tensor, length: float | None) -> Tensor:
    """The actions for rounds (lanes, n) taken apart, or for (lanes, T, n) along a path."""
    hindsight = Hindsight(setting, observed.unsqueeze(-2))
    gaps = BUNDLE_GAPS if by_subgradients(setting) else GAPS
    if length is None:
        actions = hindsight.solve(*gaps).x
    else:
        programmes = with_length(
            hindsight.programmes, min(length, observed.shape[1] * setting.diameter)
        )
        method = partial(Paths, size=setting.size, switching_cost=setting.switching_cost)
        actions = hindsight.solve(*gaps, programmes, method).x
    if actions.isnan().any():
        raise SolverError(
            "the least cost of a moving action could not be certified. If the variables differ "
            "hugely in size, rescale or standardise them."
        )
    hindsight.require_feasible(actions)
    return actions


def _minimise(setting: Setting, observed: Tensor, steepness: float) -> Tensor:
    """Projected gradient descent on all rounds at once, each with a step of its own.

    A step s is taken if the gradient changes by at most 1 / (2 s) along it. The new point is then
    within |move| D / s of the least cost. A linear cost passes at any step, and needs just one.
    """
    # Starting near zero keeps a variable with no cost small, so that bounds can be tightened.
    x = setting.domain.project(0 * setting.domain.middle).expand(len(observed), -1)
    seen = Feedback(setting, x, observed)
    steepest = max(steepness * setting.diameter, float(seen.loss_gradient.norm(dim=-1).max()))
    step = torch.full_like(x[:, :1], setting.diameter / steepest / GAP)
    actions, open_rounds = x.new_empty(x.shape), torch.arange(len(x), device=x.device)
    multipliers = setting.prox_solver.zero_multipliers(x)
    for _ in range(MAX_STEPS):
        seen = Feedback(setting, x, observed[open_rounds])
        y, multipliers = seen.prox_solver.project(x - step * seen.loss_gradient, x, multipliers)
        after, move = Feedback(setting, y, observed[open_rounds]), y - x
        length = move.norm(dim=-1, keepdim=True)
        quadratic = ((after.loss_gradient - seen.loss_gradient) * move).sum(-1, keepdim=True)
        safe = length.square() / (2 * quadratic.clamp(min=0))
        taken = (step <= safe) | (length == 0)
        going = ~(taken & (length <= step * GAP * steepest))[:, 0]
        actions[open_rounds] = y
        if not going.any():
            return actions
        step = torch.fmin(torch.where(taken, 2 * step, step / 2), 0.9 * safe)
        x = torch.where(taken, y, x)
        x, step, multipliers, open_rounds = (t[going] for t in (x, step, multipliers, open_rounds))
    raise SolverError("the least cost of some round could not be certified.")
