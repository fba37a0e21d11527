"""The problem's costs, and what it refuses."""

import dataclasses
import json
import math

import numpy as np
import pytest
import torch

from oco_core.errors import SettingError
from oco_core.smoothed import Tracking, best_static, offline_optimum
from oco_core.smoothed.solvers import windows
from tests.smoothed import oracles
from tests.smoothed.forms import COUPLED, FORMS, origin, sizes, wander


@pytest.mark.parametrize("name", FORMS)
def test_costs_follow_the_formula(name):
    problem = FORMS[name]
    entries, size = sizes(problem)
    signal, plans, start = (
        wander(1, 9, entries, gaps=0.2),
        wander(2, 4, 9, size),
        wander(3, 1, size)[0],
    )
    hitting, switching = problem.round_costs(plans, signal, start)
    expected = oracles.cost(problem, plans.numpy(), signal.numpy(), start.numpy())
    np.testing.assert_allclose((hitting + switching).sum(-1), expected, rtol=1e-12)
    np.testing.assert_allclose(hitting.sum(-1), problem.with_caution(0).cost(plans, signal, start))


def test_a_missing_entry_spares_its_own_coordinate_or_a_coupled_round():
    signal = torch.tensor([[math.nan, 2.0, 2.0]], dtype=torch.float64)
    for problem, cost in ((Tracking(1.0), 4.0), (Tracking(1.0, COUPLED), 0.0)):
        start = signal.new_zeros(problem.action_size(3))
        assert problem.cost(start[None], signal, start).item() == cost


def test_a_problem_is_plain_data_whatever_it_was_given():
    problem = Tracking(np.float64(2), torch.eye(2), lower=np.zeros(2), upper=[1, math.inf])
    assert Tracking(**json.loads(json.dumps(dataclasses.asdict(problem)))) == problem
    assert problem.K == ((1.0, 0.0), (0.0, 1.0))


@pytest.mark.parametrize(
    "name",
    [name for name, form in FORMS.items() if form.switching == "absolute" and form.K != COUPLED],
)
def test_separable_problems_stay_on_the_exact_path(name, monkeypatch):
    problem = FORMS[name]
    # Unequal weights act on each entry of the signal, and so couple even orthogonal columns.
    coupled = name.startswith("orthogonal") and problem.over_weight != problem.under_weight
    calls, certified = [], windows.long_plans
    monkeypatch.setattr(windows, "long_plans", lambda *given: calls.append(1) or certified(*given))
    offline_optimum(problem, wander(4, 6, sizes(problem)[0]), origin(problem))
    assert bool(calls) == coupled


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"K": [[1, 2], [2, 4], [3, 6]]}, "K does not have full column rank: .* rank 1"),
        ({"K": [[1, 2]]}, "K does not have full column rank"),
        ({"K": [[1, 0], [1, 0]]}, "K does not have full column rank"),
        ({"K": [[1, 1], [1, 1 + 1e-9]]}, "K does not have full column rank"),
        ({"K": [[1, 2], [3]]}, "K is .* all of one length"),
        ({"K": [[math.nan]]}, "K is .* finite"),
        ({"K": [1.0]}, "K is .* a list of rows"),
        ({"switching_cost": -1}, "switching_cost is -1, but must be .* zero or more"),
        ({"switching_cost": None}, "switching_cost is None"),
        ({"switching_cost_down": math.inf}, "switching_cost_down is inf"),
        ({"over_weight": 0}, "over_weight is 0, but must be .* above zero"),
        ({"switching": "cubic"}, "switching is 'cubic'"),
        ({"lower": 2, "upper": 1}, "no action lies between"),
        ({"lower": 0.2, "upper": 0.8, "whole_units": True}, "no whole action lies between"),
        ({"lower": [0, 0], "upper": [1, 1, 1]}, "upper has 3 entries, but the action has 2"),
        ({"K": COUPLED, "lower": [0, 0, 0]}, "lower has 3 entries, but the action has 2"),
        ({"K": COUPLED, "whole_units": True}, "whole_units needs coordinates that do not interact"),
    ],
)
def test_a_bad_problem_is_refused_by_name(fields, message):
    with pytest.raises(SettingError, match=message):
        Tracking(**{"switching_cost": 1.0} | fields)


def test_columns_in_very_different_units_are_not_mistaken_for_a_lack_of_rank():
    units = np.array([1e-6, 1e6])
    signal, start = wander(5, 8, 3), torch.zeros(2).double()
    plan = offline_optimum(Tracking(0.0, np.array(COUPLED) * units), signal, start)
    np.testing.assert_allclose(plan.numpy() * units, signal.numpy() @ np.linalg.pinv(COUPLED).T)


@pytest.mark.parametrize(
    ("problem", "signal", "start", "message"),
    [
        (Tracking(1.0), [1.0, 2.0], [0.0], r"shape \(2,\), but must be"),
        (Tracking(1.0), [[math.inf]], [0.0], "infinite value"),
        (Tracking(1.0), [[1.0]], [0.0, 0.0], "must have 1,"),
        (Tracking(1.0), [[1.0]], [math.nan], "initial action holds nan"),
        (Tracking(1.0, COUPLED), [[1.0]], [0.0, 0.0], "K has 3 rows, but the signal has 1"),
        (Tracking(1.0, lower=1), [[1.0]], [0.0], "initial action holds 0"),
        (Tracking(1.0, lower=[0, 0]), [[1.0]], [0.0], "lower has 2 entries"),
        (Tracking(1.0, whole_units=True), [[1.0]], [0.5], "initial action holds 0.5"),
    ],
)
def test_data_that_does_not_fit_is_refused(problem, signal, start, message):
    with pytest.raises(SettingError, match=message):
        best_static(problem, torch.tensor(signal).double(), torch.tensor(start).double())


@pytest.mark.parametrize("switching_cost", [3.0, 1e6], ids=["soon settled", "settled by the end"])
@pytest.mark.parametrize("form", [{}, {"under_weight": 5.0, "whole_units": True}])
def test_no_other_start_is_cheaper_than_the_free_one_of_a_long_trace(switching_cost, form):
    problem = Tracking(switching_cost, **form)
    signal = torch.from_numpy(np.random.default_rng(0).normal(np.arange(5000) / 50, 4))[:, None]
    free = offline_optimum(problem, signal)
    step = 1.0 if problem.whole_units else 0.01
    for start in (free[0] - step, free[0] + step):
        other = offline_optimum(problem, signal, start)
        assert problem.cost(free, signal, free[0]) < problem.cost(other, signal, start)
