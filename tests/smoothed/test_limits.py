"""Rollouts under a delay, step limits and the other costs: as defined, and the same live."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tuner
from oco_core.controller import Controller
from oco_core.errors import SettingError
from oco_core.hyper import build, hypers
from oco_core.predictors import PREDICTORS
from oco_core.smoothed import (
    AFHC,
    ALGORITHMS,
    MPC,
    HedgedMPC,
    Player,
    Tracking,
    plan_window,
    simulate,
)
from oco_core.smoothed.solvers.exact import polylines
from tests.smoothed import oracles
from tests.smoothed.forms import COUPLED, HITTING, LIMITS, origin, sizes, wander
from tests.smoothed.test_rollouts import PERFECT, VALUES, Chase, takes
from tuner.errors import InputError

EWMA = PREDICTORS["ewma"](rate=0.6)
PROBLEMS = {
    "limits": Tracking(0.5, lower=-2.0, **LIMITS),
    "quadratic": Tracking(0.5, switching="quadratic", delay=2, **LIMITS),
    "coupled": Tracking(0.5, COUPLED, delay=1, max_step_up=[0.2, np.inf], max_step_down=0.5),
    "whole": Tracking(1.0, whole_units=True, delay=3, max_step_up=1, under_weight=3.0),
    "absolute": Tracking(2.0, under_weight=2.0, **HITTING["absolute"]),
    "huber": Tracking(0.5, switching="quadratic", **HITTING["huber"], **LIMITS),
    "own": Tracking(0.5, delay=1, **HITTING["own"]),
    "euclidean": Tracking(0.5, COUPLED, switching="euclidean", **HITTING["absolute"], **LIMITS),
}
SOME = {True: ("afhc", "hedged-mpc", "rhgd"), False: ("mpc",)}  # The slower forms get fewer.
CASES = [
    pytest.param(problem, algorithm, id=f"{kind}-{name}")
    for at, (name, problem) in enumerate(PROBLEMS.items())
    for kind, cls in ALGORITHMS.items()
    for algorithm in [build(cls, problem, **{k: VALUES[k] for k in hypers(cls) if k in VALUES})]
    if takes(algorithm, problem) and (at < 2 or kind in SOME[at < 6])
]


def assert_within_limits(problem, decisions, start):
    moves = decisions.diff(dim=-2, prepend=start.expand_as(decisions[..., :1, :]))
    up, down = problem.step_limits(start)
    assert ((moves <= up + 1e-12) & (-moves <= down + 1e-12)).all()
    assert torch.equal(problem.project(decisions), decisions)


@pytest.mark.parametrize(("problem", "algorithm"), CASES)
def test_every_algorithm_keeps_the_limits_and_decides_the_same_live(problem, algorithm, tmp_path):
    signals, start = 3 * wander(1, 2, 16, sizes(problem)[0], gaps=0.05), origin(problem)
    with torch.device("meta"):  # Any tensor made without naming a device now fails.
        decisions = simulate(problem, algorithm, EWMA, signals, start).decisions
    assert_within_limits(problem, decisions, start)

    _, *states = simulate(problem, algorithm, EWMA, signals[1, :9], start)
    Controller(problem, algorithm, EWMA, *states).save(tmp_path / "controller.json")
    controller = Controller.load(tmp_path / "controller.json")
    live = [controller.decision] + [controller.step(seen) for seen in signals[1, 9:-1]]
    np.testing.assert_allclose(np.reshape(live, (7, -1)), decisions[1, 9:], rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["limits", "quadratic", "coupled", "absolute", "huber", "own"])
def test_afhc_is_the_mean_of_copies_that_plan_for_the_rounds_after_the_delay(name, monkeypatch):
    monkeypatch.setattr(polylines, "_POLICY_POINTS", 1500)
    problem, rounds = PROBLEMS[name], 10 if name in ("own", "coupled") else 100
    signal, start = wander(2, rounds + 9, sizes(problem)[0]), origin(problem)
    windows = signal[problem.delay :].unfold(0, 4, 1).mT[:rounds].numpy()

    def plan(forecast, begun):
        return plan_window(
            problem, torch.tensor(forecast), torch.tensor(begun), len(forecast)
        ).numpy()

    expected = oracles.committed(plan, windows, start.numpy(), 4, 4)
    decisions = simulate(problem, AFHC(lookahead=4), PERFECT, signal, start).decisions
    np.testing.assert_allclose(decisions[:rounds], expected, rtol=0, atol=1e-6)


def test_perfect_forecasts_make_up_for_a_delay():
    problem, signal = Tracking(0.0, delay=3), wander(3, 12, 1)
    decisions = simulate(problem, MPC(), PERFECT, signal, origin(problem)).decisions
    np.testing.assert_allclose(decisions[:-3], signal[3:], rtol=0, atol=1e-14)
    cost = problem.cost(decisions, signal, origin(problem))
    assert cost.item() == pytest.approx(signal[:3].square().sum().item() / 2)


@pytest.mark.parametrize(("hitting", "best"), [("squared", 0.8616), ("absolute", 1.2816)])
def test_hedged_mpc_plans_for_the_errors_of_the_lead_that_the_delay_needs(hitting, best):
    # A random walk strays by a deviation of 2 in four rounds. `best` is the normal distribution's
    # expectile or quantile at 0.9.
    problem = Tracking(0.0, hitting=hitting, under_weight=9.0, delay=3)
    walk = torch.from_numpy(np.random.default_rng(0).normal(size=(8, 1500, 1)).cumsum(1))
    algorithm = HedgedMPC(lookahead=1, volatility=0.0, proportionality=0.0)
    decisions = simulate(problem, algorithm, PREDICTORS["last-value"](), walk, walk[0, 0]).decisions
    assert (decisions[:, 501:] - walk[:, 500:-1]).mean().item() == pytest.approx(2 * best, rel=0.05)


def test_a_users_algorithm_is_cut_back_to_the_limits():
    problem, signal = Tracking(1.0, max_step_up=2.5), torch.full((2, 4, 1), 8.0).double()
    rollout = simulate(problem, Chase(), PERFECT, signal, origin(problem))
    assert rollout.decisions[..., 0].tolist() == [[2.5, 5, 7, 7.5]] * 2

    start, predictor = origin(problem), PREDICTORS["last-value"]()
    parts = problem, Chase(), predictor
    controller = Controller(*parts, Player(problem, Chase()).init(start), predictor.init(start + 8))
    assert [controller.decision] + [controller.step(8) for _ in range(3)] == [2.5, 5, 7, 7.5]
    with pytest.raises(SettingError, match="must also hold the latest actions"):
        Controller(*parts, Chase().init(problem, start), predictor.init(start))


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("lazy", {"delay": 1}, "a delay"),
        ("lazy", HITTING["huber"], "not squared"),
        ("lazy", {"switching": "euclidean"}, "euclidean switching"),
        ("rhgd", {"switching": "quadratic", **HITTING["absolute"]}, "may not be smooth"),
        ("r-obd", {"switching": "quadratic", **HITTING["own"]}, "not squared"),
    ],
)
def test_an_algorithm_refuses_a_form_by_name(kind, fields, message):
    problem = Tracking(1.0, **fields)
    with pytest.raises(SettingError, match=f"{kind}' cannot take .*{message}"):
        build(ALGORITHMS[kind], problem).check(problem)


@pytest.mark.parametrize("warm_up", [0, 12])
def test_no_row_of_a_verdict_breaks_a_limit_or_beats_the_optimum(warm_up):
    keys = {"switching_cost": 0.5, "delay": 2, "warm_up": warm_up, "initial": 0.0, **LIMITS}
    noise = {"kind": "ar", "ar": 0.8, "rounds": 40, "scenarios": 2, "held_out_scenarios": 2}
    task = tuner.load({"problem": {"kind": "tracking", **keys}, "noise": noise})
    study = task.run(None, trials=3, progress=False)
    rows = {row["key"]: row for row in study.findings["rows"]}
    episode, problem = task.family.split.held_out, task.family.problem
    for row in rows.values():
        assert row["loss"] >= rows["optimum"]["loss"]
        if row["params"]:
            decisions = task.family.decisions(row["params"], episode)
            assert_within_limits(problem, decisions, origin(problem))
            costs = sum(problem.round_costs(decisions, episode.signal, origin(problem)))
            assert row["loss"] == pytest.approx(costs[:, warm_up:].mean().item())

    least = []
    for signal in episode.scored.numpy():
        given = (
            (replace(problem, delay=0), signal, None) if warm_up else (problem, signal, np.zeros(1))
        )
        _, total, limits = oracles.general_programme(*given)
        least.append(
            oracles.cp.Problem(oracles.cp.Minimize(total), limits).solve(
                "CLARABEL", canon_backend="SCIPY"
            )
        )
    assert rows["optimum"]["loss"] == pytest.approx(np.mean(least) / (40 - warm_up), rel=1e-6)


PINBALL = """
from dataclasses import dataclass
from oco_core.smoothed import HittingCost

@dataclass(frozen=True)
class Pinball(HittingCost):
    price: float = 4.0

    def cost(self, supply, signal):
        return ((supply - signal).relu() + self.price * (signal - supply).relu()).sum()
"""


def test_a_study_takes_the_users_cost_and_saves_it_with_the_controller(tmp_path):
    (tmp_path / "mine.py").write_text(PINBALL)
    np.savetxt(tmp_path / "load.csv", 10 + wander(4, 120, 1), header="load", comments="")
    head = '[algorithm]\nkind = "mpc"\n[predictor]\nkind = "ewma"\n[problem]\nkind = "tracking"\n'
    head += 'trace = "load.csv"\nswitching_cost = 2.3\n'

    def load(lines):
        (tmp_path / "study.toml").write_text(head + lines)
        return tuner.load(tmp_path / "study.toml")

    built_in, task = (
        load('hitting = "Absolute"\nunder_weight = 4'),
        load('hitting = "mine.py:Pinball"'),
    )
    assert task.evaluate({}) == pytest.approx(built_in.evaluate({}), rel=1e-6)
    controller, code = task.controller({}), task.about.code
    controller.save(tmp_path / "elsewhere" / "controller.json")
    (tmp_path / "mine.py").write_text(PINBALL.replace("self.price *", "-self.price *"))
    loaded = Controller.load(tmp_path / "elsewhere" / "controller.json")
    assert [loaded.step(y) for y in (12, 9)] == [controller.step(y) for y in (12, 9)]
    assert task.about.code != code
    with pytest.raises(InputError, match=r"\[problem\].*Pinball is negative"):
        load('hitting = "mine.py:Pinball"')
