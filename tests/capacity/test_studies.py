"""A capacity study as an operator meets it: the verdict, the controller, and bad input."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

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
    own = task(frame(load, replicas=ran), shortfall_cost=2.5, current_column="replicas")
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
