"""The comparators in hindsight: the offline optimum and the best static action."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from oco_core.errors import SettingError, SolverError
from oco_core.gradients import wants_gradient
from oco_core.smoothed.problem import Tracking
from oco_core.smoothed.solvers.convex.descent import optimal_plans
from oco_core.smoothed.solvers.exact.dynamic_programme import dp_first_action
from oco_core.smoothed.solvers.iterative.long_windows import long_plans
from oco_core.smoothed.solvers.iterative.plans import certified_static, is_conic
from oco_core.smoothed.solvers.scalar import ScalarCosts, coordinates, simplified
from oco_core.smoothed.solvers.slopes import chain_of, is_scalar
from oco_core.smoothed.solvers.windows import plan_window, takes_chain

_REWEIGHTINGS = 200
_HALVINGS = 40


def offline_optimum(problem: Tracking, signal: Tensor, start: Tensor | None = None) -> Tensor:
    """The decisions (..., T, d) of least cost for `signal` (..., T, n) from `start` (..., d).

    Without a `start` the first move is free, which gives a lower bound for any earlier action.
    With a delay, no decision affects the first rounds, and the last decisions affect none and hold.
    """
    free = start is None
    signal, start = aligned(problem, signal, _typical(problem, signal) if start is None else start)
    affected = _affected(problem, signal)
    if free:
        _refuse_gradient("the offline optimum from a free start", signal)
        start = _by_coordinate(_best_start, problem, affected, start)
    plan = plan_window(problem, affected, start, affected.shape[-2])
    if not problem.delay:
        return plan
    return torch.cat([plan, _held(plan[..., -1, :], signal[..., plan.shape[-2] :, :])], -2)


def best_static(problem: Tracking, signal: Tensor, start: Tensor | None = None) -> Tensor:
    """The cheapest decisions (..., T, d) that never change, with the move from `start`, if any.

    That one move keeps to the step limits.
    """
    _refuse_gradient("the best static action", signal, start)
    if start is None:
        problem = replace(problem.with_caution(0.0), max_step_up=None, max_step_down=None)
        start = _typical(problem, signal)
    signal, start = aligned(problem, signal, start)
    actions = _by_coordinate(_static_actions, problem, _affected(problem, signal), start)
    return _held(actions, signal)


def aligned(problem: Tracking, signal: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Check `signal` and `start`, and give them the same leading dimensions."""
    problem.check_signal(signal)
    problem.check_start(start, signal.shape[-1])
    batch = np.broadcast_shapes(signal.shape[:-2], start.shape[:-1])  # torch's version is slow.
    return signal.expand(*batch, -1, -1), start.expand(*batch, -1)


def _refuse_gradient(what: str, *inputs: Tensor | None) -> None:
    if wants_gradient(*inputs):
        raise SettingError(f"{what} has no gradient. Detach the tensors that require grad.")


def _affected(problem: Tracking, signal: Tensor) -> Tensor:
    """The rounds in which a decision is in effect, or one gap if the delay leaves none."""
    if problem.delay < signal.shape[-2]:
        return signal[..., problem.delay :, :]
    return torch.full_like(signal[..., :1, :], torch.nan)


def _typical(problem: Tracking, signal: Tensor) -> Tensor:
    problem.check_signal(signal)
    return problem.default_start(signal.nanmean(-2).nan_to_num_())


def _by_coordinate(
    find: Callable[[Tracking, Tensor, Tensor], Tensor],
    problem: Tracking,
    signal: Tensor,
    start: Tensor,
) -> Tensor:
    """Apply `find` to each coordinate if the problem is separable, or else to whole actions."""
    signals, starts = signal.reshape(-1, *signal.shape[-2:]), start.reshape(-1, start.shape[-1])
    problem = simplified(problem.undelayed, start.shape[-1])
    if not problem.separable:
        return find(problem, signals, starts).reshape(start.shape)
    targets, actions = problem.least_squares(signals), starts.new_empty(starts.shape)
    for scalar, run in coordinates(problem, starts.shape[1]):
        wanted = targets[..., run].mT.flatten(0, 1)[..., None]
        actions[:, run] = find(scalar, wanted, starts[:, run].reshape(-1, 1)).view(len(starts), -1)
    return actions.view(start.shape)


def _best_start(problem: Tracking, signals: Tensor, guesses: Tensor) -> Tensor:
    """The starts (lanes, d) from which the optimum costs least."""
    if takes_chain(problem, guesses.shape[1], signals.shape[1]):
        return optimal_plans(chain_of(problem, signals.transpose(0, 1)), None)[0, :, None]
    if problem.separable and problem.switching == "absolute" and not problem.limited:
        costs, origins = ScalarCosts.of(problem), guesses.floor()
        lanes = (lane[~lane.isnan()] for lane in signals[..., 0] - origins)
        firsts = [[dp_first_action(costs, lane) if len(lane) else 0.0] for lane in lanes]
        return problem.project(origins + guesses.new_tensor(firsts))
    smooth = long_plans(replace(problem, whole_units=False), signals, guesses, free=True)
    starts = problem.project(smooth[:, 0])
    return _descend(problem, signals, starts) if problem.whole_units else starts


def _descend(problem: Tracking, signals: Tensor, starts: Tensor) -> Tensor:
    """Find the best whole-number starts by unit steps, since the optimal cost is convex in them."""

    def least(begun: Tensor) -> Tensor:
        return problem.cost(plan_window(problem, signals, begun, signals.shape[1]), signals, begun)

    cost = least(starts)
    for step in (1, -1):
        while (gains := (lower := least(moved := problem.project(starts + step))) < cost).any():
            starts, cost = moved.where(gains[:, None], starts), lower.minimum(cost)
    return starts


def _static_actions(problem: Tracking, signals: Tensor, starts: Tensor) -> Tensor:
    """The best constant actions, (lanes, d)."""
    if is_conic(problem) or problem.limited:
        if not is_scalar(problem, starts.shape[1]):
            return certified_static(problem, signals, starts)
        return optimal_plans(chain_of(problem, signals[None]), starts[:, 0]).T
    if problem.whole_units:  # A convex cost is least at a neighbour of its real minimiser.
        below = _static_actions(replace(problem, whole_units=False), signals, starts).floor()
        costs = [problem.cost(_held(x, signals), signals, starts) for x in (below, below + 1)]
        return problem.project(below + (costs[1] < costs[0])[:, None])
    if problem.over_weight == problem.under_weight and not signals.isnan().any():
        mean = signals.mean(1, keepdim=True)
        return plan_window(problem.with_caution(1 / signals.shape[1]), mean, starts, 1)[:, 0]
    lanes = zip(signals, starts, strict=True)
    return torch.stack([_reweighted(problem, y[~y.sum(1).isnan()], x) for y, x in lanes])


def _reweighted(problem: Tracking, signal: Tensor, start: Tensor) -> Tensor:
    """Iteratively reweighted least squares, with each miss weighted according to its sign."""
    if not len(signal):
        return start
    misses = signal - problem.supply(start)
    matrix = problem.supply(torch.eye(len(start), dtype=start.dtype, device=start.device)).T
    action, cost = start, math.inf
    for _ in range(_REWEIGHTINGS):
        over = problem.supply(action) > signal
        weights = torch.where(over, start.new_tensor(problem.over_weight), problem.under_weight)
        root = weights.sum(0).sqrt()
        rows = tuple(map(tuple, (matrix * root[:, None]).tolist()))
        single = replace(problem, K=rows, over_weight=1.0, under_weight=1.0)
        mean = problem.supply(start) * root + (weights * misses).sum(0) / root
        proposal = plan_window(single, mean[None], start, 1)[0]
        if torch.equal(problem.supply(proposal) > signal, over):
            return proposal
        for _ in range(_HALVINGS):
            if (lower := float(problem.cost(_held(proposal, signal), signal, start))) < cost:
                break
            proposal = (proposal + action) / 2
        else:
            return action  # No step descends, so this is the minimum up to rounding.
        action, cost = proposal, lower
    raise SolverError(
        "the best static action did not settle. Bring over_weight and under_weight closer together."
    )


def _held(action: Tensor, signal: Tensor) -> Tensor:
    return action.unsqueeze(-2).expand(*signal.shape[:-1], -1)
