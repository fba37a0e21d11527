"""How long other solvers take over a tracking problem's windows."""

from collections.abc import Callable

import numpy as np

from benchmarks.harness import best_time
from oco_core.smoothed import Tracking

Solve = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""A plan (slots, d) from forecasts (slots, n) and a start (d,)."""


def with_cvxpy(problem: Tracking, slots: int, entries: int, *, once: bool = False) -> Solve:
    """Parametrised CVXPY with Clarabel. It is spared whole units: see `with_chords`."""
    import cvxpy as cp

    size = problem.action_size(entries)
    plan, wanted = cp.Variable((slots, size)), cp.Parameter((slots, entries))
    start = cp.Parameter((1, size))

    def squares(values: cp.Expression, positive: float, negative: float) -> cp.Expression:
        total = min(positive, negative) / 2 * cp.sum_squares(values)
        heavy = cp.pos(values) if positive > negative else cp.neg(values)
        extra = abs(positive - negative) / 2
        return total + extra * cp.sum_squares(heavy) if extra else total

    supply = plan if problem.K is None else plan @ np.array(problem.K).T
    moves = cp.diff(cp.vstack([start, plan]), axis=0)
    cost = squares(supply - wanted, problem.over_weight, problem.under_weight)
    if problem.switching == "quadratic":
        cost += squares(moves, problem.up, problem.down)
    elif problem.up == problem.down:
        cost += problem.up * cp.norm1(moves)
    else:
        cost += cp.sum(cp.maximum(problem.up * moves, -problem.down * moves))
    limits = [] if problem.lower is None else [plan >= problem.lower]
    limits += [] if problem.upper is None else [plan <= problem.upper]
    window = cp.Problem(cp.Minimize(cost), limits)

    def solve(forecasts: np.ndarray, begun: np.ndarray) -> np.ndarray:
        wanted.value, start.value = forecasts, begun[None]
        window.solve(solver=cp.CLARABEL, ignore_dpp=once)
        return plan.value

    return solve


def with_chords(problem: Tracking, signal: np.ndarray, reach: int) -> np.ndarray:
    """The whole-unit optimum (T,) for a scalar `signal` (T,) from zero, by CVXPY with Clarabel.

    With each square replaced by its chords between whole numbers, up to `reach` from its least,
    this is a linear programme whose optimum is whole. Costs must be equal both ways.
    """
    import cvxpy as cp

    def half_squares(values: cp.Expression, centres: np.ndarray) -> cp.Expression:
        ends = np.floor(centres) + np.arange(-reach, reach + 1)[:, None]
        chords = cp.multiply(ends + 0.5 - centres, values[None] - ends) + (ends - centres) ** 2 / 2
        return cp.sum(cp.max(chords, axis=0))

    plan = cp.Variable(len(signal))
    moves = cp.diff(cp.hstack([0, plan]))
    moving = cp.norm1(moves) if problem.switching == "absolute" else half_squares(moves, 0 * signal)
    cost = problem.over_weight * half_squares(plan, signal) + problem.up * moving
    cp.Problem(cp.Minimize(cost)).solve(solver=cp.CLARABEL, canon_backend="SCIPY")
    return plan.value.round()


def with_osqp(switching_cost: float, slots: int) -> Solve:
    """OSQP called directly on a plain scalar window, warm-started, at its default tolerances."""
    import osqp
    from scipy import sparse

    eye = sparse.eye(slots)
    moves = eye - sparse.eye(slots, k=-1)
    linear, upper = np.full(2 * slots, switching_cost), np.zeros(2 * slots)
    solver = osqp.OSQP()
    solver.setup(
        sparse.block_diag([eye, 0 * eye], format="csc"),
        linear,
        sparse.bmat([[moves, -eye], [-moves, -eye]], format="csc"),
        np.full(2 * slots, -np.inf),
        upper,
        verbose=False,
    )

    def solve(forecasts: np.ndarray, start: np.ndarray) -> np.ndarray:
        linear[:slots], upper[0], upper[slots] = -forecasts[:, 0], start[0], -start[0]
        solver.update(q=linear, u=upper)
        return solver.solve(raise_error=True).x[:slots, None]

    return solve


def window_time(solve: Solve, signal: np.ndarray, slots: int, size: int, sample: int) -> float:
    """Seconds a window, over `sample` windows of `signal` (T, n), each from the one before."""

    def roll() -> None:
        action = np.zeros(size)
        for first in range(sample):
            action = solve(signal[first : first + slots], action)[0]

    return best_time(roll, repeats=2) / sample
