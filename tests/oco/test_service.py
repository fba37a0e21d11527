"""What a study hands over: one recommendation, and a controller that holds up."""

import json
import subprocess
import sys
import warnings
from copy import copy

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tuner
from oco_core import Controller
from tests.cli.running import daily_load
from tests.cli.running import tuner as command

QUIET = {"progress": False, "report": False, "mirror": False}


def task_on(trace, switching_cost=10.0, tables=(), **problem):
    return tuner.load(
        {"problem": {"trace": trace, "switching_cost": switching_cost, **problem}, **dict(tables)}
    )


def rows_of(study):
    return {row["key"]: row for row in study.findings["rows"]}


def serve(controller, readings):
    live = copy(controller)
    with warnings.catch_warnings(record=True, action="always") as said:
        decisions = np.array([live.decision, *map(live.step, readings[:-1])])
    return decisions, [str(each.message) for each in said]


def cost(decisions, truth, switching_cost=2000):
    return (
        np.nansum((decisions - truth) ** 2) / 2 + switching_cost * np.abs(np.diff(decisions)).sum()
    )


@pytest.fixture(scope="module")
def taxi(shared_data):
    values = pd.read_csv(shared_data / "nab_nyc_taxi.csv")["value"].to_numpy(float)
    return (
        task_on(values[:6000], 2000, missing=[-5]).controller({}),
        values[:6000],
        values[6000:6400],
    )


@pytest.mark.parametrize("spoil", [lambda y: 1.7e9, lambda y: 10 * y, lambda y: 1000 * y])
def test_one_bad_live_reading_is_named_and_soon_forgotten(taxi, spoil):
    controller, _, week = taxi
    readings = week.copy()
    readings[30] = spoil(week[30])
    (clean, silence), (decisions, notes) = serve(controller, week), serve(controller, readings)
    assert silence == []
    assert len(notes) == 1
    assert f"{readings[30]:.10g} is set aside" in notes[0]
    assert cost(decisions, week) < 1.01 * cost(clean, week)
    assert np.abs(decisions - clean)[78:].max() < 0.01 * week.mean()


def test_a_code_that_the_study_called_missing_is_a_gap_live(taxi, tmp_path):
    taxi[0].save(tmp_path / "c.json")
    assert Controller.load(tmp_path / "c.json").step(-5) == copy(taxi[0]).step(None)


def test_a_real_tenfold_step_is_followed_within_a_few_rounds(taxi):
    controller, _, week = taxi
    readings = np.r_[week[:40], 10 * week[40:80]]
    decisions = serve(controller, readings)[0]
    assert np.abs(decisions / readings - 1)[44:].mean() < 0.3


def test_a_trace_that_is_never_negative_gets_no_negative_decision_unless_asked(shared_data):
    def least(**problem):
        tables = {"predictor": {"kind": "holt-winters"}}
        task = task_on(str(shared_data / "nab_nyc_taxi.csv"), 2000, tables, **problem)
        return task.simulate({}).decisions.min()

    assert least() == 0
    assert least(lower=-np.inf) < 0


def test_the_floor_lifts_once_the_series_turns_negative():
    tables = {"algorithm": {"kind": "mpc"}, "predictor": {"kind": "last-value"}}
    live = task_on(np.linspace(60, 1.5, 100), 0.0, tables).controller({})
    assert [live.step(value) for value in (0.5, -0.5, -1.5)] == [0.5, -0.5, -1.5]


def test_a_bad_reading_in_the_history_is_set_aside_and_the_verdict_says_so():
    clean, spoiled = daily_load(960), daily_load(960)
    spoiled[[300, 800]] = 4294967295
    studies = [task_on(trace).run(None, trials=3, **QUIET) for trace in (clean, spoiled)]
    losses = [rows_of(study)["default"]["loss"] for study in studies]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)
    assert "Set aside 2 suspect readings" in " ".join(studies[1].findings["remarks"])
    assert "Set aside" not in " ".join(studies[0].findings["remarks"])
    assert task_on(spoiled, screen=False).evaluate({}) > 1e9


@pytest.mark.parametrize(("code", "run"), [(-999, False), (9999, False), (0, True)])
def test_codes_in_ercots_history_cost_nothing(shared_data, code, run):
    frame = pd.read_csv(shared_data / "eia930_ercot_2018.csv")
    values = pd.to_numeric(frame["demand (MW)"], errors="coerce").to_numpy()[:4000]
    spoiled, rng = values.copy(), np.random.default_rng(0)
    spoiled[np.arange(2500, 2620) if run else rng.choice(3000, 25, replace=False)] = code
    tasks = task_on(values, 5000), task_on(spoiled, 5000)
    clean, dirty = (task.evidence.hold_out({}).loss for task in tasks)
    assert dirty < 1.01 * clean
    assert f"Set aside {120 if run else 25} suspect" in " ".join(tasks[1].notes)


def test_the_controller_saved_is_the_one_that_the_first_sentence_names(tmp_path):
    task = task_on(daily_load(720))
    study = task.run(tmp_path, trials=6, **QUIET)
    findings, rows = study.findings, rows_of(study)
    assert rows.keys() >= {"tuned", "default", "least_squares", "constant"}
    first = findings["headline"].split(". ")[0]
    assert first.startswith(f"Deploy the {findings['recommended']}")
    assert first.endswith("controller.json")
    saved = Controller.load(study.folder / "controller.json")
    assert saved.design == task.controller(rows[findings["recommended"]]["params"]).design
    assert (study.folder / "controller-tuned.json").exists() == (findings["recommended"] != "tuned")


def test_a_constant_is_recommended_where_nothing_can_be_forecast(tmp_path):
    values = np.random.default_rng(0).exponential(50, 1200)
    values[:60] += 400  # An odd start, from which all that adapts is slow to recover.
    study = task_on(values, 500.0, warm_up=60).run(tmp_path, trials=2, **QUIET)
    assert study.findings["recommended"] == "constant"
    saved = Controller.load(study.folder / "controller.json")
    assert saved.step(50.0) == pytest.approx(values[60:900].mean())
    assert Controller.load(study.folder / "controller-tuned.json").algorithm.kind == "hedged-mpc"


def test_no_setting_is_recommended_that_the_users_constraints_have_not_checked():
    values = np.random.default_rng(0).exponential(50, 1200)
    values[:60] += 400  # As above, a constant would win.
    task = task_on(values, 500.0, {"constraints": ["algorithm.lookahead >= 3"]}, warm_up=60)
    assert task.run(None, trials=2, **QUIET).findings["recommended"] == "tuned"


def test_the_held_out_rounds_have_no_say_in_the_recommendation():
    def recommended(later):
        values = np.r_[daily_load(720)[:540], later]
        findings = task_on(values).run(None, trials=4, **QUIET).findings
        return findings["recommended"], [row["params"] for row in findings["rows"]]

    assert recommended(np.full(180, 100.0)) == recommended(daily_load(180, seed=5))


def test_the_load_balancer_gets_a_controller_as_cheap_as_a_constant(shared_data):
    trace = str(shared_data / "nab_elb_request_count.csv")
    task = task_on(trace, 400, K=[[20.0]], whole_units=True, under_weight=100)
    study = task.run(None, trials=10, **QUIET)
    rows = rows_of(study)
    assert rows[study.findings["recommended"]]["loss"] < 1.03 * rows["constant"]["loss"]


def test_an_interval_holds_no_saving_that_the_optimum_rules_out(shared_data):
    trace, tables = str(shared_data / "rte_eco2mix_2021_12.csv"), {"predictor": {"kind": "ewma"}}
    task = task_on(trace, 1000, tables, column="Consommation (MW)")
    rows = rows_of(task.run(None, trials=8, **QUIET))
    for key in ("default", "constant"):
        saving = rows[key]["saving"]
        assert 0 < saving["mean"] < saving["high"] <= rows[key]["loss"] - rows["optimum"]["loss"]


def test_the_interval_leaves_room_for_bursts_that_the_held_out_rounds_lack():
    def saving(seed, rounds):
        rng = np.random.default_rng(seed)
        bursts = (rng.random(rounds) < 0.005) * rng.exponential(200, rounds)
        trace = 100 + rng.normal(0, 5, rounds) + lfilter([1], [1, -0.7], bursts)
        tables = {"algorithm": {"kind": "mpc", "lookahead": 2}, "predictor": {"kind": "ewma"}}
        evidence = task_on(trace, 5.0, tables, screen=False).evidence
        return evidence.saving(*(evidence.hold_out({"predictor.rate": r}) for r in (0.1, 0.5)))

    truth = saving(1000, 600_000).mean
    intervals = [saving(seed, 3000) for seed in range(50)]
    assert np.mean([each.low <= truth <= each.high for each in intervals]) >= 0.9


def test_each_of_several_series_has_a_row_and_the_losers_are_named():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"large": 1e4 + 100 * rng.normal(size=600).cumsum()})
    frame["small"] = 100 + rng.normal(size=600)
    rate = {"low": 0.01, "high": 1.0, "default": 0.01}
    tables = {"algorithm": {"kind": "mpc"}, "predictor": {"kind": "ewma", "rate": rate}}
    study = task_on(frame, 0.0, tables, column=list(frame)).run(None, trials=8, **QUIET)
    large, small = study.findings["series"]
    assert large["saving"]["low"] > 0 > small["saving"]["high"]
    assert large["loss"] + small["loss"] == pytest.approx(rows_of(study)["tuned"]["loss"])
    assert any("1 of the 2 series do worse" in remark for remark in study.findings["remarks"])


@pytest.mark.parametrize(
    ("incumbent", "first"),
    [
        ({}, "Keep the incumbent"),
        ({"tables": {"predictor": {"kind": "ewma", "rate": 0.01}}}, "Deploy the"),
        ({"switching_cost": 1e4}, "Deploy the"),
    ],
)
def test_the_verdict_says_whether_to_replace_the_incumbent(incumbent, first, tmp_path):
    task_on(daily_load(720), **incumbent).controller({}).save(tmp_path / "live.json")
    np.savetxt(tmp_path / "newer.csv", daily_load(720, seed=1))
    options = ["--switching-cost", 10, "--trials", 1, "--store", tmp_path, "--json"]
    done = command("run", tmp_path / "newer.csv", *options, "--incumbent", tmp_path / "live.json")
    result = done.json
    assert result["verdict"].startswith(first)
    assert ("Replace the incumbent" in result["verdict"]) == (first == "Deploy the")
    assert (result["held_out"]["incumbent"] > 1.5 * result["held_out"]["default"]) == bool(
        incumbent
    )
    designs = (
        Controller.load(path).design for path in (result["controller"], tmp_path / "live.json")
    )
    assert (next(designs) == next(designs)) == (not incumbent)


def test_an_incumbent_of_another_problem_is_refused_before_any_trial(tmp_path):
    pair = np.c_[daily_load(), daily_load(seed=1)]
    task_on(pair).controller({}).save(tmp_path / "live.json")
    with pytest.raises(tuner.InputError, match="another number of series"):
        task_on(daily_load(), incumbent=str(tmp_path / "live.json"))


def test_a_controller_warns_once_when_its_cost_is_far_above_the_verdicts(tmp_path):
    study = task_on(daily_load(720)).run(tmp_path, trials=1, **QUIET)
    controller, usual = Controller.load(study.folder / "controller.json"), daily_load(1200)[720:]
    assert serve(controller, usual)[1] == []
    notes = serve(controller, usual + np.random.default_rng(0).normal(0, 15, 480))[1]
    assert sum("far above" in note for note in notes) == 1


def test_a_controllers_state_does_not_grow(tmp_path):
    live, sizes = task_on(daily_load(640), under_weight=5).controller({}), []
    for _ in range(2):
        for reading in daily_load(832)[640:]:
            live.step(reading)
        live.save(tmp_path / "c.json")
        sizes.append((tmp_path / "c.json").read_text().count(","))
    assert sizes[0] == sizes[1]


def test_the_command_takes_times_and_names_what_it_sets_aside(tmp_path):
    times = pd.date_range("2024-03-01", periods=480, freq="h")
    frame = pd.DataFrame({"time": times, "load": daily_load()})
    task_on(frame, missing=["offline"]).controller({}).save(tmp_path / "c.json")
    lines = [
        "2024-03-21 00:00:00,100",
        "2024-03-21T01:00 offline",
        '{"time": "2024-03-21T04:00", "observation": 1700000000}',
        "1710997200;130",
        "2024-03-21T05:00,131",
    ]
    arguments = [sys.executable, "-m", "tuner", "control", tmp_path / "c.json", "--json"]
    done = subprocess.run(
        arguments, input="\n".join(lines), text=True, capture_output=True, check=True
    )
    hours = [json.loads(answer)["time"][11:13] for answer in done.stdout.splitlines()]
    assert hours == ["01", "02", "05", "06", "06"]
    for words in ("2 rounds before", "1700000000 is set aside", "repeats the last round"):
        assert words in done.stderr
