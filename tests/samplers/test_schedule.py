"""The rules of the schedule, and the weight of a trial's cost under a timeout."""

import math
import statistics
import time

import pytest

import tuner
from tests.samplers.searching import best, bowl, search, seeds, settings
from tuner import Choice, Real
from tuner.samplers import GPSampler
from tuner.samplers.gp.schedule import RULES

SQUARE = dict.fromkeys("xy", Real(0, 1))


def test_trials_explore_improve_and_refine_in_turn():
    trials = search(SQUARE, bowl, 9, goal=tuner.samplers.Goal(noisy=False))
    assert [t.origin for t in trials] == ["centre", "sobol", "sobol", *["gp", "gp", "gp local"] * 2]


def test_with_defaults_two_trials_in_three_stay_near_the_best():
    space, goal = dict.fromkeys("xy", Real(0, 1, default=0.4)), tuner.samplers.Goal(noisy=False)
    for without, near in (((), 2), ("near_defaults", 1)):
        trials = search(space, bowl, 9, goal=goal, sampler=GPSampler(without=without))
        assert sum(trial.origin == "gp local" for trial in trials[3:]) == 2 * near


@pytest.mark.parametrize(
    ("rule", "origin"),
    [("plateau", "explore"), ("restart", "gp elsewhere"), ("trust_region", "gp local")],
)
def test_a_rule_that_is_switched_off_proposes_nothing(rule, origin):
    def loss(p):
        return bowl(p) if rule != "plateau" else round(abs(p["x"] - 0.3), 1)

    assert origin in {trial.origin for trial in search(SQUARE, loss, 36)}
    without = search(SQUARE, loss, 36, sampler=GPSampler(without=[rule]))
    assert origin not in {trial.origin for trial in without}


def test_without_any_rule_it_is_plain_expected_improvement():
    plain = search(SQUARE, bowl, 20, sampler=GPSampler(without=RULES))
    assert {trial.origin for trial in plain[3:]} <= {"gp", "noise probe"}
    assert best(plain).value < 1e-4
    bold = search(SQUARE, bowl, 20, sampler=GPSampler(without=RULES.keys() - {"optimism"}))
    assert settings(bold) != settings(plain)


def test_an_unknown_rule_lists_the_known():
    with pytest.raises(tuner.InputError, match="plateau, survey, restart"):
        GPSampler(without="restarts")


@pytest.fixture
def spend(monkeypatch):
    """Stops the clocks, and gives a function that moves them on by some seconds."""
    now = [time.time()]
    for clock in ("time", "monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def costly(spend, sizes, **keys):
    """A search in which the largest size costs 1,000 times the smallest, and gains 1%."""

    def loss(p):
        size = p.pop("size")
        spend(size)
        return (1 + bowl(p)) * (1 - math.log10(size) / 300)

    space = {**dict.fromkeys("abcd", Real(0, 1)), "size": sizes}
    keys = {"store": None, "progress": False, "noisy": False, **keys}
    return tuner.minimize(lambda p: loss(dict(p)), space, **keys)


@pytest.mark.parametrize("sizes", [Real(1, 1000, log=True), Choice([1, 30, 1000])])
def test_under_a_timeout_the_dear_setting_waits_until_the_rest_is_tuned(spend, sizes):
    early = []
    for seed in seeds(3):
        study = costly(spend, sizes, timeout=4000, trials=150, target=0.990001, seed=seed)
        seconds = [trial.duration for trial in study.trials]
        assert study.best.value < 0.996  # The optimum is 0.99. The smallest size gets down to 1.
        assert sum(seconds) < 4100  # No dear trial starts just before the end.
        early.append(sum(seconds[3:18]))
    assert statistics.median(early) < 1000  # A search that ignores cost spends about 3,000.


def test_a_timeout_that_the_trials_will_not_reach_changes_nothing(spend):
    sizes = Real(1, 1000, log=True)
    timed, free = (costly(spend, sizes, trials=12, timeout=limit) for limit in (1e6, None))
    assert settings(timed.trials) == settings(free.trials)
