"""MLflow says of a study what the terminal and the report say."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest

import tuner
from tests.cli.running import tuner as command
from tests.mirror.helpers import client_for, runs_of
from tests.report.studies import dated_study, interrupt_after, study_of
from tests.study.helpers import search
from tuner.warm_start import Experiment

DESCRIPTION = "mlflow.note.content"


@pytest.fixture(params=["database", pytest.param("server", marks=pytest.mark.slow)])
def client(request, mlflow_store, monkeypatch):
    """A client for the store's database, or for a real server on which "s" is a free name."""
    monkeypatch.chdir(mlflow_store)
    if request.param == "database":
        return client_for(mlflow_store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := request.getfixturevalue("mlflow_server"))
    client = client_for(uri)
    if earlier := client.get_experiment_by_name("s"):
        client.rename_experiment(earlier.experiment_id, f"s {earlier.experiment_id}")
    return client


def table(client, link):
    """The runs that MLflow's UI shows at a link, in its order."""
    experiment, query = re.search(r"experiments/(\d+)/runs\?(.*)", link).groups()
    view = {name: value for name, (value,) in parse_qs(query).items()}
    order = f"{view['orderByKey']} {'ASC' if view['orderByAsc'] == 'true' else 'DESC'}"
    return client.search_runs([experiment], view["searchFilter"], order_by=[order])


def files(client, run):
    return {file.path for file in client.list_artifacts(run.info.run_id)}


def test_trials_that_break_a_limit_are_marked_and_not_first(client):
    outcomes = [{"loss": loss, "size": size} for loss, size in [(1, 9), (5, 0), (4, 0)]]
    with study_of(outcomes, limits={"size": 1}, name="s", store=".") as study:
        pass
    names = [run.info.run_name[:-2] for run in table(client, study.link)]
    assert names[0].startswith("002 loss 4") and names[1] == "001 loss 5"
    (parent,), (broken, _, best) = runs_of(client, "s")
    assert (broken.data.tags["tuner.state"], broken.data.metrics["infeasible_loss"]) == (
        "infeasible",
        1,
    )
    assert best.data.tags["tuner.best"] == "true"
    curve = client.get_metric_history(parent.info.run_id, "best_loss")
    assert sorted((point.step, point.value) for point in curve) == [(1, 5), (2, 4)]
    warm = study_of([], limits={"size": 1}, warm_start=Experiment("s"))
    assert len(warm._storage.state.header["prior"]) == 3


def test_a_second_version_has_its_own_link_and_the_first_is_marked_until_it_is_resumed(client):
    def superseded():
        parents = runs_of(client, "s")[0]
        for run in parents:
            is_marked = "tuner.superseded_by" in run.data.tags
            assert is_marked == run.info.run_name.endswith("(superseded)")
            assert is_marked == run.data.tags[DESCRIPTION].startswith("See version")
        return [run.data.tags["tuner.status"] == "superseded" for run in parents]

    for cost in (10, 2000):
        study = tuner.load(dated_study(cost)).run(trials=2, report=False)
    shown = table(client, study.link)
    assert shown[0].data.metrics["loss"] == study.best.value
    assert [run.data.params["problem.switching_cost"] for run in shown] == ["2000"] * 3
    assert superseded() == [True, False]
    tuner.load(dated_study(10)).run(trials=2, report=False)
    assert superseded() == [False, True]
    command("sync")
    assert (superseded(), command("sync", "--json").json["written"]) == ([False, True], 0)


def test_the_manuals_filters_find_trials_and_compare_two_studies(client):
    studies = [tuner.load(dated_study(cost)).run(trials=3, report=False) for cost in (500, 2000)]
    page = (Path(__file__).parents[2] / "docs" / "mlflow.md").read_text(encoding="utf-8")
    experiment = client.get_experiment_by_name("s").experiment_id
    found = [
        client.search_runs([experiment], condition, order_by=["start_time"])
        for condition in re.findall(r"^\|.*\| `((?:tags|metrics|params)\..*)` \|$", page, re.M)
    ]
    cheap, far, dear, best, both = ([run.data.metrics for run in runs] for runs in found)
    trials = [trial for study in studies for trial in study.trials]
    assert [run["loss"] for run in cheap] == [trial.value for trial in studies[0].trials]
    looking_far = [t.value for t in trials if t.params["algorithm.lookahead"] >= 8]
    assert [run["loss"] for run in far] == looking_far != []
    assert {run["param.problem.switching_cost"] for run in dear} == {2000} and len(dear) == 4
    assert [run["loss"] for run in best] == [study.best.value for study in studies]
    assert [(run["param.problem.switching_cost"], run["held_out.recommended"]) for run in both] == [
        (cost, study.findings["rows"][0]["loss"])
        for cost, study in zip((500, 2000), studies, strict=True)
    ]


def test_the_studys_run_has_the_verdict_and_drops_it_when_an_extension_is_interrupted(client):
    dated_study()
    printed = command("run", "s.toml", "--trials", 1, "--json").json
    (parent,), _ = runs_of(client, "s")
    assert f"/runs/{parent.info.run_id}?" in printed["mlflow_run"]
    assert printed["verdict"] == parent.data.tags["tuner.advice"]
    assert parent.data.tags[DESCRIPTION].startswith(printed["verdict"])
    assert {"controller.json", "report.html"} <= files(client, parent)
    client.set_tag(parent.info.run_id, "team", "ops")

    interrupt_after(tuner.load("s.toml"), 4)
    (listed,) = command("list", "--json").json["studies"]
    (parent,), trials = runs_of(client, "s")
    tags = parent.data.tags
    assert (tags["tuner.status"], tags["team"], parent.info.status) == (
        "interrupted",
        "ops",
        "KILLED",
    )
    assert int(tags["tuner.best_trial"]) == listed["best"]["number"]
    assert tags["tuner.advice"].startswith("Do not deploy yet")
    assert files(client, parent) == {"identity.json", "study.toml"}
    assert not any(name.startswith("held_out") for name in parent.data.metrics)
    assert {run.data.tags["mlflow.parentRunId"] for run in trials} == {parent.info.run_id}
    marks = [trial["mark"] for trial in command("list", "s", "--json").json["trials"]]
    assert [run.data.tags["tuner.state"] for run in trials] == marks

    printed = command("run", "s.toml", "--trials", len(trials), "--json").json
    (parent,), trials = runs_of(client, "s")
    assert parent.data.tags["tuner.advice"] == printed["verdict"]
    best = [run.data.tags["tuner.trial"] for run in trials if "tuner.best" in run.data.tags]
    assert best == [parent.data.tags["tuner.best_trial"]] == [str(printed["best"]["number"])]
    kept = client.download_artifacts(parent.info.run_id, "controller.json", ".")
    assert Path(kept).read_bytes() == Path(printed["controller"]).read_bytes()


def test_a_file_that_a_later_verdict_removes_leaves_mlflow_too(mlflow_store):
    study = tuner.load(dated_study(folder=mlflow_store)).run(mlflow_store, trials=1, report=False)
    (spare := study.folder / "controller-tuned.json").write_text("{}")
    study.attach(spare)
    client = client_for(mlflow_store)
    assert spare.name in files(client, runs_of(client, "s")[0][0])
    tuner.load(mlflow_store / "s.toml").run(mlflow_store, trials=2, report=False)
    assert not spare.exists()
    (parent,), _ = runs_of(client, "s")
    assert {name for name in files(client, parent) if "controller" in name} == {
        path.name for path in study.folder.glob("controller*")
    }


def test_the_pareto_front_is_in_the_description_and_its_trials_are_tagged(client):
    points = [(1, 9), (2, 10), (3, 4), (5, 5), (8, 1)]
    outcomes = [{"<b>": a, "b|c": b} for a, b in points]
    study_of(outcomes, objectives=["<b>", "b|c"], name="s", store=".").close()
    (parent,), trials = runs_of(client, "s")
    assert [at for at, run in enumerate(trials) if "tuner.pareto" in run.data.tags] == [0, 2, 4]
    description = parent.data.tags[DESCRIPTION]
    assert description.endswith("| 0 | 1 | 9 |\n| 2 | 3 | 4 |\n| 4 | 8 | 1 |")
    assert "<" not in description and "b|c" not in description


def test_a_description_that_somebody_has_written_is_kept(mlflow_store):
    search(name="s", store=mlflow_store, trials=1)
    client = client_for(mlflow_store)
    client.set_tag(runs_of(client, "s")[0][0].info.run_id, DESCRIPTION, "My notes")
    search(name="s", store=mlflow_store, trials=2)
    search(name="s", store=mlflow_store, trials=1, seed=1)
    assert runs_of(client, "s")[0][0].data.tags[DESCRIPTION] == "My notes"


@pytest.mark.parametrize("killed", [False, True])
def test_under_noise_the_best_loss_is_the_estimate(mlflow_store, killed):
    options = {"noisy": True, "name": "s", "store": mlflow_store, "mirror": not killed}
    with study_of([], {"x": tuner.Real(-1, 1)}, **options) as study:
        for x, noise in zip(np.linspace(-1, 1, 11), np.resize([0.1, -0.1], 11), strict=True):
            study.add({"x": x}, x**2 + noise - 0.3 * np.isclose(x, 0.4))
    if killed:
        *lines, last = (journal := study.folder / "journal.jsonl").read_text().splitlines(True)
        assert json.loads(last)["event"] == "close"
        journal.write_text("".join(lines))
        command("sync", "--store", mlflow_store)
    (parent,), _ = runs_of(client_for(mlflow_store), "s")
    assert parent.data.metrics["best_loss"] == pytest.approx(study.best.value)
    assert study.best.value > min(trial.value for trial in study.trials)
    assert parent.data.tags["tuner.best_trial"] == str(study.best.number)


def test_ui_first_brings_every_study_up_to_date(mlflow_store, monkeypatch):
    @contextmanager
    def no_server(*arguments):
        raise KeyboardInterrupt
        yield

    for name in "ab":
        search(name=name, store=mlflow_store, trials=2, mirror=False)
    monkeypatch.setattr("tuner.mirror.server.serving", no_server)
    assert command("ui", "--store", mlflow_store).code == 0
    assert [len(runs_of(client_for(mlflow_store), name)[1]) for name in "ab"] == [2, 2]
