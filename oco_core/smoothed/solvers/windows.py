"""The entry point for solving windows, which picks the method that suits the problem's form.

A separable problem is solved one coordinate at a time, by an exact method where one suits:

    switching   form                                      method             work for w slots
    absolute    squared hitting, no step limits           exact/bands        w to w^2
                other real, built-in costs                exact/polylines    w^2
                whole units, or the user's cost           convex/bands       w for each band
    quadratic   squared, equal costs, no limits or bounds exact/riccati      w
                real and built in, but not as below       exact/polylines    w^2
                the user's cost, smooth, no step limits   iterative/secant   w
                whole units, or else the user's cost      convex/descent     w

The rest are certified, at w d^3 an iteration. `iterative` takes the quadratic programmes: squared
hitting with a K that couples coordinates, or with quadratic switching and bounds or unequal costs.
Only a K with a condition number of 1,000 or more has been seen to defeat it. `conic` takes all
else. A window too long for a method of order w^2 goes to one of those two, or to convex/descent.

Those three need each window's start, so a run of windows is solved by `run_in_parallel`.

No tensor is made on a fixed device. The exact solve of few or long windows runs on the host, and
the searches and the certified methods wait on the host to learn which windows are done.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient
from oco_core.smoothed.problem import Tracking
from oco_core.smoothed.solvers.convex.bands import follow_bands, hold_bands
from oco_core.smoothed.solvers.convex.descent import descend, optimal_plans
from oco_core.smoothed.solvers.exact.bands import exact_plans
from oco_core.smoothed.solvers.exact.polylines import polyline_bands, polyline_plans
from oco_core.smoothed.solvers.exact.riccati import riccati_plans, suits_riccati
from oco_core.smoothed.solvers.iterative.long_windows import long_plans
from oco_core.smoothed.solvers.iterative.plans import is_conic
from oco_core.smoothed.solvers.iterative.secant import secant_plans
from oco_core.smoothed.solvers.parallel_in_time import CALL_SIZE, run_in_parallel
from oco_core.smoothed.solvers.scalar import TIE, ScalarCosts, coordinates, simplified
from oco_core.smoothed.solvers.sensitivity import plan_changes
from oco_core.smoothed.solvers.slopes import chain_of, is_scalar
from oco_core.smoothed.validation import MAX_CONIC_VALUES

SHORT = 128  # The most slots for the methods whose work grows with the square of their number.
_OWN_BANDS = 3


def plan_windows(
    problem: Tracking, forecasts: Tensor, starts: Tensor, keep: int, caution: float | Tensor = 1.0
) -> Tensor:
    """The first `keep` actions (..., windows, keep, d) of each window's optimal plan.

    `forecasts` is (..., windows, slots, n), and a NaN in it has no hitting cost. `starts` is
    (..., copies, d), with the same leading dimensions: the copies take the windows in turn, and
    each goes on from the last action that it kept. A slot is a round in which its action is in
    effect, so the problem's delay plays no part. `caution` multiplies the switching costs.
    """
    batch, size = starts.shape[:-2], starts.shape[-1]
    forecasts = forecasts.reshape(math.prod(batch), *forecasts.shape[-3:])
    starts = starts.reshape(len(forecasts), -1, size)
    if wants_gradient(forecasts, starts, caution):
        problem, solve = simplified(problem, size), partial(_with_gradient, caution=caution)
    else:
        level = caution.item() if isinstance(caution, Tensor) else caution
        problem, solve = simplified(problem.with_caution(level), size), partial(_plans)
    if problem.separable:
        plans = _by_coordinate(solve, problem, forecasts, starts, keep)
    else:
        plans = solve(problem, forecasts, starts, keep)
    return plans.view(*batch, *plans.shape[1:])


def plan_window(
    problem: Tracking, forecasts: Tensor, starts: Tensor, keep: int, caution: float | Tensor = 1.0
) -> Tensor:
    """As `plan_windows`, for one window (..., slots, n) from `starts` (..., d)."""
    plans = plan_windows(problem, forecasts.unsqueeze(-3), starts.unsqueeze(-2), keep, caution)
    return plans.squeeze(-3)


def takes_chain(problem: Tracking, size: int, slots: int) -> bool:
    """Whether convex/descent is the best method for one window, from its start."""
    if not is_scalar(problem, size):
        return False
    if problem.hitting == "squared" and not (problem.whole_units and problem.limited):
        return False
    ramps = problem.limited or problem.switching == "quadratic"
    return not ramps or problem.whole_units or bool(problem.own_cost) or slots > MAX_CONIC_VALUES


def _by_coordinate(
    solve: Callable[..., Tensor], problem: Tracking, forecasts: Tensor, starts: Tensor, keep: int
) -> Tensor:
    """Solve a separable problem, with each coordinate as a lane of a scalar problem."""
    targets, starts = problem.least_squares(forecasts).permute(3, 0, 1, 2), starts.permute(2, 0, 1)
    parts = []
    for scalar, run in coordinates(problem, len(starts)):
        wanted, begun = targets[run].flatten(0, 1), starts[run].flatten(0, 1)
        parts.append(solve(scalar, wanted[..., None], begun[..., None], keep)[..., 0])
    plans = parts[0] if len(parts) == 1 else torch.cat(parts)
    return plans.unflatten(0, starts.shape[:2]).permute(1, 2, 3, 0)


def _plans(problem: Tracking, forecasts: Tensor, starts: Tensor, keep: int) -> Tensor:
    """Plans (lanes, windows, keep, d) for a scalar problem, or for one that is not separable."""
    lanes, windows, slots, _ = forecasts.shape
    absolute = problem.switching == "absolute"
    method = _in_sequence
    if problem.separable and problem.hitting == "squared" and not problem.limited:
        costs = ScalarCosts.of(problem)
        if absolute or suits_riccati(costs, slots, lanes * windows):
            solve = exact_plans if absolute else riccati_plans
            plans = solve(costs, forecasts[..., 0].permute(2, 0, 1), starts[..., 0], keep)
            return plans.permute(1, 2, 0)[..., None]
    elif is_scalar(problem, starts.shape[2]):
        # Each kept slot needs a band. With the user's cost a few of those cost as much as a plan.
        most = _OWN_BANDS if problem.own_cost and not problem.whole_units else SHORT
        if absolute and (slots <= SHORT if problem.limited else keep <= most):
            method = _by_bands
        elif slots <= SHORT and not problem.whole_units and not problem.own_cost:
            method = _by_policies
    return _in_turns(partial(method, problem, keep), forecasts, starts)


def _in_turns(solve: Callable[..., Tensor], forecasts: Tensor, starts: Tensor) -> Tensor:
    """Call `solve` with each copy as a lane of its own, which has only that copy's windows."""
    lanes, windows = forecasts.shape[:2]
    copies = min(starts.shape[1], windows)
    if spare := -windows % copies:
        forecasts = torch.nn.functional.pad(forecasts, (0, 0, 0, 0, 0, spare), value=math.nan)
    turns = forecasts.unflatten(1, (-1, copies)).transpose(1, 2).flatten(0, 1)
    plans = solve(turns, starts[:, :copies].flatten(0, 1))
    return plans.unflatten(0, (lanes, copies)).transpose(1, 2).flatten(1, 2)[:, :windows]


def _by_bands(problem: Tracking, keep: int, forecasts: Tensor, starts: Tensor) -> Tensor:
    signals = forecasts.permute(2, 1, 0, 3).flatten(1, 2).contiguous()
    if len(signals) <= SHORT and not problem.whole_units and not problem.own_cost:
        bands = polyline_bands(problem, signals[..., 0], keep)
    else:
        bands = hold_bands(chain_of(problem, signals), keep)
    steps = bands.unflatten(2, (-1, len(starts))).transpose(1, 2).flatten(1, 2)
    path = follow_bands(starts[:, 0], steps, *problem.step_limits(starts))
    return path.T.unflatten(1, (-1, keep))[..., None]


def _by_policies(problem: Tracking, keep: int, forecasts: Tensor, starts: Tensor) -> Tensor:
    return polyline_plans(problem, forecasts[..., 0], starts[:, 0], keep)[..., None]


def _in_sequence(problem: Tracking, keep: int, forecasts: Tensor, starts: Tensor) -> Tensor:
    slots, size = forecasts.shape[2], starts.shape[1]
    precision = 0.0
    if is_conic(problem) and not problem.whole_units:
        precision = 1e-7 if not problem.own_cost else 1e-6 if size == 1 else 1e-3
    # The descent's calls have a large overhead, and a long commitment soon forgets its start.
    width = CALL_SIZE / (slots * size) * (max(keep, 4) if takes_chain(problem, size, slots) else 1)
    return run_in_parallel(partial(_solve, problem, keep), forecasts, starts, width, precision)


def _solve(problem: Tracking, keep: int, forecasts: Tensor, starts: Tensor) -> Tensor:
    """The plans (batch, keep, d) of separate windows (batch, slots, n)."""
    chained = takes_chain(problem, starts.shape[1], forecasts.shape[1])
    if not chained and not problem.whole_units:
        return long_plans(problem, forecasts, starts)[:, :keep]
    chain = chain_of(problem, forecasts.transpose(0, 1).contiguous())
    if chained and _takes_secants(problem, forecasts.shape[1]):
        guesses = problem.least_squares(forecasts)[..., 0]
        found, left = secant_plans(chain, guesses, starts[:, 0], keep)
        plans = found.T
        if len(left):
            plans[:, left] = optimal_plans(chain.select(left), starts[left, 0])
    elif chained:
        plans = optimal_plans(chain, starts[:, 0])
    else:  # The rounded real plan is a step or two from the whole one.
        smooth = long_plans(replace(problem, whole_units=False), forecasts, starts)
        guess = problem.project(smooth + TIE)[..., 0].T
        plans = descend(chain, guess, starts[:, 0], torch.ones_like(starts[:, 0]))
    return plans.T[:, :keep, None]


def _takes_secants(problem: Tracking, slots: int) -> bool:
    free = not problem.whole_units and not problem.limited and min(problem.up, problem.down) > 0
    return problem.switching == "quadratic" and free and slots <= SHORT


def _with_gradient(
    problem: Tracking, forecasts: Tensor, starts: Tensor, keep: int, caution: float | Tensor
) -> Tensor:
    """Do `_plans`, and give the result its gradient."""
    require_gradient(problem, forecasts.shape[2])
    level = caution.item() if isinstance(caution, Tensor) else caution

    def solve(windows: Tensor, begun: Tensor) -> Tensor:
        slots = windows.shape[2]
        with torch.no_grad():
            wanted, first = windows.detach(), begun.detach()[:, None]
            plans = whole = plan_windows(problem, wanted, first, keep, level)
            each = torch.cat([first, plans[:, :-1, -1]], 1)
            if keep < slots:
                whole = plan_window(problem, wanted, each, slots, level)
        paths = torch.cat([each[:, :, None], whole], 2)
        return plans + plan_changes(problem, windows, begun, paths, keep, caution)

    return _in_turns(solve, forecasts, starts)


def require_gradient(problem: Tracking, slots: int) -> None:
    """Refuse the forms whose plans do not show which constraints are active."""
    ramps = problem.limited or problem.switching == "quadratic"
    for refused, form in (
        (problem.whole_units, "in whole units, where it would be zero almost everywhere"),
        (problem.own_cost, "under your own hitting cost"),
        (problem.switching == "euclidean", "under Euclidean switching in several coordinates"),
        (
            is_conic(problem) and not problem.separable,
            f"under {problem.hitting} hitting with a K that couples coordinates",
        ),
        (
            is_conic(problem) and ramps and slots > SHORT,
            f"of more than {SHORT} rounds under {problem.hitting} hitting with step limits or "
            "quadratic switching",
        ),
    ):
        if refused:
            raise SettingError(
                f"there is no gradient of a plan {form}. Use another form of the problem, or do "
                "without gradients and the neural predictors that need them."
            )
