import numpy as np
import pytest

import oco_core
import tuner

COSTS = np.random.default_rng(0).normal(-1, 0.5, (80, 2))


def linear(costs, predictor="last-value", **head):
    problem = {"kind": "linear", "trace": costs, "lower": -1.0, "upper": 1.0}
    algorithm = {"kind": "predictive-queue"} | head.pop("algorithm", {})
    tables = {"problem": problem | {"A": [[1.0, 1.0]], "b": [0.5]}, "algorithm": algorithm}
    return tuner.load({**head, **tables, "predictor": {"kind": predictor}})


def test_the_winner_of_a_front_is_not_its_worst_cheat():
    study = linear(COSTS, objectives=["regret", "violation"]).run(None, trials=12, progress=False)
    violations = [trial.metrics["violation"] for trial in study.pareto]
    assert study.best.metrics["violation"] == min(violations) < max(violations)
    assert "%" not in study.findings["headline"].replace("95%", "")


def test_a_controller_tuned_on_perfect_hints_is_saved_and_takes_them_live(tmp_path):
    fixed = {"algorithm": {"step": 0.3, "penalty": 1.0}}
    linear(COSTS[:50], "perfect", **fixed).controller({}).save(tmp_path / "c.json")
    controller = oco_core.Controller.load(tmp_path / "c.json")
    decisions = [controller.revise(COSTS[50])]
    decisions += [controller.step(COSTS[t], COSTS[t + 1]) for t in range(50, 79)]
    expected = linear(COSTS, "perfect", **fixed).simulate({}).decisions[50:]
    assert np.array(decisions) == pytest.approx(expected, abs=1e-9)
