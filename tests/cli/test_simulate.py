from argparse import ArgumentParser
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import oco_core
from tests.cli.running import daily_load, tuner, write_trace
from tuner.cli.source import add_source, read_source


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(values, problem="", predictor="last-value", beta=0.5):
    write_trace(Path("y.csv"), values)
    Path("s.toml").write_text(
        f'[problem]\ntrace = "y.csv"\nswitching_cost = {beta}\n{problem}\n'
        f'[algorithm]\nkind = "afhc"\nlookahead = 5\n[predictor]\nkind = "{predictor}"\n'
    )
    return "s.toml"


def test_hindsight_costs_are_those_of_the_worked_example():
    file = study([3, 1.5, 1.75, 0.875, 2.4375], "initial = 0.0\nwarm_up = 0", "perfect")
    result = tuner("simulate", file, "--json").json
    assert result["optimal_cost"] == pytest.approx(2.255208, abs=1e-5)
    assert result["static_cost"] == pytest.approx(2.296875, abs=1e-5)
    assert result["regret"] == pytest.approx(result["cost"] - 2.296875, abs=1e-5)
    assert result["competitive_ratio"] == pytest.approx(result["cost"] / 2.255208, abs=1e-5)


def test_after_a_warm_up_costs_are_of_the_later_rounds_and_hindsight_starts_free():
    y = daily_load(80)
    file = study(y, "warm_up = 30", beta=20.0)
    result = tuner("simulate", file, "--json", "--decisions", "x.csv").json
    x = pd.read_csv("x.csv")["decision"].to_numpy()
    assert result["cost"] == pytest.approx(
        ((y - x)[30:] ** 2 / 2 + 20 * abs(np.diff(x[29:]))).sum()
    )
    free = cp.Variable(50)
    best = cp.Problem(cp.Minimize(cp.sum_squares(y[30:] - free) / 2 + 20 * cp.tv(free))).solve()
    assert result["optimal_cost"] == pytest.approx(best, rel=1e-6)
    assert result["static_cost"] == pytest.approx(50 * y[30:].var() / 2)


def test_a_gap_has_no_hitting_cost():
    y = daily_load(60)
    times = pd.date_range("2024-01-01", periods=60, freq="h")
    file = study(y, "warm_up = 0", beta=0.0)
    pd.DataFrame({"time": times, "value": y}).drop([20, 21]).to_csv("y.csv", index=False)
    result = tuner("simulate", file, "--json", "--decisions", "x.csv").json
    x = pd.read_csv("x.csv")["decision"].to_numpy()
    assert len(x) == 60
    assert result["cost"] == pytest.approx(np.delete((y - x) ** 2 / 2, [20, 21]).sum())


def test_a_saved_controller_goes_on_as_the_simulation_would():
    y = daily_load(120)
    tuner("simulate", study(y, predictor="ewma"), "--decisions", "x.csv")
    tuner("simulate", study(y[:70], predictor="ewma"), "--save", "c.json")
    controller = oco_core.Controller.load("c.json")
    stepped = [controller.decision, *(controller.step(value) for value in y[70:-1])]
    assert stepped == pytest.approx(pd.read_csv("x.csv")["decision"][70:].tolist(), abs=1e-7)


@pytest.mark.parametrize("family", ["tracking", "linear"])
def test_later_rounds_change_no_earlier_decision(family):
    def decisions(y):
        file = study(y - 100, predictor="seasonal-naive", beta=10.0)
        if family == "linear":
            Path(file).write_text(
                '[problem]\nkind = "linear"\ntrace = "y.csv"\nlower = -1.0\nupper = 1.0\n'
                '[algorithm]\nstep = 0.01\npenalty = 1.0\n[predictor]\nkind = "seasonal-naive"\n'
            )
        assert tuner("simulate", file, "--decisions", "x.csv").code == 0
        return pd.read_csv("x.csv")["decision"].to_numpy()

    y = daily_load(240)
    changed = np.append(y[:60], 100 + 40 * np.sin(np.arange(180) * 2 * np.pi / 7))
    assert decisions(changed)[:61] == pytest.approx(decisions(y)[:61], abs=1e-7)


@pytest.mark.parametrize("target", ["y.csv", "s.toml", "no/such/folder.csv"])
def test_outputs_never_replace_inputs(target):
    file = study(daily_load(30))
    before = Path("y.csv").read_text(), Path("s.toml").read_text()
    assert tuner("simulate", file, "--decisions", target).code == 2
    assert (Path("y.csv").read_text(), Path("s.toml").read_text()) == before


def test_a_trace_replaces_the_generated_scenarios_of_a_constrained_study():
    Path("s.toml").write_text('[problem]\nkind = "portfolio"\nrounds = 150\nscenarios = 4\n')
    pd.DataFrame({"a": daily_load(21), "b": daily_load(21, seed=1)}).to_csv("p.csv", index=False)
    assert tuner("simulate", "s.toml", "--trace", "p.csv", "--decisions", "x.csv").code == 0
    assert len(pd.read_csv("x.csv")) == 20


@pytest.mark.parametrize("name", ["load.csv", "load.csv.gz", "load.csv.bz2"])
def test_a_study_is_named_for_its_trace_however_that_is_packed(name):
    Path(name).touch()
    add_source(parser := ArgumentParser())
    assert read_source(parser.parse_args([name, "--switching-cost", "1"])).name == "load"
