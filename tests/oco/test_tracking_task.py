from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view

import oco_core
import tuner
from tests.cli.running import daily_load
from tuner.findings import Findings
from tuner.studyfile.document import StudyFile


def tracking(values, *, algorithm=(), predictor=(), tables=(), **problem):
    return tuner.load(
        {
            "problem": {"trace": values, "switching_cost": 10.0, **problem},
            "algorithm": dict(algorithm),
            "predictor": dict(predictor),
            **dict(tables),
        }
    )


def tuned(task, trials):
    study = task.run(None, trials=trials, progress=False)
    return study, Findings.model_validate(study.findings)


@pytest.mark.parametrize("kinds", [["holt-winters", "ridge", "perfect"], ["supplied", "corrected"]])
def test_the_search_never_sees_the_held_out_rounds(kinds):
    def history(change):
        frame = pd.DataFrame({"y": daily_load(), "forecast": daily_load(seed=1)})
        frame.iloc[360:] += change
        tables = {"forecast": {"column": "forecast", "lead": 12}}
        task = tracking(frame, column="y", predictor={"kind": kinds}, tables=tables)
        study, findings = tuned(task, 8)
        return [(t.params, t.value, t.metrics) for t in study.trials], findings.rows

    (trials, rows), (other_trials, other_rows) = history(0), history(500)
    assert trials == other_trials
    assert [row.params for row in rows] == [row.params for row in other_rows]
    assert rows[0].loss != other_rows[0].loss


def test_the_loss_is_about_the_geometric_mean_of_the_folds_costs():
    y = daily_load() * np.linspace(1, 3, 480)
    task = tracking(y, switching_cost=0.0, warm_up=40, predictor={"kind": "last-value"})
    folds = (np.diff(y)[39:359] ** 2 / 2).reshape(4, 80).mean(1)
    floor = folds.mean() / 100
    assert task.evaluate({}) == pytest.approx(scipy.stats.gmean(folds + floor) - floor)


def test_the_same_study_in_other_units_has_the_same_losses():
    small = tracking(daily_load())
    large = tracking(daily_load() * 1e9, switching_cost=1e10)
    assert large.defaults == small.defaults
    for params in [small.defaults, *small.starts]:
        assert large.evaluate(params) == pytest.approx(small.evaluate(params) * 1e18, rel=1e-6)


def test_the_verdict_says_when_tuning_helped():
    slow = {"kind": "ewma", "rate": {"low": 0.01, "high": 1.0, "default": 0.01}}
    _, findings = tuned(tracking(daily_load(), algorithm={"kind": "mpc"}, predictor=slow), 12)
    assert findings.headline.startswith("Use the tuned setting, mpc with ewma. Tuning helped.")
    assert findings.rows[1].saving.low > 0


def test_the_verdict_says_when_the_winner_does_worse_and_saves_what_beat_it(tmp_path):
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(0, 1, 300), np.cumsum(rng.normal(0, 1, 100))]  # Noise, and then a drift.
    fast = {"kind": "ewma", "rate": {"low": 0.001, "high": 1.0, "default": 1.0}}
    fixed = {"kind": "mpc", "lookahead": 4, "caution": 1.0}
    task = tracking(
        y + np.r_[np.zeros(300), np.full(100, 30)],
        switching_cost=0.0,
        algorithm=fixed,
        predictor=fast,
    )
    study = task.run(tmp_path, trials=8, progress=False, report=False)
    assert "Tuning did not help: the winner does worse" in study.findings["headline"]
    assert "does best, so prefer it" in study.findings["remarks"][0]
    saved = oco_core.Controller.load(study.folder / "controller-baseline.json")
    best = min(study.findings["rows"][:-2], key=lambda row: row["loss"])
    assert saved.decision == task.controller(best["params"]).decision


def test_a_resumed_study_keeps_no_controller_that_its_verdict_does_not_name(tmp_path):
    task = tracking(daily_load(), predictor={"kind": "perfect"})  # which no baseline beats
    options = {"progress": False, "report": False}
    folder = task.run(tmp_path, trials=1, **options).folder
    for name in ("controller-baseline.json", "controller-mine.json"):
        (folder / name).write_text("{}")
    task.run(tmp_path, trials=2, **options)
    assert [file.name for file in folder.glob("controller-*")] == ["controller-mine.json"]


def test_a_controller_on_perfect_forecasts_takes_the_true_values_live():
    task = tracking(daily_load(), switching_cost=0.0, predictor={"kind": "perfect"})
    assert task.controller({}).step(100.0, forecast=[7.0, 9.0]) == pytest.approx(7.0)


def test_a_constant_trace_costs_nothing_and_tuning_cannot_help():
    _, findings = tuned(tracking(np.full(100, 5.0)), 6)
    assert findings.headline.startswith("Use the default. Tuning did not help")
    assert findings.rows[0].loss == pytest.approx(0, abs=1e-12)


def test_tuning_on_forecast_error_finds_the_steady_kalman_gain():
    walk = {"kind": "state-space", "transition": 1.0, "output": 1.0, "state_covariance": 0.25}
    task = tuner.load(
        {
            "problem": {"switching_cost": 1.0, "tune_on": "forecast-error"},
            "noise": {**walk, "sd": 1.0, "rounds": 2000, "scenarios": 16},
            "predictor": {"kind": "ewma"},
        }
    )
    assert list(task.space) == ["predictor.rate"]
    variance = (0.25 + (0.25**2 + 4 * 0.25) ** 0.5) / 2
    best = tuner.minimize(task.evaluate, task.space, trials=14, store=None, progress=False).best
    assert best.params["predictor.rate"] == pytest.approx(variance / (variance + 1), abs=0.02)


def test_cross_validation_leaves_only_the_algorithm_to_search():
    task = tracking(daily_load(), tune_on="cross-validation", predictor={"kind": "ridge"})
    assert task.space
    assert all(name.startswith("algorithm.") for name in task.space)


def test_fresh_scenarios_judge_and_the_excess_stays_under_the_bound():
    task = tuner.load(
        {
            "problem": {"switching_cost": 2.0, "initial": 0.0, "warm_up": 0},
            "noise": {"kind": "ar", "ar": 0.9, "rounds": 120, "scenarios": 8},
            "algorithm": {"kind": "afhc", "caution": 1.0},
        }
    )
    assert not np.isin(task.family.split.held_out.signal, task.family.split.tuning.signal).any()
    _, findings = tuned(task, 6)
    theory = findings.figures["theory"]
    assert 0 < findings.figures["excess_per_round"]["mean"] < theory["afhc_bound"]
    assert findings.rows[0].loss > theory["lower_bound"] == 0.5


def test_a_trace_stays_the_truth_and_forecasts_err_about_it_as_stated():
    y = daily_load(200)
    noise = {"kind": "ar", "ar": 0.5, "sd": 2.0, "scenarios": 100, "held_out_scenarios": 8}
    task = tracking(y, algorithm={"kind": "afhc", "caution": 1.0}, tables={"noise": noise})
    whole = task.family.split.whole
    assert (whole.signal[..., 0].numpy() == y).all()
    errors = whole.outside(0, 190, 3)[..., 0].numpy() - sliding_window_view(y, 3)[:190]
    # 19,000 errors at each lead put the variances within 1% or so.
    np.testing.assert_allclose(errors.var((0, 1)), [4, 5, 5.25], rtol=0.04)
    _, findings = tuned(task, 2)
    assert (
        0 < findings.figures["excess_per_round"]["mean"] < findings.figures["theory"]["afhc_bound"]
    )


def test_the_lower_bound_is_given_only_where_shocks_move_the_signal():
    def verdict(**keys):
        noise = {"kind": "independent", "sd": 50.0, "scenarios": 2, **keys}
        task = tracking(daily_load(96), predictor={"kind": "ewma"}, tables={"noise": noise})
        _, findings = tuned(task, 1)
        return findings.rows[0].loss, findings.figures["theory"].get("lower_bound"), task.notes

    loss, bound, notes = verdict(trace_is="base")
    assert loss > bound == 50**2 / 2
    assert not any("trace_is" in note for note in notes)
    loss, bound, notes = verdict()
    assert loss < 50**2 / 2
    assert bound is None
    assert any("trace_is" in note for note in notes)


@pytest.mark.parametrize(
    "tables",
    [
        {"noise": {"kind": "independent", "sd": 50.0, "trace_is": "base", "scenarios": 2}},
        {"noise": {"kind": "fitted", "rounds": 50, "scenarios": 2}},
        {"noise": {"kind": "fitted", "scenarios": 2}, "forecast": {"column": "f", "lead": 4}},
    ],
)
def test_the_saved_controller_has_seen_the_trace_and_not_a_scenario(tables):
    frame = pd.DataFrame({"y": daily_load(96), "f": daily_load(96, seed=1)})
    kinds = {"kind": ["last-value", "supplied"]}
    task = tracking(frame, column="y", switching_cost=0.0, predictor=kinds, tables=tables)
    for kind in kinds["kind"]:
        controller = task.controller({"predictor.kind": kind})
        assert (controller.rounds, controller.decision) == (96, pytest.approx(frame.y[95]))


def test_the_shipped_study_shows_that_tuning_on_cost_beats_tuning_on_forecast_error():
    file = StudyFile.read(Path(__file__).parents[2] / "studies/cost-against-forecast-error.toml")
    outcomes = []
    for goal in file.table("sweep")["problem"]["tune_on"]:
        task = tuner.load(file.with_values({"sweep": None, "problem.tune_on": goal}))
        study = tuner.minimize(task.evaluate, task.space, trials=8, store=None, progress=False)
        outcomes.append(task.evidence.hold_out(study.best.params))
    assert task.evidence.saving(*outcomes).low > 0.1 * outcomes[0].loss


def test_on_elec_equip_the_verdict_holds_least_squares_and_time_folds():
    from statsmodels.datasets import elec_equip

    y = elec_equip.load_pandas().data.iloc[:, 0]
    later = len(y["2008":])
    task = tracking(y, warm_up=len(y[:"1997"]), held_out=later / len(y))
    _, findings = tuned(task, 16)
    rows = {row.key: row for row in findings.rows}
    assert "from 2008-01-01" in findings.judged_on
    assert rows["least_squares"].params["predictor.season"] == 12
    assert any("of 4 stretches" in remark for remark in findings.remarks)
    assert ("Tuning helped." in findings.headline) == (rows["default"].saving.low > 0)


def test_no_corner_of_the_default_holt_winters_ranges_explodes():
    y = daily_load(4000)
    task = tracking(y, predictor={"kind": "holt-winters", "season": 24})
    rates = {name: task.space[name] for name in task.space if name.startswith("predictor.")}
    corners = product(*((rate.low, rate.high) for rate in rates.values()))
    outcomes = task.measure([dict(zip(rates, corner, strict=True)) for corner in corners])
    assert len(outcomes) == 16
    assert max(outcome.value for outcome in outcomes) < y.var() / 2  # what never moving costs


def test_a_cheap_look_is_a_prefix_of_the_tuning_rounds():
    y, settings = daily_load(), {"warm_up": 40, "predictor": {"kind": "ewma"}}
    (look,) = tracking(y, **settings).measure([{}], share=0.25)
    assert look.value == pytest.approx(tracking(y[:160], **settings).evaluate({}))


def test_an_unknown_parameter_is_refused_by_name():
    with pytest.raises(tuner.InputError, match=r"algorithm\.lookahead"):
        tracking(daily_load()).evaluate({"algorithm.lookahed": 3})


def test_a_short_window_is_trapped_for_longer_the_longer_the_horizon():
    def worst_ratio(rounds):
        problem = {"kind": "adversarial", "switching_cost": 1.0, "rounds": rounds}
        algorithm = {"kind": "mpc", "lookahead": 1, "caution": 1.0}
        return tuner.load({"problem": problem, "algorithm": algorithm}).evaluate({})

    # On a step of 1 the window never moves and pays 1/2 a round; the optimum pays under 1 in all.
    assert worst_ratio(50) >= 25
    assert worst_ratio(200) >= 100


def test_a_saved_controller_keeps_every_forecast_issued_so_far():
    frame = pd.DataFrame({"y": daily_load(110), "forecast": daily_load(110, seed=1)})
    frame.loc[100:, "y"] = np.nan
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=110, freq="h"))
    task = tracking(
        frame,
        column="y",
        until="2024-01-05 03:00",
        switching_cost=0.0,
        algorithm={"kind": "mpc", "lookahead": 2},
        tables={"forecast": {"column": "forecast", "lead": 8}},
    )
    controller = task.controller({})
    decisions = [controller.decision, *(controller.step(100.0) for _ in range(6))]
    assert decisions == pytest.approx(frame["forecast"][controller.rounds - 6 :][:7].tolist())


def test_the_verdict_names_the_lookaheads_that_tie():
    def ties(switching_cost):
        task = tracking(daily_load(), switching_cost=switching_cost, predictor={"kind": "perfect"})
        remarks = task.evidence.remarks(task.setting({"algorithm.lookahead": 24}))
        return next(remark for remark in remarks if "tie" in remark)

    assert "lookaheads 1 to 48 tie" in ties(0.0)  # Free moves leave nothing to plan for.
    assert "lookaheads 1 to" not in ties(30.0)


@pytest.mark.parametrize(("upper", "said"), [(1.0, True), (1e6, False)])
def test_a_bound_that_leaves_nothing_to_decide_is_pointed_out(upper, said):
    task = tracking(daily_load(), upper=upper, predictor={"kind": "ewma"})
    remarks = " ".join(task.evidence.remarks(task.setting({})))
    assert ("sits at upper = 1.0 in 100%" in remarks) == said
