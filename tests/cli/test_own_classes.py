"""A user's own predictor and problem, from the study file to the saved controller."""

from pathlib import Path

import numpy as np
import pytest

import oco_core
from tests.cli.running import tuner

OWN = """
from dataclasses import dataclass

import numpy as np
from own_constants import SLOPE

from oco_core.hyper import Linear, hyper
from oco_core.predictors import Predictor
from tuner.oco.tracking.keys import TrackingKeys


class Ramp(TrackingKeys):
    length: int = 10

    def source(self, folder):
        return SLOPE * np.arange(self.length)


@dataclass(frozen=True, kw_only=True)
class Drift(Predictor):
    drift: float = hyper(0.0, search=Linear(0.0, 4.0))

    def init(self, start):
        return start

    def forecast(self, state, leads, outside=None):
        return (state + self.drift).unsqueeze(-2).repeat_interleave(leads, dim=-2)

    def update(self, state, observed, outside=None):
        return observed


class Faulty(Drift):
    def update(self, state, observed, outside=None):
        raise KeyError("a slip")


class Explosive(Drift):
    def update(self, state, observed, outside=None):
        return 1e30 * (state + 1)
"""
STUDY = """
[problem]
kind = "own.py:Ramp"
length = 80
switching_cost = 0.0
[algorithm]
kind = "mpc"
lookahead = 1
caution = 1.0
[predictor]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nowhere")  # so that sys.path is put back afterwards
    Path("mine").mkdir()
    Path("mine/own.py").write_text(OWN)
    Path("mine/own_constants.py").write_text("SLOPE = 3.0\n")


def run(kinds, *options):
    Path("mine/study.toml").write_text(f"{STUDY}kind = {kinds!r}\n")
    return tuner("run", "mine/study.toml", "--json", *options).json


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_own_predictor_on_an_own_problem_is_tuned_and_runs_live(workers):
    result = run("own.py:Drift", "--trials", 12, "--workers", workers)
    drift = result["best"]["params"]["predictor.drift"]
    assert (result["complete"], drift) == (12, pytest.approx(3.0, abs=0.2))
    assert result["held_out"]["default"] == pytest.approx(3.0**2 / 2)
    controller = oco_core.Controller.load(result["controller"])
    decisions = [controller.decision, controller.step(500.0)]
    np.testing.assert_allclose(decisions, [3.0 * 79 + drift, 500 + drift])


@pytest.mark.parametrize(("name", "cause"), [("Faulty", "a slip"), ("Explosive", "diverged")])
def test_an_own_predictor_that_fails_spares_the_other_trials_and_the_verdict(name, cause):
    result = run([f"own.py:{name}", "last-value"], "--trials", 2)
    assert (result["complete"], result["failed"]) == (1, 1)
    assert result["held_out"]["tuned"] == pytest.approx(3.0**2 / 2)
    assert cause in result["contenders"][1]["error"]


def test_so_it_is_with_long_term_constraints():
    Path("mine/study.toml").write_text(
        '[problem]\nkind = "online-lp"\nrounds = 20\n'
        '[predictor]\nkind = ["own.py:Faulty", "last-value"]\n'
    )
    result = tuner("run", "mine/study.toml", "--json", "--trials", 2).json
    assert (result["complete"], result["failed"]) == (1, 1)
    assert "a slip" in result["contenders"][1]["error"]
