import csv
import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from scipy import stats

import tuner
from tests.cli.running import daily_load
from tests.compare.files import held_out_losses, tracking
from tests.report.studies import Parsed
from tuner.cli.main import main
from tuner.compare import compare
from tuner.oco import verdict
from tuner.oco.contenders import Choice
from tuner.report.study_page import write_report
from tuner.results import Results


def paired(first, second):
    """The interval for losses (seeds, scenarios): two paired t-tests, with their margins joined."""
    first, second = np.broadcast_arrays(np.atleast_2d(first), np.atleast_2d(second))
    tests = [stats.ttest_rel(first.mean(at), second.mean(at)) for at in (0, 1)[: len(first)]]
    margin = np.linalg.norm([np.ptp(test.confidence_interval()) / 2 for test in tests])
    return pytest.approx((first - second).mean() + np.array([-margin, margin]))


def winners(file, entry):
    return np.stack([held_out_losses(file, search.tuned.params) for search in entry.searches])


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    return store, compare(tracking(), store, progress=False)


def test_each_search_gets_its_seed_the_budget_and_its_default_first(stored):
    store, comparison = stored
    for entry in comparison.boards[0].entries:
        studies = [Results.open(search.study, store) for search in entry.searches]
        assert [study.seed for study in studies] == [0, 1, 2] and studies[0].name == entry.study
        assert len({study.trials[0].value for study in studies}) == 1  # They see the same data.
        assert len({study.trials[2].value for study in studies}) == 3
        for study, search in zip(studies, entry.searches, strict=True):
            assert entry.trials == len(study.trials) == 3
            assert study.trials[0].params.items() <= entry.default.params.items()
            assert study.best.params.items() <= search.tuned.params.items()
            assert search.tuned.params["algorithm.kind"] == entry.kind


def test_intervals_cover_the_held_out_scenarios_and_the_search_seeds(stored):
    first, second = stored[1].boards[0].entries
    leader, rival = winners(tracking(), first), winners(tracking(), second)
    default = held_out_losses(tracking(), second.default.params)
    assert np.ptp((rival - leader).mean(1)) > 0
    assert first.tuned.loss == pytest.approx(leader.mean()) and leader.mean() < rival.mean()
    assert (second.tuned.behind.low, second.tuned.behind.high) == paired(rival, leader)
    assert (second.default.behind.low, second.default.behind.high) == paired(default, leader)
    assert (second.saved.low, second.saved.high) == paired(default, rival)
    row = stored[1].to_frame().iloc[0]
    assert [row[f"loss.seed_{seed}"] for seed in range(3)] == pytest.approx(leader.mean(1))


def test_with_one_seed_the_interval_is_a_paired_t_tests_and_the_caption_says_so():
    comparison = compare(tracking(), None, seeds=1, progress=False)
    first, second = comparison.boards[0].entries
    losses = winners(tracking(), second), winners(tracking(), first)
    assert (second.tuned.behind.low, second.tuned.behind.high) == paired(*losses)
    assert "leave out the luck of the search" in comparison.to_latex()


@pytest.mark.parametrize("seeds", [0, 101, 2.5, True])
def test_an_absurd_number_of_seeds_is_refused(seeds):
    with pytest.raises(tuner.InputError, match="whole number from 1 to 100"):
        compare(tracking(), None, seeds=seeds)


def test_the_pictures_show_the_tuned_settings_even_where_a_baseline_is_deployed():
    problem = {"trace": daily_load(400), "switching_cost": 1.0}
    study = {"trials": 2, "problem": problem, "algorithm": {"kind": ["mpc", "fhc"]}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdict, "choose", lambda *_: Choice(deploy="constant", rival="default"))
        (board,) = compare(study, None, seeds=2, progress=False).boards
    (chart,) = board.charts
    for entry, curve in zip(board.entries, chart.series, strict=True):
        excess = entry.tuned.loss - board.references["offline optimum"].loss
        assert (curve.label, curve.y[-1]) == (entry.kind, pytest.approx(100 * excess))


def test_a_contender_that_breaks_a_declared_limit_is_marked_and_last_though_cheaper():
    problem = {"kind": "capacity", "unit_capacity": 10.0, "max_shortfall_rate": 0.05}
    study = {
        "trials": 1,
        "problem": problem | {"trace": daily_load(400)},
        "algorithm": {"kind": ["constant", "reactive"], "units": 1, "target_utilisation": 0.5},
    }
    comparison = compare(study, None, progress=False)
    kept, broke = comparison.boards[0].entries
    assert (broke.kind, broke.rank, broke.within_limits) == ("constant", 2, False)
    assert kept.within_limits and broke.tuned.loss < kept.tuned.loss
    assert "| short too often |" in comparison.to_markdown()
    assert "constant broke a limit" in comparison.verdict[-1]


def test_the_page_links_to_reports_that_are_current_after_it_resumes(tmp_path):
    def run(trials):
        file = tracking(name="a b#c", algorithm__kind="mpc")
        return compare(file, tmp_path, trials=trials, seeds=2, progress=False, mirror=False)

    later = run(1).boards[0].entries[0].searches[1]
    write_report(Results.open(later.study, tmp_path))
    comparison = run(2)
    for page in (comparison.files[0], comparison.save(tmp_path / "elsewhere" / "board.html")):
        found = Parsed(page.read_text()).attributes
        links = {link for name, link in found if name == "href" and link.endswith(".html")}
        reports = [(page.parent / unquote(link)).read_text() for link in links]
        assert len(reports) == 2 and all("2 trials" in report for report in reports)


def test_a_latex_caption_has_the_scored_rounds_the_real_budget_and_the_oracle():
    problem = {"kind": "online-lp", "rounds": 50, "warm_up": 5, "hint_error": 1.0}
    study = {
        "trials": 2,
        "problem": problem | {"scenarios": 2, "held_out_scenarios": 3},
        "algorithm": {"kind": ["predictive-queue", "ogd"]},
    }
    comparison = compare(study, None, seeds=2, progress=False)
    caption = next(line for line in comparison.to_latex().splitlines() if "caption" in line)
    assert "After 2 trials each, on 3 fresh scenarios of 45 rounds after a warm-up of 5." in caption
    assert "mean of 2 searches" in caption
    assert "Oracle hints, made from the true costs, were given to predictive-queue." in caption


def test_tuning_on_forecast_error_reports_it_on_the_held_out_scenarios():
    file = tracking(
        algorithm={"kind": "mpc", "lookahead": 2},
        predictor__kind=["last-value", "ewma"],
        problem__tune_on="forecast-error",
    )
    comparison = compare(file, None, seeds=1, progress=False)
    signal = tuner.load(file).family.split.held_out.signal[..., 0].numpy()
    last = np.hstack([signal[:, :1], signal[:, :-1]])
    errors = (last - signal) ** 2
    errors[:, :-1] = (errors[:, :-1] + (last[:, :-1] - signal[:, 1:]) ** 2) / 2
    found = comparison.boards[0].entry("last-value").tuned.metrics["forecast_error"]
    assert found == pytest.approx(errors.mean())
    assert "| squared forecast error |" in comparison.to_markdown()


def test_it_resumes_and_owns_up_to_unequal_budgets(stored):
    store, before = stored
    started = Results.open("small/mpc", store).trials[0].started
    again = compare(tracking(), store, trials=2, progress=False)
    assert Results.open("small/mpc", store).trials[0].started == started
    assert again.boards == before.boards
    assert "For equal budgets, ask for 3 trials." in again.verdict[-1]
    assert "After 3 trials each" in again.to_latex()


def test_algorithms_that_act_alike_tie_and_a_key_goes_only_to_those_that_take_it():
    table = {"kind": ["mpc", "afhc", "chc"], "lookahead": 1, "caution": 1.0, "commitment": 1}
    comparison = compare(tracking(algorithm=table, predictor__rate=0.5), None, progress=False)
    assert [entry.rank for entry in comparison.boards[0].entries] == [1, 1, 1]
    assert "tie for first place" in comparison.verdict[0]


def test_predictors_are_compared_when_only_they_are_listed():
    file = tracking(algorithm__kind="mpc", predictor__kind=["last-value", "perfect"])
    comparison = compare(file, None, progress=False)
    assert comparison.by == "predictor"
    assert comparison.verdict[0].startswith("perfect wins")


def test_two_ways_of_tuning_are_paired_on_the_same_scenarios():
    algorithm = {"kind": "mpc", "lookahead": 12, "caution": 1.0}
    one = tracking(algorithm=algorithm, predictor__rate=[0.3, 0.9], problem__switching_cost=10.0)
    swept = one.with_values({"sweep": {"problem": {"tune_on": ["forecast-error", "cost"]}}})
    first, second = (board.entries[0] for board in compare(swept, None, trials=6).boards)
    losses = [winners(one, entry) for entry in (second, first)]
    change = second.changes["problem.tune_on"]
    assert first.changes == {} and change.mean != 0
    assert (change.low, change.high) == paired(*losses)


def test_an_exponent_is_fitted_for_each_value_of_the_other_key():
    horizons = [20, 40, 80]
    study = {
        "trials": 1,
        "problem": {"kind": "hint-quality", "shape": "corner", "held_out_scenarios": 4},
        "algorithm": {"kind": "predictive-queue"},
        "sweep": {"problem.rounds": horizons, "problem.quality": [0.0, 0.8]},
    }
    comparison = compare(study, None, progress=False)
    frame = comparison.to_frame().query("setting == 'tuned'")
    for _, rows in frame.groupby("problem.quality"):
        fit = stats.linregress(np.log(horizons), np.log(rows["violation"]))
        half = stats.t.ppf(0.975, 1) * fit.stderr
        assert list(rows["exponent.violation"]) == pytest.approx([fit.slope] * 3)
        assert list(rows["exponent.violation.high"]) == pytest.approx([fit.slope + half] * 3)
    assert list(frame["exponent.violation.theory"].unique()) == pytest.approx([0.25, 0.45])
    assert {"exponent.violation", "violation.problem.rounds"} <= set(comparison.figures())


def test_a_contender_that_always_fails_is_unranked_and_spares_the_rest(monkeypatch):
    from tuner.oco.tracking.family import TrackingFamily

    measure = TrackingFamily.measure

    def failing(self, settings, share=1.0):
        if self.file.name.endswith("fhc"):
            return [ArithmeticError("diverged")] * len(settings)
        return measure(self, settings, share)

    monkeypatch.setattr(TrackingFamily, "measure", failing)
    comparison = compare(tracking(), None, progress=False)
    assert [(e.kind, e.rank) for e in comparison.boards[0].entries] == [("mpc", 1), ("fhc", None)]
    assert "diverged" in comparison.verdict[-1] and "failed" in comparison.to_html()
    with pytest.raises(tuner.StudyError, match="Every algorithm failed"):
        compare(tracking(algorithm__kind="fhc"), None, progress=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sweep": {"switching_cost": [1]}}, "Did you mean 'problem.switching_cost'"),
        ({"sweep": {"problem.switching_cots": [1]}}, "Did you mean 'switching_cost'"),
        ({"sweep": {"problem.switching_cost": [1, -1]}}, r"\[sweep\] has switching_cost = -1"),
        ({"sweep": {"problem.switching_cost": [1, 1.0]}}, "twice"),
        ({"sweep": {"problem.switching_cost": 1}}, "must be a list"),
        ({"sweep": {"problem.switching_cost": []}}, "must be a list"),
        ({"sweep": {"algorithm.kind": ["mpc"]}}, "those are the contenders"),
        ({"sweep": {"noise.sd": range(1, 99), "noise.level": range(99)}}, "limit is 500"),
        ({"sweep": [1]}, "it is a table"),
        ({"algorithm__lookahed": 3}, "Did you mean 'lookahead'"),
        ({"problem": None}, "tuner run"),
    ],
)
def test_bad_input_is_refused_before_any_trial(changes, message, tmp_path):
    with pytest.raises(tuner.InputError, match=message):
        compare(tracking(**changes), tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_command_saves_every_form_inside_the_store(tmp_path, capsys):
    study, store = tmp_path / "study.toml", tmp_path / "deep" / "store"
    study.write_text(tracking(name="../../=1+1").source)
    command = ["compare", str(study), "--store", str(store), "--trials", "1", "--seeds", "1"]
    assert main([*command, "--out", str(tmp_path / "board.pdf")]) == 2
    assert not store.exists()
    assert main([*command, "--json", "--out", str(tmp_path / "board.csv")]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [Path(file).suffix for file in data["files"]] == [".html", ".md", ".csv", ".tex", ".csv"]
    assert all(store in Path(file).parents for file in data["files"][:4])
    with (tmp_path / "board.csv").open(newline="") as file:
        first = next(csv.DictReader(file))
    assert float(first["loss"]) == data["boards"][0]["entries"][0]["tuned"]["loss"]
    assert main(command) == 0
    assert "competitive ratio" in capsys.readouterr().out
    assert main(["report", str(study), "--store", str(store)]) == 2
    assert f"a comparison, whose page is {data['report']}" in capsys.readouterr().err
    assert "To deploy " in Path(data["report"]).read_text(encoding="utf-8")


def test_contenders_share_one_experiment_and_carry_the_page(mlflow_store):
    from tuner.mirror.client import connect
    from tuner.mirror.destination import database_uri

    comparison = compare(tracking(), mlflow_store, trials=1, seeds=2, progress=False)
    client = connect(database_uri(mlflow_store / "mlflow.db"))
    experiment = client.get_experiment_by_name("small").experiment_id
    runs = client.search_runs([experiment])
    parents = [run for run in runs if "tuner.trial" not in run.data.tags]
    assert len(parents) == 4 and len(runs) == 8
    assert f"/experiments/{experiment}/" in comparison.link and "Filter" not in comparison.link
    for run in (run for run in parents if "seed=" not in run.info.run_name):
        assert "comparison.html" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_growth_curves_mark_each_horizon_and_dash_a_default_in_its_contenders_colour():
    study = {
        "trials": 4,
        "problem": {"kind": "adversarial", "switching_cost": 1.0},
        "algorithm": {"kind": ["mpc", "afhc"]},
        "sweep": {"problem.rounds": [32, 64, 128]},
    }
    (axes,) = compare(study, None, seeds=1, progress=False).figures()["regret.problem.rounds"].axes
    looks = [(line.get_color(), line.get_linestyle()) for line in axes.lines]
    mpc, afhc = dict.fromkeys(colour for colour, _ in looks)
    assert looks == [(mpc, "-"), (mpc, "--"), (afhc, "-"), (afhc, "--")]
    assert list(axes.get_xticks()) == [32, 64, 128]


@pytest.mark.parametrize(
    ("worst", "columns"),
    [
        ("competitive_ratio", "| worst competitive ratio | regret | behind"),
        ("regret", "| worst regret | competitive ratio | behind"),
    ],
)
def test_a_leaderboard_does_not_repeat_its_loss_as_a_metric(worst, columns):
    problem = {"kind": "adversarial", "switching_cost": 1.0, "rounds": 32, "worst": worst}
    study = {"trials": 1, "problem": problem, "algorithm": {"kind": ["mpc", "afhc"]}}
    assert columns in compare(study, None, progress=False).to_markdown()
