"""A rollout's gradient matches finite differences, or the rollout refuses to give one."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from oco_core.errors import SettingError, SolverError
from oco_core.hyper import build, fill, hypers
from oco_core.predictors import PREDICTORS, History, base, forecast_errors, future, lagged
from oco_core.smoothed import (
    ALGORITHMS,
    MPC,
    Tracking,
    best_static,
    offline_optimum,
    simulate,
    simulation,
)
from tests.smoothed.forms import COUPLED, FORMS, HITTING, LIMITS, MATRICES, origin, sizes, wander
from tests.smoothed.test_rollouts import Chase, takes

ROUNDS, LEADS = 18, 9
SUPPLIED = PREDICTORS["supplied"]()
VALUES = {"lookahead": 4, "commitment": 3, "horizon": 7, "caution": 0.73, "attraction": 0.3}
DIAGONAL = MATRICES["diagonal"]
DIFFERENTIABLE = {name: FORMS[name] for name in FORMS if name.endswith(("plain", "all"))} | {
    f"{hitting}-{switching}-{name}": Tracking(
        2.0, DIAGONAL, switching=switching, **HITTING[hitting], **options
    )
    for hitting in ("squared", "absolute", "huber")
    for switching in ("absolute", "quadratic")
    for name, options in (
        ("free", {}),
        ("limited", {"lower": -0.7, "under_weight": 3.0, "delay": 2, **LIMITS}),
    )
}
DIFFERENTIABLE["coupled-limited"] = Tracking(0.6, COUPLED, lower=-0.7, **LIMITS)
DIFFERENTIABLE["ties"] = Tracking(1.3, hitting="absolute", upper=2.37, max_step_down=0.9)
DIFFERENTIABLE["no-switching-cost"] = Tracking(0.0, upper=1.0)
DIFFERENTIABLE["one-euclidean"] = Tracking(1.3, switching="euclidean")


def assert_right(function, *points, tolerance=2e-5):
    """Compare the gradient in each point with a central difference along a random direction."""
    leaves = [point.clone().requires_grad_() for point in points]
    value = function(*leaves)
    assert value.item() == pytest.approx(function(*points).item(), rel=1e-9)
    gradients = torch.autograd.grad(value, leaves, materialize_grads=True)
    for at, (point, gradient) in enumerate(zip(points, gradients, strict=True)):
        direction = 1e-7 * wander(at, point.numel(), 1).view_as(point)
        above, below = (
            function(*points[:at], point + sign * direction, *points[at + 1 :]) for sign in (1, -1)
        )
        slope = (gradient * direction).sum().item() / 1e-7
        assert slope == pytest.approx((above - below).item() / 2e-7, rel=tolerance, abs=tolerance)


def weighted(decisions):
    """A number that depends on every decision, as a cost near its optimum hardly would."""
    return (decisions * wander(9, *decisions.shape)).sum()


def real_values(cls, context, **given):
    values = fill(cls, context, **{key: given[key] for key in hypers(cls) if key in given})
    reals = {key: values[key] for key, declared in hypers(cls).items() if declared.real}
    return values, {key: torch.tensor(float(v), dtype=torch.float64) for key, v in reals.items()}


def check_algorithm(kind, problem):
    entries = sizes(problem)[0]
    values, reals = real_values(ALGORITHMS[kind], problem, **VALUES)
    signal = wander(1, 2, ROUNDS, entries)
    forecasts = future(signal)(0, ROUNDS, LEADS) + wander(2, 2, ROUNDS, LEADS, entries, gaps=0.03)

    def function(forecasts, start, *numbers):
        algorithm = ALGORITHMS[kind](**values | dict(zip(reals, numbers, strict=True)))

        def outside(first, stop, leads):
            padded = torch.nn.functional.pad(forecasts, (0, 0, 0, leads), value=torch.nan)
            return padded[:, first:stop, :leads]

        return weighted(simulate(problem, algorithm, SUPPLIED, signal, start, outside).decisions)

    assert_right(function, forecasts, origin(problem) + 0.23, *reals.values())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_planning_is_differentiable_in_every_form(name):
    for kind in ("mpc", "afhc"):
        check_algorithm(kind, DIFFERENTIABLE[name])


@pytest.mark.parametrize(
    "name", ["scalar-absolute-all", "coupled-quadratic-all", "huber-quadratic-limited"]
)
@pytest.mark.parametrize("kind", ALGORITHMS)
def test_every_algorithm_is_right_or_refused(kind, name, monkeypatch):
    monkeypatch.setattr(simulation, "CHUNK_FORECASTS", 200)
    problem = replace(DIFFERENTIABLE[name], switching_cost_down=None if kind == "r-obd" else 0.4)
    if not takes(build(ALGORITHMS[kind], problem), problem):
        return
    if kind in ("mpc", "afhc", "chc", "fhc", "open", "rhgd", "rhag"):
        check_algorithm(kind, problem)
        return
    with pytest.raises(SettingError, match="has no gradient"):
        check_algorithm(kind, problem)


@pytest.mark.parametrize("kind", PREDICTORS)
def test_every_predictor_is_right_or_refused(kind):
    cls, problem, signal = PREDICTORS[kind], Tracking(0.5), wander(3, 2, 40, 1, gaps=0.05)
    # A rate of 1 / k would sit on a kink, where the k-th observation's own share takes over.
    given = {"season": 4, "persistence": 0.5, "shrinkage": 0.1, "season_rate": 0.23}
    values, reals = real_values(cls, History(), **given)

    def control(predictor, signal, start, outside):
        return simulate(problem, MPC(lookahead=3), predictor, signal, start, outside).decisions

    def errors(predictor, signal, start, outside):
        return forecast_errors(predictor, signal, start, 3, outside).nan_to_num()

    def function(measure, signal, start, forecasts, *numbers):
        predictor = cls(**values | dict(zip(reals, numbers, strict=True)))
        return weighted(measure(predictor, signal, start, lambda *_: forecasts))

    points = signal, origin(problem) + 0.23, wander(4, 2, 40, 3, 1, gaps=0.1), *reals.values()
    with torch.inference_mode():  # As a live controller would, this fills the caches first.
        for cache in (base._steps, base._powers, lagged._tables):
            cache.cache_clear()
        errors(cls(**values), *points[:2], lambda *_: points[2])
    for measure in (control, errors):
        if getattr(cls, "differentiable", False):
            assert_right(partial(function, measure), *points)
            continue
        for at in (0, 1, *[2] * (cls.outside == "supplied"), *range(3, len(points))):
            with pytest.raises(SettingError, match="has no gradient"):
                leaf = points[at].clone().requires_grad_()
                function(measure, *points[:at], leaf, *points[at + 1 :])


@pytest.mark.parametrize("hitting", ["squared", "absolute", "huber"])
def test_forecasts_that_repeat_one_value_have_the_right_gradient(hitting):
    # Every kink of such a window coincides, and at this price holding ties with moving.
    problem, signal = (
        Tracking(2.1 if hitting == "huber" else 2.0, **HITTING[hitting]),
        wander(5, 60, 1),
    )
    for name in ("perfect", "ewma"):

        def function(signal, name=name):
            predictor = PREDICTORS[name]()
            return weighted(simulate(problem, MPC(), predictor, signal, origin(problem)).decisions)

        assert_right(function, signal)


def test_a_long_offline_optimum_is_differentiable_from_a_given_start():
    for problem in (Tracking(3.0, hitting="absolute"), Tracking(3.0, **LIMITS)):
        assert_right(
            lambda y, x, problem=problem: weighted(offline_optimum(problem, y, x)),
            wander(6, 150, 1),
            origin(problem),
        )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"whole_units": True}, "in whole units"),
        (HITTING["own"], "under your own hitting cost"),
        ({"K": COUPLED, "switching": "euclidean"}, "under Euclidean switching"),
        ({"K": COUPLED, **HITTING["huber"]}, "under huber hitting with a K that couples"),
    ],
)
def test_a_form_without_a_gradient_is_refused_by_name(fields, message):
    problem, caution = Tracking(1.0, **fields), torch.tensor(1.0, requires_grad=True)
    given = MPC(caution=caution), PREDICTORS["perfect"](), wander(7, 6, sizes(problem)[0])
    with pytest.raises(SettingError, match=f"no gradient of a plan {message}"):
        simulate(problem, *given, origin(problem))
    with torch.no_grad():
        decisions = simulate(problem, *given, origin(problem)).decisions
    assert torch.equal(decisions, simulate(problem, MPC(), *given[1:], origin(problem)).decisions)


def test_a_plan_that_is_one_of_many_has_no_gradient():
    # The limit keeps a plan from reaching both targets, and any compromise misses by as much.
    problem = Tracking(1e-30, switching="quadratic", hitting="absolute", max_step_down=0.5)
    signal = torch.tensor([[3.0], [0.0]], dtype=torch.float64, requires_grad=True)
    with pytest.raises(SolverError, match="ties with others"):
        offline_optimum(problem, signal, origin(problem) + 2)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_whatever_else_would_be_silently_wrong_is_refused():
    problem, perfect = Tracking(1.0), PREDICTORS["perfect"]()
    signal, start = wander(8, 9, 1).requires_grad_(), origin(problem)
    with pytest.raises(SettingError, match="Chase has no gradient"):
        simulate(problem, Chase(), perfect, signal, start)
    for solve in (best_static, offline_optimum):
        with pytest.raises(SettingError, match="has no gradient"):
            solve(problem, signal)
    with pytest.raises(SettingError, match="no gradient in its own fields"):
        Tracking(signal[0, 0].abs())
    total = simulate(problem, MPC(), perfect, signal, start).decisions.square().sum()
    with pytest.raises(SettingError, match="only first derivatives"):
        torch.autograd.grad(total, signal, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(SettingError, match="no forward-mode"):
        simulate(
            problem, MPC(), perfect, forward_ad.make_dual(signal.detach(), start + signal), start
        )
