"""The capacity problem as a mixed-integer programme, straight from its definition."""

import math

import numpy as np
import scipy.sparse as sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from oco_core.capacity import Capacity


def solve(
    problem: Capacity, load: np.ndarray, start: float, first: float | None = None
) -> tuple[float, np.ndarray]:
    """The least cost and its orders, from `start` serving units; `first` fixes the first order.

    The variables of each round are its order, serving units, starts, shortfall, and being short.
    """
    rounds, demand = len(load), np.nan_to_num(load) / problem.unit_capacity
    eye, before, none = sparse.eye(rounds), np.arange(rounds), np.zeros(rounds)
    moves, opening = eye - sparse.eye(rounds, k=-1), start * (before == 0)
    up, down = problem.steps

    def rows(low: object, high: object, **blocks: object) -> LinearConstraint:
        empty = sparse.csr_matrix((rounds, rounds))
        return LinearConstraint(sparse.hstack([blocks.get(k, empty) for k in "xsuvb"]), low, high)

    constraints = [
        rows(opening - down, opening + up, x=moves),
        rows(-np.inf, opening, x=moves, u=-eye),
        rows(demand, np.inf, s=eye, v=eye),
        *(
            rows(-np.inf, start * (before < lag), s=eye, x=-sparse.eye(rounds, k=-lag))
            for lag in range(min(problem.delay + 1, rounds + 1))
        ),
    ]
    if problem.max_shortfall_rate is not None:
        allowed = math.floor(problem.max_shortfall_rate * np.isfinite(load).sum() + 1e-9)
        constraints.append(rows(-np.inf, 0, v=eye, b=-sparse.diags(demand.clip(0))))
        constraints.append(LinearConstraint(np.r_[np.zeros(4 * rounds), none + 1], 0, allowed))
    prices = [problem.unit_cost, 0, problem.start_cost, problem.unit_value, 0]
    low = np.repeat([float(problem.lower), 0, 0, 0, 0], rounds)
    high = np.repeat([problem.most, np.inf, np.inf, np.inf, 1], rounds)
    if first is not None:
        low[0] = high[0] = first
    found = milp(
        np.repeat(prices, rounds),
        constraints=constraints,
        integrality=np.repeat([1, 0, 0, 0, 1], rounds),
        bounds=Bounds(low, high),
        options={"mip_rel_gap": 0},
    )
    return (found.fun, found.x[:rounds].round()) if found.success else (math.inf, none)
