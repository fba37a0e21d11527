"""A capacity study as an operator meets it: the verdict, the controller, and bad input."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tuner
from oco_core import Controller
from tests.cli.running import daily_load
from tests.cli.running import tuner as command

ROUNDS, HELD_OUT = 1200, 300
COSTS = {"kind": "capacity", "unit_capacity": 10.0, "start_cost": 1.0, "delay": 2, "lower": 1}
GOALS = {"priced": {"shortfall_cost": 2.5}, "limited": {"max_shortfall_rate": 0.02}}


def frame(load, **columns):
    times = pd.date_range("2024-01-01", periods=len(load), freq="h")
    return pd.DataFrame({"time": times, "load": load, **columns})


def task(load=None, tables=None, **problem):
    trace = frame(daily_load(ROUNDS)) if load is None else load
    problem = {"trace": trace, "column": "load", **COSTS, **problem}
    return tuner.load({"name": "servers", "problem": problem, **(tables or {})})


def rows(study):
    return {row["key"]: row for row in study.findings["rows"]}


def bill(orders, load, shortfall_cost=0.0):
    """The held-out figures of `orders`, from the definition."""
    serving = pd.Series(orders).rolling(3, min_periods=1).min().to_numpy()
    unserved = np.maximum(load - 10 * serving, 0)[-HELD_OUT:]
    units, starts = orders[-HELD_OUT:].sum(), np.maximum(np.diff(orders), 0)[-HELD_OUT:].sum()
    return {
        "cost_per_day": (units + starts + shortfall_cost * unserved.sum()) / (HELD_OUT / 24),
        "unit_hours": units,
        "starts": starts,
        "unserved": unserved.sum(),
        "rounds_short": (unserved > 0).sum(),
    }


@pytest.fixture(scope="module", params=GOALS)
def studied(request, tmp_path_factory):
    own = task(**GOALS[request.param], max_step_up=3, max_step_down=2, upper=16)
    return own, own.run(tmp_path_factory.mktemp("store"), trials=6, progress=False, mirror=False)


def test_the_verdict_is_in_the_operators_units_and_beats_the_tuned_rules(studied):
    study = studied[1]
    table, headline = rows(study), study.findings["headline"]
    ours = table[study.findings["recommended"]]
    assert headline.startswith("Deploy ")
    assert " a day and is short in " in headline
    assert all(ours["loss"] < table[rule]["loss"] for rule in ("reactive", "quantile", "constant"))
    assert table["optimum"]["loss"] < ours["loss"]
    assert {"capacity", "service_level"} <= {chart["key"] for chart in study.findings["charts"]}


def test_every_contender_keeps_the_limits_and_is_billed_by_the_definition(studied):
    own, study = studied
    for key in ("tuned", "default", "reactive", "quantile", "constant"):
        row = rows(study)[key]
        orders = own.family.decisions(row["params"], own.family.split.whole).flatten().numpy()
        assert (orders == orders.round()).all()
        assert 1 <= orders.min() <= orders.max() <= 16
        assert -2 <= np.diff(orders).min() <= np.diff(orders).max() <= 3
        expected = bill(orders, daily_load(ROUNDS), own.family.problem.shortfall_cost)
        assert {name: row["metrics"][name] for name in expected} == pytest.approx(expected)


def test_the_saved_controller_goes_on_as_a_simulation_of_the_longer_trace(studied, tmp_path):
    own, study = studied
    load, path = daily_load(ROUNDS + 60), tmp_path / "state.json"
    controller = Controller.load(study.folder / "controller.json")
    assert controller.time == pd.Timestamp("2024-01-01") + pd.Timedelta(hours=ROUNDS)
    live = [controller.decision]
    for number, reading in enumerate(load[ROUNDS:-1]):
        live.append(controller.step(reading))
        if number == 30:
            controller.save(path)
            controller = Controller.load(path)
    limits = {key: value for key, value in vars(own.family.problem).items() if key != "limits"}
    longer = task(frame(load), **limits).family
    params = rows(study)[study.findings["recommended"]]["params"]
    assert live == longer.decisions(params, longer.split.whole).flatten()[ROUNDS:].tolist()


def test_a_bad_live_reading_orders_no_units(studied):
    controller = Controller.load(studied[1].folder / "controller.json")
    with pytest.warns(UserWarning, match="set aside"):
        assert controller.step(1.7e9) <= 14


def test_the_users_own_rule_and_record_are_judged_too():
    load = daily_load(ROUNDS)
    ran = np.where(np.arange(ROUNDS) % 24 < 14, 16.0, 13.0)
    rule = {"kind": "reactive", "target_utilisation": 0.5, "window": 3}
    own = task(
        frame(load, replicas=ran), shortfall_cost=2.5, current_column="replicas", column=None
    )
    study = own.run(None, trials=3, progress=False)
    expected = bill(ran, load, 2.5)
    assert {name: rows(study)["as_run"]["metrics"][name] for name in expected} == pytest.approx(
        expected
    )
    assert "than what you ran" in study.findings["headline"]
    study = task(shortfall_cost=2.5, current_rule=rule).run(None, trials=3, progress=False)
    assert rows(study)["current"]["params"]["algorithm.target_utilisation"] == 0.5
    assert "than your rule" in study.findings["headline"]


def test_a_simple_rule_deploys_the_same_way(tmp_path):
    own = task(tables={"algorithm": {"kind": "reactive"}}, shortfall_cost=2.5)
    study = own.run(tmp_path, trials=5, progress=False, mirror=False)
    assert study.findings["headline"].startswith("Deploy the tuned setting, reactive, saved as")
    controller = Controller.load(study.folder / "controller.json")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        orders = [controller.step(250.0) for _ in range(5)]
    assert orders[-1] == np.ceil(25 / controller.algorithm.target_utilisation)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("max_shortfall_rate = 0.01\nupper = 11", "Raise upper to at least 14"),
        ("max_shortfall_rate = 1", "max_shortfall_rate"),
        ("max_shortfall_rate = 0.99", "write 0.01"),
        ("shortfall_cost = 2\ndelay = 300", "not in seconds"),
        ("shortfall_cost = 2\ncurrent_column = 'Load'", "is the load"),
        ("max_shortfall_rate = 0.01\ncurrent_rule = { kind = 'hedged-mpc' }", "reactive, quantile"),
        ("shortfall_cost = 0.05", "none is worth running"),
        ("", "set a service level"),
        ("shortfall_cost = 2\ndelay = 1.5", "delay"),
        ("shortfall_cost = 2\nlower = 5\nupper = 4", "above upper"),
        ("shortfall_cost = 2\nupper = 20\ninitial = 30", "between lower and upper"),
        ("shortfall_cost = 2\ncurrent_column = 'pods'", "pods"),
        ("shortfall_cost = 2\ncurrent_rule = { target = 0.5 }", "target_utilisation"),
        ("shortfall_cost = 2\ncurrent_rule = { window = [1, 2] }", "one value"),
    ],
)
def test_bad_input_gets_one_message_before_any_trial(keys, cause, tmp_path):
    frame(daily_load(ROUNDS)).to_csv(tmp_path / "load.csv", index=False)
    head = '[problem]\nkind = "capacity"\ntrace = "load.csv"\nunit_capacity = 10\n'
    (tmp_path / "s.toml").write_text(head + keys)
    done = command("run", tmp_path / "s.toml", "--store", tmp_path)
    assert done.code == 2
    assert cause in done.err
    assert "Traceback" not in done.err
    assert not list(tmp_path.rglob("journal.jsonl"))


def test_a_prometheus_export_gives_what_its_table_gives(tmp_path):
    load = daily_load(ROUNDS)
    values = [[1704067200 + 3600 * t, repr(float(y))] for t, y in enumerate(load)]
    result = [{"metric": {"__name__": "load"}, "values": values}]
    export = {"status": "success", "data": {"resultType": "matrix", "result": result}}
    (tmp_path / "load.json").write_text(json.dumps(export))
    problem = {"trace": tmp_path / "load.json", **COSTS, **GOALS["priced"]}
    exported = tuner.load({"name": "servers", "problem": problem})
    assert exported.evaluate({}) == task(**GOALS["priced"]).evaluate({})


def test_ordering_next_to_nothing_does_not_win_under_a_service_level():
    rng = np.random.default_rng(0)
    bursts = np.where(rng.random(ROUNDS) < 0.06, rng.uniform(100, 500, ROUNDS), 0.0)
    study = task(frame(bursts), max_shortfall_rate=0.01).run(None, trials=10, progress=False)
    for key in ("tuned", "quantile", "reactive", study.findings["recommended"]):
        assert rows(study)[key]["loss"] > 20


def test_a_slow_ramp_is_planned_far_enough_ahead_to_keep_the_service_level():
    hours = np.arange(3000)
    drift = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(0, 8, len(hours)))
    load = 1000 + 300 * np.sin(2 * np.pi * hours / 24) + drift
    own = task(frame(load), max_shortfall_rate=0.01, max_step_up=2, max_step_down=2)
    assert own.defaults["algorithm.lookahead"] >= 600 / 10 / 2
    assert own.evidence.hold_out({}).metrics["shortfall_rate"] <= 0.01


def test_when_the_held_out_rounds_break_the_level_the_verdict_names_one_that_kept_it(tmp_path):
    load = daily_load(ROUNDS) * np.where(np.arange(ROUNDS) < ROUNDS - 200, 1, 1.5)
    rule = {"kind": "constant", "units": 25}
    own = task(frame(load), max_shortfall_rate=0.005, current_rule=rule)
    study = own.run(tmp_path, trials=3, progress=False, mirror=False)
    table = rows(study)
    assert table[study.findings["recommended"]]["flaw"] == "short too often"
    kept = [row for key, row in table.items() if row["params"] and not row["flaw"]]
    cheapest = min(kept, key=lambda row: row["loss"])
    assert study.findings["remarks"][0].startswith(f'"{cheapest["label"]}" is the cheapest')
    saved = Controller.load(study.folder / "controller-baseline.json")
    assert saved.algorithm.kind == cheapest["params"]["algorithm.kind"]
    saving = table["constant"]["saving"]
    assert saving["low"] < saving["mean"] < saving["high"]


def test_an_incumbent_that_is_short_far_more_often_is_replaced(tmp_path):
    load = daily_load(ROUNDS) * np.where(np.arange(ROUNDS) < ROUNDS - 200, 1, 1.5)
    old = task(tables={"algorithm": {"kind": "constant", "units": 12}}, max_shortfall_rate=0.005)
    old.controller({}).save(tmp_path / "old.json")
    own = task(frame(load), max_shortfall_rate=0.005, incumbent=tmp_path / "old.json")
    assert "Replace the incumbent" in own.run(None, trials=3, progress=False).findings["headline"]
