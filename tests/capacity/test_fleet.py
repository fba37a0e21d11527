"""`tuner run --each`: a study, a controller and a row for every series of a file."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuner
from oco_core import Controller
from tests.cli.running import daily_load
from tests.cli.running import tuner as command
from tests.report.studies import Parsed
from tuner.fleet.results import UNFINISHED

PROBLEM = {"kind": "capacity", "unit_capacity": 10.0, "shortfall_cost": 2.5, "delay": 1}
QUIET = {"trials": 3, "progress": False, "mirror": False}


def wide():
    loads = {"web": daily_load(400), "=api <b>": 5 * daily_load(400, 1)}
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=400, freq="h"), **loads})


def study(trace, **problem):
    return {"name": "fleet", "problem": {"trace": trace, **PROBLEM, **problem}}


def losses(fleet):
    return {name: [r["loss"] for r in found["contenders"]] for name, found in fleet.series.items()}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    return tuner.run_each(study(wide()), tmp_path_factory.mktemp("store"), **QUIET)


def test_each_series_gets_what_a_study_of_its_own_would(fleet):
    alone = tuner.load(study(wide(), column="web")).run(None, trials=3, progress=False)
    assert losses(fleet)["web"] == [row["loss"] for row in alone.findings["rows"]]
    small, large = (Controller.load(each["controller"]).decision for each in fleet.series.values())
    assert large > 3 * small


def test_a_long_file_and_two_workers_give_the_same(fleet, tmp_path):
    wide().melt("time", var_name="service").to_csv(tmp_path / "long.csv", index=False)
    other = tuner.run_each(study(tmp_path / "long.csv"), tmp_path, workers=2, **QUIET)
    assert losses(other) == {name: pytest.approx(row) for name, row in losses(fleet).items()}


def test_a_series_name_stays_text_in_the_page_and_the_table(fleet):
    assert "=api &lt;b&gt;" in fleet.report.read_text(encoding="utf-8")
    with fleet.csv.open(encoding="utf-8-sig") as file:
        assert [row["series"] for row in csv.DictReader(file)] == ["web", "'=api <b>"]


def test_a_series_that_does_worse_is_not_hidden_by_the_total(fleet):
    def saving(found, mean):
        interval = {"mean": mean, "low": mean - 1, "high": mean + 1}
        return found | {"rival": found["rival"] | {"loss": 100, "saving": interval}}

    means = zip(fleet.series.items(), (-10, 50), strict=True)
    said = replace(fleet, series={n: saving(found, mean) for (n, found), mean in means}).verdict
    assert "20.0% less in total" in said[0]
    assert said[1:] == ["1 of 2 series cost clearly more than the alternative: web."]


def test_running_again_pays_only_for_new_trials(tmp_path):
    tuner.run_each(study(wide()), tmp_path, **QUIET)
    tuner.run_each(study(wide()), tmp_path, **QUIET | {"trials": 4})
    journals = [path.read_text() for path in tmp_path.rglob("journal.jsonl")]
    assert [text.count('"ask"') for text in journals] == [4, 4]


def test_one_bad_series_fails_alone(tmp_path):
    few = np.where(np.arange(400) < 5, 1.0, np.nan)
    fleet = tuner.run_each(study(wide().assign(new=few, huge=1e3), upper=5), tmp_path, **QUIET)
    assert [name for name, found in fleet.series.items() if "error" in found] == ["new"]
    assert "1 of 4 series failed: new." in fleet.verdict


@pytest.mark.parametrize("layout", ["wide", "long"])
def test_a_series_without_readings_is_listed_and_not_called_too_short(layout, tmp_path):
    gappy = np.where((np.arange(400) < 290) | (np.arange(400) > 396), daily_load(400), np.nan)
    frame = wide()[["time", "web"]].assign(dead=np.nan, gappy=gappy)
    frame = frame.melt("time", var_name="service") if layout == "long" else frame
    frame.to_csv(tmp_path / "load.csv", index=False)
    found = tuner.run_each(study(tmp_path / "load.csv"), tmp_path, **QUIET | {"trials": 1}).series
    assert "has no readings: all 400 of its values are missing" in found["dead"]["error"]
    assert "too many gaps. No reading in 107 of 400 rounds" in found["gappy"]["error"]


def test_report_rebuilds_the_page_and_the_table_from_the_journals(tmp_path, monkeypatch):
    def report(*arguments):
        return command("report", *arguments, "--store", tmp_path, "--json").json["report"]

    monkeypatch.setenv("TUNER_MIRROR", "off")
    fleet = tuner.run_each(study(wide().assign(dead=np.nan)), tmp_path, **QUIET)
    table, page = fleet.csv.read_bytes(), Parsed(fleet.report.read_text(encoding="utf-8")).texts()
    fleet.csv.unlink()
    fleet.report.unlink()
    assert report("fleet") == report() == str(fleet.report)
    assert fleet.csv.read_bytes() == table
    assert Parsed(fleet.report.read_text(encoding="utf-8")).texts() == page

    own = report("fleet.web")
    command("withdraw", "fleet.=api <b>", 0, "--store", tmp_path)
    shown = Parsed(Path(report("fleet")).read_text(encoding="utf-8"))
    assert shown.texts("p")[1].startswith("Run the fleet again to finish it: 1 of 3 series")
    (link,) = (to for name, to in shown.attributes if name == "href" and to.endswith(".html"))
    assert (fleet.folder / link).samefile(own)


def test_an_interrupted_fleet_says_which_series_have_no_verdict(tmp_path, monkeypatch):
    def interrupt(text):
        raise KeyboardInterrupt

    monkeypatch.setattr("tuner.fleet.running.say", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tuner.run_each(study(wide()), tmp_path, trials=1, mirror=False)
    command("report", "fleet", "--store", tmp_path, "--out", tmp_path / "page.html")
    cells = Parsed((tmp_path / "page.html").read_text(encoding="utf-8")).texts("td")
    assert cells[0] == "web" and cells[-2:] == ["=api <b>", UNFINISHED]


def test_a_device_without_float64_is_refused_before_any_series(tmp_path):
    with pytest.raises(tuner.InputError, match="no float64"):
        tuner.run_each(study(wide()) | {"device": "mps"}, tmp_path, **QUIET)


def test_the_command_puts_every_trial_in_one_experiment(tmp_path):
    from mlflow import MlflowClient

    wide().to_csv(tmp_path / "load.csv", index=False)
    options = "--switching-cost", 20, "--trials", 2, "--store", tmp_path, "--json"
    printed = command("run", tmp_path / "load.csv", "--each", *options).json
    assert list(printed["series"]) == ["web", "=api <b>"]
    assert all(each["verdict"].startswith("Deploy") for each in printed["series"].values())
    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    (ours,) = (each for each in client.search_experiments() if each.name != "Default")
    assert len(client.search_runs([ours.experiment_id])) == 2 * (1 + 2)


@pytest.mark.slow
def test_a_fleet_runs_on_dask(fleet, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        other = tuner.run_each(study(wide()), tmp_path, executor=client, **QUIET)
    assert losses(other) == losses(fleet)


def test_what_belongs_to_one_series_is_refused(tmp_path):
    with pytest.raises(tuner.InputError, match="belongs to one series"):
        tuner.run_each(study(wide(), current_column="web"), tmp_path, **QUIET)
