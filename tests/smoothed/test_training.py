"""A neural predictor learns what control needs, from the past alone, and is the same live."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch

import tuner
from oco_core.controller import Controller
from oco_core.errors import SettingError
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History
from oco_core.smoothed import MPC, HedgedMPC, Tracking, simulate, train
from tests.smoothed.forms import origin, wander
from tuner.errors import InputError

SUPPLIED = PREDICTORS["neural-supplied"]


def zeros(first, stop, leads):
    return torch.zeros(stop - first, leads, 1, dtype=torch.float64)


def test_training_on_cost_finds_the_quantile_and_training_on_error_the_mean():
    problem = Tracking(0.0, hitting="absolute", under_weight=9.0)
    signal = torch.from_numpy(np.random.default_rng(0).exponential(size=(2, 8000, 1)))
    given = (
        problem,
        MPC(lookahead=1),
        SUPPLIED(width=4, training_rate=0.05),
        signal[0],
        signal[0, 0],
    )
    for on_cost, best in ((True, scipy.stats.expon.ppf(0.9)), (False, 1.0)):
        trained = train(*given, zeros, on_cost=on_cost)
        decisions = simulate(*given[:2], trained, signal[1], signal[1, 0], zeros).decisions
        assert decisions.mean().item() == pytest.approx(best, rel=0.05)


def test_training_repeats_and_is_free_of_units_and_of_the_global_generator():
    signal, before = wander(1, 2, 150, 1, gaps=0.05), torch.get_rng_state()
    predictor, decisions = build(PREDICTORS["neural"], History(), training_steps=5), []
    for scale in (1.0, 1.0, 1e6):
        problem = Tracking(0.5 * scale, under_weight=5.0, delay=1)
        data = scale * signal, origin(problem)
        trained = train(problem, HedgedMPC(lookahead=3), predictor, *data)
        decisions.append(simulate(problem, MPC(), trained, *data).decisions / scale)
    assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(decisions[0], decisions[1])
    np.testing.assert_allclose(decisions[2], decisions[0], rtol=0, atol=1e-6)
    assert not decisions[0].allclose(simulate(problem, MPC(), predictor, *data).decisions / scale)


def test_a_module_of_the_wrong_size_is_refused():
    class Narrow(SUPPLIED):
        def module(self, inputs, outputs):
            return torch.nn.Linear(inputs, 1)

    with pytest.raises(SettingError, match=r"Linear must map a tensor \(batch, 11\)"):
        train(Tracking(1.0), MPC(), Narrow(), wander(2, 20, 1), origin(Tracking(1.0)), zeros)


OWN = """
from torch import nn
from oco_core.predictors.neural import Neural

class Normalised(Neural):
    def module(self, inputs, outputs):
        layers = nn.Linear(inputs, self.width), nn.BatchNorm1d(self.width), nn.Dropout(0.1)
        return nn.Sequential(*layers, nn.Tanh(), nn.Linear(self.width, outputs))
"""


def task_for(trace, kind, **keys):
    return tuner.load(
        {
            "problem": {"kind": "tracking", "trace": trace, "switching_cost": 0.5, **keys},
            "algorithm": {"kind": "mpc", "lookahead": 3},
            "predictor": {"kind": kind, "training_steps": 4},
        }
    )


@pytest.mark.parametrize("own", [False, True])
def test_on_a_trace_it_is_causal_and_the_saved_controller_goes_on_the_same(own, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    kind = f"{tmp_path / 'mine.py'}:Normalised" if own else "neural"
    trace = 20 + wander(3, 210, 1).numpy()
    task = task_for(trace[:200], kind, under_weight=5.0, whole_units=own)
    assert {"predictor.width", "predictor.training_rate"} <= task.space.keys()
    decisions = task.simulate({}).decisions

    changed = np.concatenate([trace[:100], trace[100:200] + 1])
    other = task_for(changed, kind, under_weight=5.0, whole_units=own).simulate({}).decisions
    assert np.array_equal(other[:101], decisions[:101])
    assert not np.array_equal(other[101:], decisions[101:])

    task.controller({}).save(tmp_path / "saved" / "controller.json")
    assert (
        "weights"
        in json.loads((tmp_path / "saved" / "controller.json").read_text())["predictor"]["fields"][
            "fitted"
        ]
    )
    controller = Controller.load(tmp_path / "saved" / "controller.json")
    live = [controller.decision] + [controller.step(seen) for seen in trace[200:-1]]
    start = task.family.scorer(task.family.split.tuning).start[0]
    parts = task.family.problem, *task.family.build({}), torch.from_numpy(trace), start
    np.testing.assert_allclose(live, simulate(*parts).decisions[200:, 0], rtol=0, atol=1e-9)


def test_under_a_noise_model_it_learns_from_scenarios_that_are_never_scored():
    noise = {"kind": "ar", "ar": 0.5, "rounds": 60, "scenarios": 2, "held_out_scenarios": 2}
    tables = {"problem": {"kind": "tracking", "switching_cost": 1.0}, "noise": noise}
    family = tuner.load(tables | {"predictor": {"kind": "neural-supplied"}}).family
    setting = {"predictor.training_steps": 3}
    drawn, (algorithm, predictor) = family.signals.for_training(), family.build(setting)
    for scored in (family.split.tuning, family.split.held_out):
        assert not torch.isin(drawn.signal, scored.signal).any()
    fresh = replace(predictor.predictors[0], fitted=None)
    again = train(family.problem, algorithm, fresh, drawn.signal, drawn.signal[:, 0], drawn.outside)
    torch.testing.assert_close(again.fitted, predictor.predictors[0].fitted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ({"kind": "adversarial", "switching_cost": 1.0}, 'trained only under kind = "tracking"'),
        ({"kind": "online-lp"}, 'trained only under kind = "tracking"'),
        (
            {
                "kind": "tracking",
                "trace": np.eye(40, 2),
                "switching_cost": 1.0,
                "switching": "euclidean",
            },
            "no gradient of a plan under Euclidean switching",
        ),
    ],
)
def test_a_study_that_cannot_train_it_is_refused_before_any_trial(problem, message):
    with pytest.raises(InputError, match=rf"\[predictor\].*{message}"):
        tuner.load({"problem": problem, "predictor": {"kind": "neural"}})
