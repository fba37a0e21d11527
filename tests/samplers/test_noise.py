"""Noise is noticed, and the recommendation is not the luckiest draw."""

import math

import numpy as np
import pytest

from tests.samplers.searching import best, search, seeds, settings, told
from tuner.samplers import Goal, make_sampler
from tuner.samplers.noise import PROBE, is_noisy
from tuner.samplers.table import TrialTable
from tuner.space import Int, Real, Space
from tuner.trial import Result

LINE = Space({"x": Real(-1, 1)})


def noisy_square(seed, sd=0.3, reported=False):
    rng = np.random.default_rng(seed)
    return lambda p: Result(p["x"] ** 2 + sd * rng.normal(), stderr=sd if reported else None)


@pytest.mark.parametrize(
    ("sampler", "noisy", "reported"),
    [("gp", None, False), ("sobol", True, False), ("sobol", None, True)],
)
def test_the_estimate_is_near_the_truth_where_the_lowest_draw_is_far_below(
    sampler, noisy, reported
):
    goal, rows = Goal(noisy=noisy), []
    for seed in seeds(16):
        loss = noisy_square(seed, reported=reported)
        trials = search(LINE, loss, 30, goal=goal, seed=seed, sampler=sampler)
        found = make_sampler(sampler).recommend(LINE, goal, trials)
        assert found.estimated
        rows.append([found.trial.params["x"] ** 2, found.value, found.stderr, best(trials).value])
    truth, estimate, stderr, luckiest = np.array(rows).T
    assert truth.mean() < 0.05
    assert abs((estimate - truth).mean()) < 0.07
    assert (abs(estimate - truth) < abs(luckiest - truth)).all()
    # The winner is picked for its low estimate, so its errors are somewhat above standard ones.
    assert np.sqrt(np.mean(((estimate - truth) / stderr) ** 2)) < 1.8
    assert luckiest.mean() < -0.4


def test_noise_on_integers_is_noticed_but_their_smooth_losses_are_never_repeated():
    space = Space({"x": Int(-20, 20)})
    for seed in range(3):
        draw = noisy_square(seed)
        trials = search(space, lambda p, draw=draw: draw({"x": p["x"] / 20}), 22, seed=seed)
        assert is_noisy(TrialTable(space, trials), Goal())
    for loss in (abs, lambda x: (x - 7) ** 2, lambda x: x, lambda x: math.sin(x / 4) + x / 30):
        assert len(set(settings(search(space, lambda p, f=loss: f(p["x"]), 22)))) == 22


def test_slight_noise_is_noticed_too():
    assert is_noisy(TrialTable(LINE, search(LINE, noisy_square(0, sd=0.01), 25)), Goal())


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: x**2 + 0.3 * math.sin(200 * x),
        lambda x: -int(5 * x),
        lambda x: round(10 * x) % 3 + abs(x),
        lambda x: abs(x - 0.2) ** 0.3,
    ],
)
def test_a_rough_loss_is_not_taken_for_a_noisy_one(loss):
    trials = search(LINE, lambda p: loss(p["x"]), 30)
    assert make_sampler().recommend(LINE, Goal(), trials).value == best(trials).value
    assert len(set(settings(trials))) == 30
    assert sum(trial.origin == PROBE for trial in trials) <= 1


def test_a_goal_declared_free_of_noise_is_never_probed():
    trials = search(LINE, noisy_square(0), 20, goal=Goal(noisy=False))
    assert PROBE not in {trial.origin for trial in trials}


def test_repeats_that_differ_prove_noise_and_are_averaged():
    space = Space({"x": Int(0, 1)})
    draws = [(0, 1.0), (0, 1.2), (0, 0.8), (0, 1.0), (1, 0.5), (1, 2.5), (1, 2.0), (1, 2.2)] * 3
    trials = [told(number, {"x": x}, value) for number, (x, value) in enumerate(draws)]
    assert not is_noisy(TrialTable(space, [trials[0], trials[3]]), Goal())
    found = make_sampler().recommend(space, Goal(), trials)
    assert found.trial.params == {"x": 0}
    assert found.value == pytest.approx(1.0, abs=0.15)
