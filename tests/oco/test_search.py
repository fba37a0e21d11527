import pytest

import tuner
from tests.cli.running import daily_load

OWN = """
from dataclasses import dataclass
from oco_core.hyper import UNIT, Linear, hyper
from oco_core.smoothed import Algorithm

@dataclass(frozen=True, kw_only=True)
class Lagging(Algorithm):
    pull: float = hyper(0.5, valid=UNIT, search=Linear(0.1, 1.0))

    def init(self, problem, start):
        return start

    def decide(self, problem, state, forecast):
        action = state + self.pull * (forecast[..., 0, :] - state)
        return action, action
"""


def load(algorithm, **predictor):
    problem = {"trace": daily_load(96), "switching_cost": 1.0}
    return tuner.load({"problem": problem, "algorithm": algorithm, "predictor": predictor})


def test_a_value_is_fixed_a_range_is_searched_and_the_rest_take_their_declared_ranges():
    task = load({"kind": "afhc", "lookahead": {"low": 2, "high": 5}, "caution": 2}, kind="ewma")
    assert list(task.space) == ["algorithm.lookahead", "predictor.rate"]
    lookahead, rate = task.space.values()
    assert isinstance(lookahead, tuner.Int)
    assert (lookahead.low, lookahead.high, rate.low, rate.high, rate.log) == (2, 5, 0.001, 1, True)
    assert task.defaults == {"algorithm.lookahead": 5, "predictor.rate": 0.3}
    assert task.setting({})["algorithm.caution"] == 2.0


def test_a_range_of_whole_numbers_for_a_real_hyperparameter_is_real():
    task = load({"kind": "mpc", "caution": {"low": 1, "high": 3}}, kind="last-value")
    assert isinstance(task.space["algorithm.caution"], tuner.Real)


def test_a_key_applies_only_to_the_kinds_that_have_it_and_each_kind_gets_a_start():
    task = load({"kind": ["MPC", "chc"]}, kind=["last_value", "ewma"])
    assert list(task.space["algorithm.kind"].options) == ["mpc", "chc"]
    assert task.space["algorithm.commitment"].when == {"algorithm.kind": ["chc"]}
    assert task.space["algorithm.lookahead"].when is None
    extras = [set(start) - set(task.defaults) for start in task.starts]
    assert extras == [{"algorithm.commitment"}, {"predictor.rate"}]


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_a_users_own_algorithm_is_tuned_like_ours(tmp_path, workers):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "study.toml").write_text(
        f"[problem]\ntrace = {daily_load(96).tolist()}\nswitching_cost = 0.0\n"
        '[algorithm]\nkind = "own.py:Lagging"\n[predictor]\nkind = "perfect"\n'
    )
    options = {"trials": 10, "report": False, "progress": False, "workers": workers}
    study = tuner.load(tmp_path / "study.toml").run(tmp_path, **options)
    assert study.best.params["algorithm.pull"] > 0.9
    # With no true value to come it decides NaN, so it cannot go live; the verdict still stands.
    assert study.findings["rows"][0]["loss"] is not None
    assert not (study.folder / "controller.json").exists()

    (tmp_path / "own.py").write_text(OWN.replace("state + self", "0.9 * state + self"))
    with pytest.raises(tuner.InputError, match="edited"):
        tuner.load(tmp_path / "study.toml").run(tmp_path, **options)
