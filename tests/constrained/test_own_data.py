"""Studies on a user's table, and on a user's own functions."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from sklearn.linear_model import ElasticNet, LogisticRegression

import tuner
from oco_core import Controller
from tests.constrained.problems import COSTS, linear
from tuner.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal([50, 0, -3], [10, 1, 0.1], (120, 3))
Y = X @ [0.1, -1, 4] + RNG.normal(0, 0.5, 120)
TABLE = pd.DataFrame(X, columns=["age", "dose", "level"]).assign(y=Y)
LABELS = Y + RNG.normal(0, 1, 120) > np.median(Y)


def learning(kind="regression", trace=TABLE, algorithm=None, **keys):
    problem = {"kind": kind, "trace": trace, "target": "y", **keys}
    return tuner.load({"problem": problem, "algorithm": algorithm or {}})


def best(task):
    return task.family.scorer(task.family.split.whole).statics[0]


def test_the_best_regression_is_scikit_learns_elastic_net():
    theirs = ElasticNet(0.3, l1_ratio=1 / 3, tol=1e-12).fit(X, Y)
    ours = best(learning(l1=0.1, l2=0.2, standardise=False))
    np.testing.assert_allclose(ours.action, [*theirs.coef_, theirs.intercept_], atol=1e-5)


def test_the_best_classifier_is_scikit_learns_on_features_standardised_by_the_tuning_rows():
    Z = (X - X[:90].mean(0)) / X[:90].std(0)
    theirs = LogisticRegression(C=1 / (0.05 * 120), tol=1e-12).fit(Z, LABELS)
    ours = best(learning("classification", TABLE.assign(y=LABELS), l2=0.05))
    np.testing.assert_allclose(ours.action, [*theirs.coef_[0], *theirs.intercept_], atol=1e-5)


@pytest.mark.parametrize(
    ("negative", "positive", "named"),
    [
        (0, 1, None),
        (-1, 1, None),
        ("No", "YES", None),
        ("B", "M", "m"),
        (2, 1, 1),
        (False, True, True),
    ],
)
def test_classes_may_be_written_in_any_way(negative, positive, named, tmp_path):
    TABLE.assign(y=np.where(LABELS, positive, negative)).to_csv(tmp_path / "t.csv", index=False)
    task = learning("classification", str(tmp_path / "t.csv"), positive=named)
    np.testing.assert_array_equal(task.family.split.whole.signal[0, :, -1], LABELS)


def test_a_table_as_people_save_it_gives_the_clean_ones_rows(tmp_path):
    days = pd.date_range("2024-01-01", periods=120).strftime("%Y-%m-%d")
    messy = TABLE.assign(id=range(120), name=[f"case {k}" for k in range(120)], date=days)
    messy = messy.assign(site=["North", "south", "NORTH"] * 40, month=np.arange(120) % 12 + 1)
    messy[::-1].to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    task = learning(trace=str(tmp_path / "t.csv"))
    assert task.family.split.trace.columns == ("age", "dose", "level", "month", "site = south", "y")
    expected = np.c_[X, messy["month"], [0, 1, 0] * 40, Y]
    np.testing.assert_allclose(task.family.split.whole.signal[0], expected)
    assert all(word in " ".join(task.notes) for word in ("'id'", "'name'", "Sorted"))


def test_none_is_a_value_in_a_column_of_text_unless_it_is_listed_as_missing(tmp_path):
    table = TABLE.assign(pool=["None", "Big", "?"] * 40, y=np.where(LABELS, "fraud", "none"))
    table.to_csv(path := str(tmp_path / "t.csv"), index=False)
    rows = learning("classification", path, positive="fraud").family.split.trace.values
    np.testing.assert_array_equal(rows[:, 3:], np.c_[[1, 0, np.nan] * 40, LABELS])
    task = learning("classification", path, positive="fraud", missing=["None"])
    np.testing.assert_array_equal(task.family.split.trace.values[:, 3], [np.nan, 1, np.nan] * 40)


def test_an_hour_beside_a_date_orders_the_rows_and_stays_a_feature(tmp_path):
    days = pd.date_range("2024-01-01", periods=5).repeat(24)
    table = TABLE.assign(date=days, hr=np.arange(120) % 24)
    table[::-1].to_csv(path := str(tmp_path / "t.csv"), index=False)
    np.testing.assert_allclose(
        learning(trace=path).family.split.trace.values, np.c_[X, table.hr, Y]
    )


def test_a_row_of_totals_does_not_make_row_numbers_a_feature(tmp_path):
    text = TABLE.rename_axis("id").to_csv() + "Total,1,2,3,4\n"
    (tmp_path / "t.csv").write_text(text)
    signal = learning(trace=str(tmp_path / "t.csv")).family.split.whole.signal[0]
    np.testing.assert_allclose(signal, TABLE)


def test_the_verdict_gives_the_error_and_the_weights_in_the_tables_units():
    task = learning(algorithm={"kind": "ons"})
    findings, _ = task.judge(study := task.run(None, trials=6, progress=False))
    figures, tuned = findings.figures, findings.rows[0]
    assert figures["rmse"] == pytest.approx((2 * tuned.metrics["cost"] / 30) ** 0.5)
    loss, last = task.family.problem.loss, task.simulate(study.best.params).decisions[-1]
    by_hand = X @ list(figures["weights"].values()) + figures["intercept"]
    np.testing.assert_allclose(loss.predict(last, X), by_hand)
    assert findings.loss_label == "regret per round" and "violation" not in tuned.metrics
    assert [chart.key for chart in findings.charts] == ["cumulative_regret"]


def goes_on_as_simulated(task, rows, folder):
    """A controller that is saved and loaded in every round, against the simulation."""
    family, path = task.family, folder / "saved" / "controller.json"
    path.parent.mkdir()
    algorithm, predictor = family.build({})
    begun = family.rollout(algorithm, predictor, family.split.whole.until(5).select(0))
    live = Controller(
        family.problem, algorithm, predictor, *begun[1:3], latest=family.split.whole.signal[0, 4]
    )
    decisions = []
    for row in rows[5:12]:
        live.save(path)
        live = Controller.load(path)
        decisions.append(live.decision)
        live.step(row)
    np.testing.assert_allclose(decisions, task.simulate({}).decisions[5:12], atol=1e-8)


@pytest.mark.parametrize("kind", ["adagrad", "ons"])
def test_a_saved_learner_takes_raw_rows_with_gaps(kind, tmp_path):
    gaps = TABLE.copy()
    gaps.loc[6, "age"], gaps.loc[8, "y"] = np.nan, np.nan
    task = learning(trace=gaps, algorithm={"kind": kind}, loss="huber", l1=0.01)
    goes_on_as_simulated(task, gaps.to_numpy(), tmp_path)
    decisions = task.simulate({}).decisions
    assert (decisions[8] == decisions[9]).all() and (decisions[6] != decisions[7]).any()


@pytest.mark.parametrize(
    ("kind", "keys", "cause"),
    [
        ("regression", {"target": None}, "set `target`"),
        ("regression", {"target": "z"}, "no column 'z'"),
        ("regression", {"column": ["age", "y"]}, "is the target"),
        ("regression", {"trace": TABLE.assign(y=["a", "b"] * 60)}, "classification"),
        ("regression", {"trace": TABLE[["y"]]}, "no column to predict from"),
        ("regression", {"loss": "hinge"}, "'squared', 'absolute' or 'huber'"),
        ("regression", {"huber_delta": 2}, 'needs loss = "huber"'),
        ("regression", {"drift": 0.1}, "no use with a trace"),
        ("regression", {"time_step": "1h"}, "each row is a round"),
        ("classification", {}, "Set `positive`"),
        ("classification", {"trace": TABLE.assign(y=np.arange(120) > 100)}, "shuffle = true"),
        ("neyman-pearson", {"trace": TABLE.assign(y=LABELS)}, "one column of scores"),
    ],
)
def test_a_table_that_cannot_work_is_refused_at_load(kind, keys, cause):
    with pytest.raises(InputError, match=cause):
        learning(kind, **keys)


def test_of_a_large_table_only_the_steepest_rows_are_probed_for_the_gradient_bound(monkeypatch):
    table = TABLE.copy()
    table.loc[70] *= 5
    whole = learning(trace=table).family.problem.gradient_bound
    monkeypatch.setattr("tuner.oco.constrained.setup.MAX_PROBED_VALUES", 100)
    assert learning(trace=table).family.problem.gradient_bound == pytest.approx(whole)


def test_a_sorted_table_can_be_shuffled():
    task = learning("classification", TABLE.assign(y=np.arange(120) > 100), shuffle=True)
    signal = task.family.split.whole.signal[0]
    assert sorted(signal[signal[:, -1] == 1, 0].tolist()) == sorted(X[101:, 0])


@pytest.mark.parametrize("batch", [1, 8])
def test_the_best_test_on_a_table_keeps_its_false_alarms_over_all_rows(batch):
    table = pd.DataFrame({"score": Y, "y": LABELS})
    task = learning("neyman-pearson", table, false_alarms=0.1, bins=5, batch=batch)
    bins = np.searchsorted(task.family.keys._edges, Y)
    p, q = (np.bincount(bins[own], minlength=5) / own.sum() for own in (LABELS, ~LABELS))
    misses = scipy.optimize.linprog(p, [-q], [-0.9], bounds=(0, 1)).fun
    action = best(task).action.numpy()
    assert (p @ action, 1 - q @ action) == pytest.approx((misses, 0.1), abs=1e-7)


def test_routing_takes_the_links_delays_and_capacities_from_a_table():
    delays = RNG.uniform(1, 2, (40, 3))
    table = pd.DataFrame(delays, columns=["c", "a", "b"]).assign(room=RNG.uniform(0.5, 0.9, 40))
    table.loc[7, "b"] = np.nan
    keys = {"capacity": {"a": "room", "b": 0.8, "c": 0.6}, "paths": [["a", "b"], ["c"]]}
    family = tuner.load({"problem": {"kind": "routing", "trace": table, **keys}}).family
    table = table.ffill()
    expected = np.c_[table.a + table.b, table.c, table.room, np.tile([0.8, 0.6], (40, 1))]
    np.testing.assert_allclose(family.split.whole.signal[0], expected)
    assert family.problem.varying == "limits"


def portfolio(**keys):
    problem = {"kind": "portfolio", "rounds": 300, "scenarios": 1, "warm_up": 20, **keys}
    return tuner.load({"problem": problem})


def test_a_portfolio_pays_for_each_change_of_weights_and_may_have_no_limits():
    task = portfolio(max_variance=False, max_covariance=False, transaction_cost=0.01)
    simulation, returns = task.simulate({}), task.family.split.whole.signal[0].numpy()
    x = simulation.decisions
    cost = 0.01 * abs(np.diff(x[19:], axis=0)).sum() - np.log1p((x * returns)[20:].sum(1)).sum()
    assert simulation.metrics["cost"] == pytest.approx(cost)
    assert task.measure([{}])[0].metrics["cost"] == pytest.approx(cost)
    assert task.family.names == [] and "algorithm.penalty" not in task.space
    assert portfolio(max_variance=False, max_covariance=1e-4).family.names == [
        "covariance with asset 1"
    ]


def test_limits_that_no_action_meets_in_every_round_can_be_judged_on_average():
    frame = pd.DataFrame({"x": COSTS[:, 0], "y": COSTS[:, 1], "cap": [-3, 4] * 24})
    with pytest.raises(InputError, match="set on_average = true"):
        linear(trace=frame, b=["cap"])
    task = linear({"step": 0.3}, trace=frame, b=["cap"], on_average=True)
    metrics = task.simulate({}).metrics
    least = scipy.optimize.linprog(COSTS.sum(0), [[1, 1]], [0.5], bounds=(-1, 1))
    assert metrics["static_cost"] == pytest.approx(least.fun)
    assert metrics["shadow_prices"] == pytest.approx(-least.ineqlin.marginals)
    assert task.setting({})["algorithm.kind"] == "yu-neely-wei"

    cheat, (price,) = {"algorithm.penalty": 1e-6}, task.family.prices.tolist()
    (trial,), held_out = task.measure([cheat]), task.evidence.hold_out(cheat)
    assert trial.metrics["net_violation"] > 0 and price > metrics["shadow_prices"][0] / 48
    for value, sums in (36 * trial.value, trial.metrics), (12 * held_out.loss, held_out.metrics):
        assert value == pytest.approx(sums["regret"] + price * sums["net_violation"])


def test_dynamic_regret_is_a_metric_the_goal_and_an_objective():
    # The cost changes sign once, so a path of length 1 can go half of the way across.
    costs, keys = np.repeat([[1.0], [-1.0]], 20, 0), {"A": None, "b": None}
    metrics = linear(trace=costs, path_length=1, **keys).simulate({}).metrics
    assert metrics["dynamic_cost"] == pytest.approx(-20)
    assert metrics["dynamic_regret"] == pytest.approx(metrics["cost"] + 20)

    head = {"objectives": ["violation", "dynamic_regret"]}
    task = linear({"kind": "ader"}, tables=head, path_length=4)
    (trial,) = task.measure([{}])
    assert (
        36 * trial.value
        == pytest.approx(trial.metrics["dynamic_regret"])
        != trial.metrics["regret"]
    )
    findings, _ = task.judge(task.run(None, trials=3, progress=False))
    assert findings.rows[-1].label == "best moving action"
    assert findings.rows[-1].loss == pytest.approx(0, abs=1e-7) and findings.rows[-2].loss > 0
    with pytest.raises(InputError, match="needs path_length"):
        linear(tables=head)


def test_a_decay_is_searched_only_if_it_is_given_a_range():
    assert list(linear().space) == ["algorithm.step", "algorithm.penalty"]
    task = linear({"step_decay": {"low": 0, "high": 1}})
    assert not task.space["algorithm.step_decay"].log
    assert (
        task.evaluate({}) == linear().evaluate({}) != task.evaluate({"algorithm.step_decay": 0.5})
    )


OWN = """
from dataclasses import dataclass
import numpy as np
from oco_core.constrained import Box, ConstraintFunction, Loss
from tuner.oco.constrained import ConstrainedProblem, Model

@dataclass(frozen=True)
class Miss(Loss):
    def value(self, x, observed):
        return (x - observed).abs().sum()

@dataclass(frozen=True)
class Fixed(ConstraintFunction):
    sign: float

    def value(self, x):
        return self.sign * x.norm() - 0.5

@dataclass(frozen=True)
class Varying(ConstraintFunction):
    def value(self, x, observed):
        return x.norm() - observed[2]

class Dosing(ConstrainedProblem):
    varying: bool = False
    sign: float = 1.0

    def model(self, seen):
        box = Box(seen.new_zeros(2), seen.new_ones(2))
        return Model(box, Varying() if self.varying else Fixed(self.sign), Miss(), features=2)

    def draw(self, rng):
        limits = np.resize([0.7, 0.5, np.nan], (self.rounds, int(self.varying)))
        return np.c_[rng.normal(0.9, 0.05, (self.rounds, 2)), limits]
"""


def own(folder, algorithm=None, **keys):
    (folder / "own.py").write_text(OWN)
    problem = {
        "kind": f"{folder}/own.py:Dosing",
        "rounds": 12,
        "scenarios": 1,
        "held_out_scenarios": 2,
    }
    return tuner.load({"problem": problem | keys, "algorithm": algorithm or {}})


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("kind", ["sinha-vaze", "predictive-queue"])
def test_ones_own_functions_run_in_a_study_and_in_its_saved_controller(kind, varying, tmp_path):
    task = own(tmp_path, {"kind": kind}, varying=varying)
    signal = task.family.split.whole.signal[0].numpy()
    # The best action is (0.5, 0.5) / sqrt 2, and a unit more of the limit saves sqrt 2 a round.
    assert best(task).cost == pytest.approx(signal[:, :2].sum() - 12 * 0.5**0.5)
    assert best(task).shadow_prices.item() == pytest.approx(12 * 2**0.5, rel=1e-4)
    assert task.family.prices.item() > 2**0.5
    goes_on_as_simulated(task, signal, tmp_path)


def test_ones_own_constraint_is_charged_at_a_stated_price(tmp_path):
    (trial,) = own(tmp_path, violation_price=3.0).measure([{}])
    regret, violation = trial.metrics["regret"], trial.metrics["violation"]
    assert violation > 0 and 12 * trial.value == pytest.approx(regret + 3 * violation)


def test_a_study_of_ones_own_functions_reaches_a_verdict_or_is_refused_by_name(tmp_path):
    study = own(tmp_path).run(None, trials=3, progress=False)
    assert not any(row["error"] for row in study.findings["rows"])
    with pytest.raises(InputError, match="Fixed is not convex"):
        own(tmp_path, sign=-1)
