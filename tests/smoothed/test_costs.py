"""Other hitting and switching costs, step limits and delay, against CVXPY and brute force."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.optimize
import torch

from oco_core.errors import SettingError, SolverError
from oco_core.smoothed import HittingCost, Tracking, best_static, offline_optimum, plan_window
from oco_core.smoothed.solvers import windows
from oco_core.smoothed.solvers.conic import cutting_planes, path
from oco_core.smoothed.solvers.iterative import long_windows
from tests.smoothed import oracles
from tests.smoothed.forms import COUPLED, HITTING, LIMITS, MATRICES, Peak, origin, sizes, wander

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def form(hitting, switching, shape, limited):
    """The limited forms also have unequal costs and a bound, where those apply."""
    options = {"lower": -1.0, **LIMITS} if limited else {}
    if limited and hitting != "own":
        options |= {"over_weight": 0.5, "under_weight": 4.0}
    if limited and switching != "euclidean":
        options["switching_cost_down"] = 0.2
    return Tracking(1.3, MATRICES[shape], switching=switching, **HITTING[hitting], **options)


FORMS = {
    f"{hitting}-{switching}-{shape}{'-limited' * limited}": form(hitting, switching, shape, limited)
    for hitting in HITTING
    for switching in ("absolute", "quadratic", "euclidean")
    for shape in ("scalar", "diagonal", "coupled")
    for limited in (False, True)
    if (hitting != "squared" or limited or switching == "euclidean")
    and (shape != "scalar" if switching == "euclidean" else shape != "diagonal" or limited)
    and (hitting != "own" or shape != "diagonal")
    and (hitting != "own" or shape == "scalar" or limited == (switching == "quadratic"))
}


def assert_optimal(problem, plan, signal, start, **options):
    """Costs are compared, since these optima need not be unique."""
    own = problem.own_cost and problem.own_cost.in_cvxpy
    begun = None if start is None else start.numpy()
    excess, violation = oracles.excess(
        problem, plan.numpy(), signal.numpy(), begun, own=own, **options
    )
    assert abs(excess) < (1e-4 if own and plan.shape[1] > 1 else 1e-6)
    assert violation < 1e-9


@pytest.mark.parametrize("name", FORMS)
def test_optima_cost_what_cvxpy_finds(name):
    problem = FORMS[name]
    signal, start = wander(len(name), 6, sizes(problem)[0]), origin(problem)
    signal[[2, 5]], signal[3, 0] = torch.nan, torch.nan
    plan = offline_optimum(problem, signal, start)
    assert_optimal(problem, plan, signal, start)
    own = problem.own_cost and problem.own_cost.in_cvxpy
    x, total, _ = oracles.general_programme(problem, signal.numpy(), start.numpy(), own=own)
    x.value = plan.numpy()
    assert problem.cost(plan, signal, start).item() == pytest.approx(total.value, rel=1e-12)
    # Half of the forms take each of the other two comparators from a given start.
    given, free = (start, None) if len(name) % 2 else (None, start)
    assert_optimal(problem, offline_optimum(problem, signal, free), signal, free)
    assert_optimal(problem, best_static(problem, signal, given), signal, given, static=True)


@pytest.mark.parametrize("name", [name for name in FORMS if "scalar" in name])
def test_the_methods_for_short_and_for_long_windows_agree(name, monkeypatch):
    problem, signals = FORMS[name], wander(1, 20, 12, 1, gaps=0.1)
    signals[:10] = signals[:10].round()  # Whole data has ties, and kinks that coincide.
    starts, costs = origin(problem, 20), []
    for short, keep, conic in ((128, 12, 99), (0, 0, 99), (0, 0, 0)):
        monkeypatch.setattr(windows, "SHORT", short)
        monkeypatch.setattr(windows, "_OWN_BANDS", keep)
        monkeypatch.setattr(windows, "MAX_CONIC_VALUES", conic)
        costs.append(problem.cost(plan_window(problem, signals, starts, 12), signals, starts))
    np.testing.assert_allclose(costs[1:], [costs[0]] * 2, rtol=1e-6)


@dataclass(frozen=True)
class Exponential(HittingCost):
    def cost(self, supply, signal):
        return ((signal - supply).expm1() - (signal - supply)).sum()


@pytest.mark.parametrize(
    "options", [{}, {"lower": -0.5, "upper": 1.0, "switching_cost_down": 0.1}, {"K": [[-2.0]]}]
)
def test_a_smooth_cost_under_quadratic_switching_needs_no_descent(options, monkeypatch):
    problem = Tracking(1.3, hitting=Exponential(), switching="quadratic", **options)
    signals, starts = wander(8, 200, 12, 1, gaps=0.1), origin(problem, 200)
    with monkeypatch.context() as patch:
        patch.delattr(windows, "optimal_plans")
        plans = plan_window(problem, signals, starts, 12)

    def cost(plan, signal):
        misses = (signal - plan * options.get("K", [[1]])[0][0])[~np.isnan(signal)]
        moves = np.diff(plan, prepend=starts[0].item())
        prices = np.where(moves > 0, problem.up, problem.down)
        return (np.expm1(misses) - misses).sum() + prices @ moves**2 / 2

    bounds = [(problem.lower, problem.upper)] * 12
    for plan, signal in zip(plans[:5, :, 0], signals[:5, :, 0].numpy(), strict=True):
        best = scipy.optimize.minimize(cost, np.zeros(12), (signal,), bounds=bounds, tol=1e-14)
        np.testing.assert_allclose(plan, best.x, rtol=0, atol=1e-5)
    monkeypatch.setattr(windows, "SHORT", 0)
    np.testing.assert_allclose(plans, plan_window(problem, signals, starts, 12), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["huber-absolute-scalar", "absolute-absolute-scalar"])
def test_the_first_actions_of_a_long_window_are_those_of_its_whole_plan(name):
    problem, signals = FORMS[name], wander(2, 5, 200, 1, gaps=0.05)
    whole, first = (plan_window(problem, signals, origin(problem, 5), keep) for keep in (200, 3))
    np.testing.assert_allclose(first, whole[:, :3], rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "name",
    ["squared-euclidean-coupled", "squared-quadratic-scalar-limited", "huber-quadratic-coupled"],
)
def test_a_unique_plan_is_the_one_that_cvxpy_finds(name):
    problem = FORMS[name]
    signal, start = wander(3, 300, sizes(problem)[0]), origin(problem)
    x, total, limits = oracles.general_programme(problem, signal.numpy(), start.numpy())
    exact = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-13)
    oracles.cp.Problem(oracles.cp.Minimize(total), limits).solve(
        "CLARABEL", canon_backend="SCIPY", **exact
    )
    np.testing.assert_allclose(offline_optimum(problem, signal, start), x.value, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["squared-absolute-coupled-limited", "squared-quadratic-scalar-limited"]
)
def test_an_optimum_under_step_limits_can_be_spliced_from_pieces(name, monkeypatch):
    problem = FORMS[name]
    signal = wander(4, 400, sizes(problem)[0], gaps=0.02)
    whole = offline_optimum(problem, signal)
    monkeypatch.setattr(long_windows, "PIECE", 150)
    np.testing.assert_allclose(offline_optimum(problem, signal), whole, rtol=0, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize("name", [n for n in FORMS if n.startswith("huber") and "limited" in n])
def test_optimal_costs_scale_and_shift_with_the_signal(name, scale):
    problem = FORMS[name]
    signals, starts, offset = wander(5, 4, 10, sizes(problem)[0]), origin(problem, 4), 1e6 * scale
    sized = {key: getattr(problem, key) * scale for key in ("huber_delta", *LIMITS)}
    moved = problem.with_caution(1.0 if problem.switching == "quadratic" else scale)
    moved = replace(moved, lower=problem.lower * scale + offset, **sized)
    shifted = signals * scale + problem.supply(starts[0] + offset)
    plans = (plan_window(moved, shifted, starts + offset, 10) - offset) / scale
    least = problem.cost(plan_window(problem, signals, starts, 10), signals, starts)
    np.testing.assert_allclose(problem.cost(plans, signals, starts), least, rtol=1e-7)


@pytest.mark.parametrize("name", [name for name in FORMS if not name.startswith("own")][::3])
def test_with_no_forecast_or_a_prohibitive_price_the_action_holds(name):
    problem = FORMS[name]
    signals, starts = wander(6, 2, 6, sizes(problem)[0]), origin(problem, 2) + 0.5
    assert (plan_window(problem, signals * torch.nan, starts, 6) == 0.5).all()
    held = plan_window(problem.with_caution(1e12), signals, starts, 6)
    np.testing.assert_allclose(held, 0.5, rtol=0, atol=1e-9)


@pytest.mark.parametrize("limits", [{}, {"max_step_up": 1, "max_step_down": 2, "lower": -1}])
@pytest.mark.parametrize("switching", ["absolute", "quadratic"])
@pytest.mark.parametrize("hitting", HITTING)
def test_whole_units_agree_with_brute_force(hitting, switching, limits):
    problem = Tracking(1.0, switching=switching, whole_units=True, **HITTING[hitting], **limits)
    signals, start = wander(7, 30, 4, 1, gaps=0.05).clamp(-2.9, 2.9), origin(problem)
    signals[:10] = signals[:10].mul(2).round() / 2
    every = torch.from_numpy(oracles.whole_unit_plans(problem, 4))
    constant = (every == every[:, :1]).all(1)[:, 0]

    def costs(plans, signals, begun):
        moves = plans.diff(dim=-2, prepend=begun[..., None, :].expand_as(plans[..., :1, :]))
        allowed = (moves <= limits.get("max_step_up", 9)) & (
            -moves <= limits.get("max_step_down", 9)
        )
        return problem.cost(plans, signals, begun).where(allowed.all(-2)[..., 0], math.inf)

    for begun in (start, None):
        each = costs(every, signals[:, None], every[:, 0] if begun is None else start)
        for solve, least in ((offline_optimum, each), (best_static, each[:, constant])):
            plans = solve(problem, signals, begun)
            assert torch.equal(problem.project(plans), plans)
            ours = costs(plans, signals, plans[:, 0] if begun is None else start)
            np.testing.assert_allclose(ours, least.amin(1), atol=1e-8)


@pytest.mark.parametrize("name", ["squared-absolute-coupled-limited", "huber-quadratic-scalar"])
def test_under_a_delay_the_optima_cost_what_cvxpy_finds(name):
    problem = replace(FORMS[name], delay=3)
    signal, start = wander(8, 10, sizes(problem)[0]) + 1, origin(problem)
    assert_optimal(problem, offline_optimum(problem, signal, start), signal, start)
    assert_optimal(problem, best_static(problem, signal, start), signal, start, static=True)
    assert not offline_optimum(problem, signal[:3], start).any()


def test_a_decision_is_supplied_and_paid_for_after_the_delay():
    decisions, signal = torch.tensor([[[3.0], [5], [9], [9]], [[1], [1], [2], [3]]]).double()
    hitting, switching = Tracking(10.0, delay=2).round_costs(decisions, signal, signal[0])
    assert (hitting.tolist(), switching.tolist()) == ([0, 0, 0.5, 2], [0, 0, 20, 20])


def own(function):
    return type("Mine", (HittingCost,), {"cost": lambda _, x, y: function(x - y)})()


def test_a_cost_that_overflows_far_from_the_signal_is_solved():
    problem = Tracking(
        0.0, hitting=own(lambda m: ((1 + (-m).exp()).log() + (1 + m.exp()).log()).sum())
    )
    signal = 1000 * wander(9, 12, 1)
    for keep in (1, 12):
        plan = plan_window(problem, signal, origin(problem), keep)
        np.testing.assert_allclose(plan, signal[:keep], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda miss: (miss.abs() + 1).log().sum(), "Mine is not convex"),
        (lambda miss: miss.square().clamp(max=1).sum(), "Mine is not convex"),
        (lambda miss: (miss.square().detach() + miss * 0).sum(), "Mine is not convex"),
        (lambda miss: miss.square().sum() - 1, "Mine is negative at supply = "),
        (lambda miss: miss.square().sum().sqrt(), "its gradient is not a number"),
        (
            lambda miss: miss.sum() if miss.sum() > 0 else -miss.sum(),
            "torch.where in place of `if`",
        ),
        (lambda miss: np.abs(miss.numpy()).sum(), "could not be differentiated"),
        (lambda miss: miss.abs(), "must give one number"),
        (lambda miss: miss.norm() * torch.ones((), requires_grad=True), "requires grad"),
    ],
)
def test_a_faulty_cost_is_refused_by_name(function, message):
    with pytest.raises(SettingError, match=message):
        offline_optimum(Tracking(1.0, hitting=own(function)), wander(10, 30, 2))


@dataclass(frozen=True)
class Listed(Peak):
    prices: list = None


class Stateful(Peak):
    def __init__(self, other):
        self.other = other


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        ({"hitting": "cubic"}, (1, 1), "hitting is 'cubic'"),
        ({"hitting": Peak}, (1, 1), "an instance of your own HittingCost"),
        ({"hitting": "huber"}, (1, 1), "needs huber_delta"),
        ({"huber_delta": 1.0}, (1, 1), 'huber_delta needs hitting = "huber"'),
        ({"hitting": "huber", "huber_delta": 0}, (1, 1), "huber_delta is 0"),
        ({"hitting": Peak(), "under_weight": 2}, (1, 1), "do not apply to your own"),
        ({"hitting": Listed(prices=[1])}, (1, 1), "numbers or tuples in the fields"),
        ({"hitting": Stateful(1)}, (1, 1), "no __init__ of its own"),
        ({"hitting": Peak()}, (3, 5), "5 coordinates under your own hitting cost"),
        ({"hitting": Peak()}, (50_000, 2), "100,000 values of the action"),
        ({"hitting": Peak(), "whole_units": True}, (3, 2), "your own hitting cost couples"),
        ({"switching": "euclidean", "whole_units": True}, (3, 2), "Euclidean switching couples"),
        ({"switching": "euclidean", "switching_cost_down": 2}, (3, 2), "neither up nor down"),
        ({"K": COUPLED, "hitting": "absolute"}, (600_000, 3), "600,000 rounds of 2 coordinates"),
        ({"max_step_up": -1}, (1, 1), "max_step_up is -1, but must be"),
        ({"max_step_down": [1, 1]}, (1, 3), "max_step_down has 2 entries, but the action has 3"),
        ({"max_step_up": 0.5, "whole_units": True}, (1, 1), "must be whole under whole_units"),
        ({"delay": 1.5}, (1, 1), "delay is 1.5, but must be a whole number"),
        ({"delay": -1}, (1, 1), "delay is -1"),
    ],
)
def test_a_bad_form_is_refused_by_cause(fields, shape, message):
    with pytest.raises(SettingError, match=message):
        Tracking(1.0, **fields).check_signal(torch.zeros(shape, dtype=torch.float64))


@pytest.mark.parametrize(
    ("name", "module", "limit"),
    [
        ("huber-euclidean-coupled", path, "_ITERATIONS"),
        ("own-absolute-coupled", cutting_planes, "_ROUNDS"),
    ],
)
def test_a_plan_that_cannot_be_certified_is_an_error(name, module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(SolverError, match="could not be certified"):
        offline_optimum(FORMS[name], wander(11, 6, 3), origin(FORMS[name]))
