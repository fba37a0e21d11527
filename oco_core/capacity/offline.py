"""The best orders in hindsight, which are also the plan for a window of exact forecasts.

A boot delay needs no state of its own here. Plan the units s_t that serve, charge `boot_cost` for
each one added, and let none be added in the first `delay` rounds. Then order each in good time:
x_t = max(s_t, ..., s_{t+delay}).
"""

import math

import numpy as np
import torch
from torch import Tensor

from oco_core.capacity.problem import Capacity
from oco_core.errors import SolverError
from oco_core.limits import require_at_most
from oco_core.smoothed.solvers.convex.chain import Chain
from oco_core.smoothed.solvers.convex.descent import optimal_plans

MAX_STATES = 50_000_000


def offline_optimum(problem: Capacity, load: Tensor, start: Tensor | None = None) -> Tensor:
    """The cheapest orders (..., T, 1) for `load` (..., T, 1), from the serving units `start`.

    Without a `start` any number may be serving at first. Under a service level, each lane may be
    short in that share of its rounds. Raises SolverError if no plan keeps to it.
    """
    problem.check_load(load)
    lanes = load.reshape(-1, load.shape[-2])
    starts = None if start is None else start.expand(*load.shape[:-2], 1).flatten()
    if problem.max_shortfall_rate is None:
        serving = optimal_plans(_chain(problem, lanes, starts is not None), starts).T
    else:
        begun = [None] * len(lanes) if starts is None else starts.tolist()
        serving = torch.stack(
            [_by_levels(problem, *each) for each in zip(lanes, begun, strict=True)]
        )
    later = torch.cat([serving, serving[:, -1:].expand(-1, problem.delay)], 1)
    return later.unfold(1, problem.delay + 1, 1).amax(-1).reshape(load.shape)


def best_constant(problem: Capacity, load: Tensor) -> int:
    """The cheapest fixed number of units for `load`, within any service level if it can be."""
    values = load[~load.isnan()].sort(descending=True).values
    if not len(values):
        return problem.lower
    needed, least = problem.needed(values), problem.lower
    if problem.max_shortfall_rate is not None:
        least = max(least, int(needed[shorts_allowed(problem, len(values))]))
    low, high = least, max(least, int(needed[0]))
    while low < high:  # Find the first number beyond which one more unit does not pay.
        middle = (low + high) // 2
        served = (values / problem.unit_capacity - middle).clamp(0, 1).sum()
        pays = problem.unit_value * served > problem.unit_cost * load.numel()
        low, high = (middle + 1, high) if pays else (low, middle)
    return int(min(low, problem.most))


def shorts_allowed(problem: Capacity, readings: int) -> int:
    """How many of so many rounds may be short."""
    rate = problem.max_shortfall_rate
    return readings if rate is None else math.floor(rate * readings + 1e-9)


def _chain(problem: Capacity, lanes: Tensor, booting: bool) -> Chain:
    def slope(units: Tensor, demand: Tensor) -> Tensor:
        return problem.unit_cost - problem.unit_value * (demand - units).clamp(0, 1)

    demand, (up, down) = lanes.T.nan_to_num(0.0) / problem.unit_capacity, problem.steps
    max_up = demand.new_full((len(demand),), up)
    max_up[: problem.delay * booting] = 0
    marks = torch.stack([demand.amin(0), demand.amax(0)])
    limits = problem.lower, problem.most, max_up, down
    return Chain(slope, demand, marks, problem.boot_cost, 0.0, *limits, whole=True)


def _by_levels(problem: Capacity, load: Tensor, start: float | None) -> Tensor:
    """The serving units (T,), by dynamic programming over their number and the rounds short."""
    demand = load.nan_to_num(-math.inf).numpy(force=True)
    allowed, (up, down) = shorts_allowed(problem, int(load.isfinite().sum())), problem.steps
    needed = problem.project(problem.needed(load.nan_to_num(0.0)))
    ends = [float(needed.min()), float(needed.max()), *([] if start is None else [start])]
    levels = np.arange(problem.lower if allowed else min(ends), max(ends) + 1)
    states = len(demand) * (allowed + 1) * len(levels)
    require_at_most("states of the offline optimum", states, MAX_STATES, "Use fewer rounds")
    boots, booting = problem.boot_cost * levels, 0 if start is None else problem.delay
    least = np.full((len(demand) + 1, allowed + 1, len(levels)), np.inf)
    least[0] = 0.0 if start is None else np.where(levels == start, 0.0, np.inf)
    for t, value in enumerate(demand):  # Row k of `least[t + 1]` is short in at most k rounds.
        arriving = _running_minimum(least[t, :, ::-1], down)[:, ::-1]
        if t >= booting:
            arriving = np.minimum(arriving, _running_minimum(least[t] - boots, up) + boots)
        unserved = np.maximum(value - problem.unit_capacity * levels, 0.0)
        arriving = arriving + problem.unit_cost * levels + problem.shortfall_cost * unserved
        short = np.count_nonzero(unserved)
        least[t + 1, :, short:], least[t + 1, 1:, :short] = (
            arriving[:, short:],
            arriving[:-1, :short],
        )
    if np.isinf(least[-1, -1]).all():
        raise SolverError("no plan within the bounds and step limits keeps to the service level.")
    plan, left, totals = np.empty(len(demand)), allowed, least[-1, -1]
    for t in reversed(range(len(demand))):
        plan[t] = levels[totals.argmin()]
        left -= demand[t] > problem.unit_capacity * plan[t]
        rises = plan[t] - levels
        possible = (rises <= (up if t >= booting else 0)) & (rises >= -down)
        totals = np.where(possible, least[t, left] + problem.boot_cost * rises.clip(0), np.inf)
    return load.new_tensor(plan)


def _running_minimum(values: np.ndarray, reach: float) -> np.ndarray:
    """The least of each entry and the `reach` entries before it in its row."""
    if reach >= values.shape[1]:
        return np.minimum.accumulate(values, 1)
    values, covered = values.copy(), 0
    while shift := int(min(covered + 1, reach - covered)):
        values[:, shift:] = np.minimum(values[:, shift:], values[:, :-shift])
        covered += shift
    return values
