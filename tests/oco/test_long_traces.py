"""A long trace is tuned mostly by cheap looks. Here 3,000 rounds count as long."""

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.cli.running import daily_load
from tuner.oco.tracking import family

LOAD = daily_load(3000)
QUIET = {"progress": False, "mirror": False, "report": False}
EWMA = {"algorithm": {"kind": "mpc"}, "predictor": {"kind": "ewma"}}


@pytest.fixture(autouse=True)
def _short_looks(monkeypatch):
    monkeypatch.setattr(family, "MIN_LOOK_ROUNDS", 200)
    monkeypatch.setattr(family, "RUN_IN_ROUNDS", 50)


def task(load=LOAD, problem=(), **more):
    problem = {"trace": load, "switching_cost": 10.0, **dict(problem)}
    return tuner.load({"name": "long", "problem": problem, **more})


def looks_in(study):
    return [trial.share < 1 for trial in study.trials]


def test_the_default_the_best_look_and_a_few_more_trials_are_run_in_full():
    long = task()
    study = long.run(None, trials=12, **QUIET)
    assert looks_in(study) == [True] * 9 + [False] * 3
    best_look = min(study.trials[:9], key=lambda trial: trial.value)
    assert [trial.params for trial in study.trials[9:11]] == [long.defaults, best_look.params]
    assert study.best.value == pytest.approx(long.evaluate(study.best.params))
    (chart,) = (chart for chart in study.findings["charts"] if chart["key"] == "lookahead")
    assert "a sample of 113 held-out rounds" in chart["caption"]


def test_a_look_is_scored_on_stretches_of_the_tuning_rounds_with_their_own_forecasts():
    frame = pd.DataFrame({"y": LOAD, "forecast": daily_load(3000, seed=1)})
    long = task(
        frame,
        {"column": "y", "switching_cost": 0.0, "folds": 1, "warm_up": 250},
        forecast={"column": "forecast", "lead": 12},
        algorithm={"kind": "mpc"},
        predictor={"kind": "supplied"},
    )
    (result,) = long.measure([{}], 800 / 2250)
    # Four stretches of 200 rounds end the quarters of rounds 250 to 2,250, and half is scored.
    errors = (frame["y"] - frame["forecast"]).to_numpy()[250:2250].reshape(4, 500)[:, -100:]
    assert result.value == pytest.approx(np.mean(errors**2) / 2)


@pytest.mark.parametrize(
    "stated",
    [
        {"load": LOAD[:2000]},
        {"looks": {"count": 0, "share": 0.5}},
        {"timeout": 600},
        {"limits": {"switching_cost": 1e9}},
        {"predictor": {"kind": "seasonal-naive", "season": 168}},
        {"predictor": {"kind": "seasonal-naive", "season": [24, 168]}},
    ],
    ids=lambda stated: next(iter(stated)),
)
def test_every_trial_is_a_full_one_where_looks_would_mislead_or_are_refused(stated):
    assert looks_in(task(**EWMA | stated).run(None, trials=12, **QUIET)) == [False] * 12


def test_a_study_that_is_stopped_among_its_looks_resumes_as_an_unbroken_one(tmp_path):
    def stop(study, trial):
        if trial.number == 4:
            study.stop()

    task(**EWMA).run(tmp_path, trials=12, callbacks=[stop], **QUIET)
    resumed = task(**EWMA).run(tmp_path, trials=12, **QUIET)
    unbroken = task(**EWMA).run(None, trials=12, **QUIET)
    assert [(t.params, t.share) for t in resumed.trials] == [
        (t.params, t.share) for t in unbroken.trials
    ]
    extended = task(**EWMA).run(tmp_path, trials=14, **QUIET)
    assert looks_in(extended) == [True] * 9 + [False] * 5


def test_a_study_that_began_with_full_trials_goes_on_with_them(tmp_path):
    task(**EWMA).run(tmp_path, trials=3, **QUIET)
    assert looks_in(task(**EWMA).run(tmp_path, trials=14, **QUIET)) == [False] * 14


def test_a_budget_that_is_no_number_is_refused():
    with pytest.raises(tuner.InputError, match="trials"):
        task(**EWMA).run(None, trials="ten", **QUIET)


@pytest.mark.parametrize(
    "problem",
    [{}, {"kind": "capacity", "unit_capacity": 10.0, "max_shortfall_rate": 0.02, "delay": 2}],
    ids=["tracking", "capacity"],
)
def test_a_held_out_rollout_begins_with_the_decisions_of_the_tuning_rounds(problem):
    load = LOAD[:600].copy()
    load[[200, 449]] = 1e5  # The second is the last tuning round.
    short = tuner.load({"problem": {"trace": load, **(problem or {"switching_cost": 10.0})}})
    alone = short.family.decisions({}, short.family.split.tuning)
    np.testing.assert_allclose(short.evidence.on_tuning_data.decisions({}), alone, rtol=1e-9)
