import json
import math

import numpy as np
import pytest

from tuner.errors import InputError
from tuner.samplers import Goal, Limit, pareto
from tuner.trial import Trial


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        (5, Limit(high=5)),
        ({"min": 0.9}, Limit(low=0.9)),
        ({"min": 1, "max": 2}, Limit(1, 2)),
        ((None, 0), Limit(high=0)),
        (Limit(low=3), Limit(low=3)),
    ],
)
def test_limits_are_read_in_each_form_and_described_as_json(given, limit):
    goal = Goal(limits={"m": given})
    assert goal.limits == {"m": limit}
    assert Goal(**json.loads(json.dumps(goal.describe(), allow_nan=False))).limits == goal.limits


@pytest.mark.parametrize(
    "keys",
    [
        {"direction": "min"},
        {"objectives": ["a", "a"]},
        {"objectives": {"a": "up"}},
        {"objectives": list("abcdefghi")},
        {"limits": 5},
        {"limits": {"m": "5"}},
        {"limits": {"m": math.nan}},
        {"limits": {"m": {"most": 5}}},
        {"limits": {"m": (2, 1)}},
        {"noisy": "yes"},
    ],
)
def test_a_faulty_goal_is_refused(keys):
    with pytest.raises(InputError):
        Goal(**keys)


def test_a_trial_within_the_limits_outranks_a_better_one_outside():
    goal = Goal("maximize", limits={"v": 1})
    outcomes = [(9, {"v": 3}), (1, {"v": 1}), (5, {"v": 2}), (2, {"v": 0}), (10, {})]
    trials = [Trial(n, {}, "complete", *outcome) for n, outcome in enumerate(outcomes)]
    assert [trial.number for trial in sorted(trials, key=goal.rank)] == [3, 1, 2, 0, 4]


@pytest.mark.parametrize("seed", range(5))
def test_the_front_equals_brute_force(seed):
    goal = Goal(objectives={"a": "maximize", "b": "minimize", "c": "minimize"}, limits={"d": 4})
    table = np.random.default_rng(seed).integers(0, 6, (60, 4))
    trials = [
        Trial(n, {}, "complete", row[0], dict(zip("abcd", row, strict=True)))
        for n, row in enumerate(table.tolist())
    ]
    points = {(-a, b, c) for a, b, c, d in table.tolist() if d <= 4}
    front = [p for p in points if not any(q != p and all(np.less_equal(q, p)) for q in points)]
    assert [tuple(goal.losses(trial)) for trial in pareto(goal, trials)] == sorted(front)
