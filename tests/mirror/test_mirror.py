import itertools
import json
import math
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import tuner
from tests.mirror.helpers import assert_mirrored, client_for, runs_of
from tests.study.helpers import SPACE, Nearby, bowl, eventually, search
from tuner.cli.main import main
from tuner.mirror.destination import Destination, database_uri
from tuner.mirror.server import free_port
from tuner.redaction import redact, secrets_in
from tuner.storage.header import About
from tuner.warm_start import Experiment


def synced(store, capsys):
    capsys.readouterr()
    assert main(["sync", "--store", str(store), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["written"]


def test_each_trial_is_a_child_run_and_the_parent_holds_the_study(mlflow_store, tmp_path):
    def objective(params):
        return math.nan if params["x"] == 1 else {"loss": bowl(params), "m": 7, "stderr": 0.5}

    data = {"name": "load.csv", "hash": "f00d" * 16, "rows": 12}
    about = About(source='name = "s"', data=data, fixed={"kind": "mpc"})
    (tmp_path / "report.html").write_text("<p>Fine")
    options = {"sampler": Nearby(), "about": about, "starts": [{"x": 1}], "seed": 3}
    with tuner.Study(SPACE, name="s", store=mlflow_store, **options) as study:
        study.optimize(objective, 6, progress=False)
        curves = {"regret": range(10_000)}
        study.conclude({"a": 1}, {"held_out": 2.5}, curves, [tmp_path / "report.html"])
    parent, children = assert_mirrored("s", mlflow_store)
    assert "nan" in children[0].data.tags["tuner.error"]
    assert [run.data.tags["tuner.origin"] for run in children] == ["start"] + ["nearby"] * 5
    last, trial = children[5], study.trials[5]
    assert last.info.run_name.removesuffix(" (best)") == f"005 loss {trial.value:.5g}"
    assert last.data.params["kind"] == "mpc"
    assert {
        "m": 7,
        "stderr": 0.5,
        "param.x": trial.params["x"],
    }.items() <= last.data.metrics.items()

    client, run = client_for(mlflow_store), parent.info.run_id
    assert parent.info.status == "FINISHED"
    assert (parent.data.params["seed"], parent.data.params["data_hash"]) == ("3", data["hash"])
    assert parent.data.tags["best.x"] == str(study.best.params["x"])
    assert "version.python" in parent.data.tags
    assert (parent.data.metrics["held_out"], parent.data.metrics["regret"]) == (2.5, 9_999)
    assert len(client.get_metric_history(run, "regret")) == 500
    curve = sorted((m.step, m.value) for m in client.get_metric_history(run, "best_loss"))
    draws = enumerate(itertools.accumulate((t.value for t in study.trials[1:]), min), 1)
    assert curve == sorted([*draws, (5, study.best.value)])  # Under noise it ends on the estimate.
    assert client.get_run(run).inputs.dataset_inputs[0].dataset.name == "load.csv"
    kept = {path.name: path.read_text() for path in mlflow_store.glob("mlruns/artifacts/*/*/*/*")}
    assert (kept["study.toml"], kept["report.html"]) == ('name = "s"', "<p>Fine")
    assert f"/#/experiments/{parent.info.experiment_id}/runs?" in study.link


def test_a_second_verdict_has_curves_of_its_own_and_the_latest_figures(mlflow_store):
    for trials in (1, 2, 2):
        study = search(name="s", store=mlflow_store, trials=trials)
        study.conclude({}, {"held_out": trials}, {"regret": [trials, 10 * trials]})
    parent, _ = assert_mirrored("s", mlflow_store)
    assert parent.data.metrics["held_out"] == 2
    for name, curve in (("regret", [1, 10]), ("verdict 2/regret", [2, 20])):
        points = client_for(mlflow_store).get_metric_history(parent.info.run_id, name)
        assert sorted((point.step, point.value) for point in points) == list(enumerate(curve))


def test_the_database_is_whole_by_itself_though_another_program_has_it_open(mlflow_store, tmp_path):
    client_for(mlflow_store).search_experiments()  # As `mlflow ui` does.
    search(name="s", store=mlflow_store, trials=2)
    # By another process: closing a file drops all of this one's locks on it.
    copy = "import shutil, sys; shutil.copy(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", copy, mlflow_store / "mlflow.db", tmp_path], check=True)
    assert_mirrored("s", mlflow_store, database_uri(tmp_path / "mlflow.db"))


def test_odd_names_get_legal_and_distinct_keys(mlflow_store):
    names = ["eta[0]", "eta(0)", "eta_0_", "a+b", "/a", "a//b", "../x", ".", "é ", "n" * 300, "a\n"]
    space = {"x": SPACE["x"], **{name: at for at, name in enumerate(names)}, "t": "\0" * 9000}
    metrics = {name: at for at, name in enumerate([*names, "param.x", "tuner.trial"], 100)}
    search(lambda p: {"loss": -1, **metrics}, space, 1, name="it's `a` %", store=mlflow_store)
    _, (run,) = runs_of(client_for(mlflow_store), "it's `a` %")
    assert len(run.data.params) == len(space)
    assert {*metrics.values(), -1} <= set(run.data.metrics.values())


def test_a_trial_shows_as_running_and_is_never_left_so(mlflow_store):
    client = client_for(mlflow_store)
    with tuner.Study(SPACE, name="s", store=mlflow_store, sampler="random") as study:
        study.ask()
        (run,) = eventually(lambda: client.get_experiment_by_name("s") and runs_of(client, "s")[1])
        assert run.info.status == "RUNNING"
    assert assert_mirrored("s", mlflow_store)[0].info.status == "KILLED"
    search(name="s", store=mlflow_store, sampler="random", trials=2)
    parent, children = assert_mirrored("s", mlflow_store)
    assert (parent.info.status, children[0].info.run_id) == ("FINISHED", run.info.run_id)


def test_a_change_makes_a_new_parent_in_the_same_experiment(mlflow_store):
    for seed in (0, 1):
        search(name="s", store=mlflow_store, seed=seed, trials=1)
    (_, second), children = runs_of(client_for(mlflow_store), "s")
    assert len({run.data.tags["mlflow.parentRunId"] for run in children}) == 2
    assert second.data.tags["tuner.changes"] == "seed was 0 and is now 1"


def test_sync_fills_in_exactly_what_is_missing(mlflow_store, capsys):
    former = search(name="s", store=mlflow_store, trials=3).best
    assert search(name="s", store=mlflow_store, trials=5, mirror=False).best.number != former.number
    assert synced(mlflow_store, capsys) == 4  # Two trials, the former best and the parent.
    assert synced(mlflow_store, capsys) == 0
    parent, children = assert_mirrored("s", mlflow_store)
    client_for(mlflow_store).delete_run(children[1].info.run_id)
    assert synced(mlflow_store, capsys) == 1
    client_for(mlflow_store).delete_run(parent.info.run_id)
    synced(mlflow_store, capsys)
    assert assert_mirrored("s", mlflow_store)[0].data.tags["tuner.outcomes"] == "5"


@pytest.mark.parametrize("carried_out", [False, True])
def test_a_mirror_cut_off_at_any_call_is_completed_by_the_next(mlflow_store, carried_out):
    from tuner.mirror.writer import Mirror

    client, uri = client_for(mlflow_store), database_uri(mlflow_store / "mlflow.db")

    class Failing:
        def __init__(self, calls):
            self.calls = calls

        def __getattr__(self, name):
            def call(*arguments, **options):
                self.calls -= 1
                answer = None
                if self.calls >= 0 or carried_out:
                    answer = getattr(client, name)(*arguments, **options)
                if self.calls < 0:
                    raise ConnectionError
                return answer

            return call

    for calls in itertools.count(2):
        study = search(name=f"s{calls}", store=mlflow_store, trials=1, mirror=False)
        try:
            list(Mirror(Failing(calls), uri, study.folder, []).catch_up(live=False))
        except ConnectionError:
            list(Mirror(client, uri, study.folder, []).catch_up(live=False))
            parent, _ = assert_mirrored(study.name, mlflow_store)
            assert len(client.get_metric_history(parent.info.run_id, "best_loss")) == 1
        else:
            break
    assert calls == 3 + 4 + 3  # The experiment, the parent, and the trial.


def test_a_deleted_experiment_is_restored(mlflow_store, capsys):
    search(name="s", store=mlflow_store, trials=1)
    client = client_for(mlflow_store)
    client.delete_experiment(client.get_experiment_by_name("s").experiment_id)
    search(name="s", store=mlflow_store, trials=2)
    assert "restored" in capsys.readouterr().err
    assert_mirrored("s", mlflow_store)


def test_a_moved_store_is_mirrored_whole_and_nothing_goes_to_the_old_place(mlflow_store, tmp_path):
    search(name="s", store=mlflow_store, trials=2)
    moved = Path(shutil.move(mlflow_store, tmp_path / "100%20 moved?#"))
    search(name="s", store=moved, trials=3).attach(__file__)
    parent, _ = assert_mirrored("s", moved)
    listed = client_for(moved).list_artifacts(parent.info.run_id)
    assert Path(__file__).name in [artifact.path for artifact in listed]
    assert list(tmp_path.iterdir()) == [moved]


def test_an_old_file_store_is_left_alone_and_the_way_to_the_ui_is_given(mlflow_store, capsys):
    (old := mlflow_store / "mlruns" / "0").mkdir(parents=True)
    (old / "meta.yaml").write_text("name: Default")
    search(name="s", store=mlflow_store, trials=1)
    assert "mlflow ui --backend-store-uri sqlite:///" in capsys.readouterr().err
    assert_mirrored("s", mlflow_store)


def test_a_tracking_uri_that_is_a_file_store_gives_way_to_the_database(mlflow_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (mlflow_store / "mlruns").as_uri())
    search(name="s", store=mlflow_store, trials=1)
    assert_mirrored("s", mlflow_store)


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg2"])
def test_a_dead_server_ends_no_study_and_its_password_is_written_nowhere(
    mlflow_store, monkeypatch, capfd, scheme
):
    with socket.socket() as refusing, monkeypatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        port = refusing.getsockname()[1]
        patch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://ann:s3cret@127.0.0.1:{port}/db")
        assert len(search(name="s", store=mlflow_store, trials=2).trials) == 2
        assert main(["sync", "--store", str(mlflow_store)]) == 1
    said = capfd.readouterr().err
    assert "`tuner sync`" in said
    assert "s3cret" not in said
    assert not any(b"s3cret" in f.read_bytes() for f in mlflow_store.rglob("*") if f.is_file())
    assert synced(mlflow_store, capfd) == 3


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("at postgresql://ann:p@s/s@db:5432/x now", "at postgresql://db:5432/x now"),
        ("https://ann@corp.com:pw@host/a", "https://host/a"),
        ("https://token@host/a and b@c", "https://host/a and b@c"),
        ("mysql://h/db?user=a&password=x&ssl=1", "mysql://h/db?user=a&password=***&ssl=1"),
        ("http://127.0.0.1:5000/#/a", "http://127.0.0.1:5000/#/a"),
    ],
)
def test_credentials_are_taken_out_of_uris(text, safe):
    assert redact(text) == safe


def test_so_are_the_pieces_of_a_password_that_a_parser_took_for_a_host():
    said = redact('no such host "cret@db"', secrets_in("postgresql://ann:se@Cret@db/x"))
    assert said == 'no such host "***@db"'


@pytest.mark.parametrize(
    "uri",
    [
        "arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/a",
        "databricks",
        "databricks://work",
        "azureml://a/b",
    ],
)
def test_the_uri_of_a_managed_service_is_passed_to_mlflow(tmp_path, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert Destination.of(tmp_path).uri == uri


@pytest.mark.parametrize(
    ("mounts", "mode"),
    [
        ([("ext4", "rw")], "wal"),
        ([("autofs", "rw"), ("nfs4", "rw")], "delete"),
        ([("NTFS", "rw,remote")], "delete"),
        ([("virtiofs", "rw")], "delete"),
        ([("gfs2", "rw")], "delete"),
    ],
)
def test_the_write_ahead_log_is_on_only_where_the_disk_is_local(
    tmp_path, monkeypatch, mounts, mode
):
    from tuner.mirror import databases

    found = [SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw")]
    found += [SimpleNamespace(mountpoint=str(tmp_path), fstype=t, opts=o) for t, o in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: found)
    databases.create_file(tmp_path / "a.db", lambda draft: draft.touch())
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (mode,)


def test_a_warm_start_reads_any_experiment_whose_parameters_match(mlflow_store):
    class Recording(Nearby):
        def suggest(self, space, goal, trials, count, seed, prior=()):
            self.prior = [(trial.params, trial.value) for trial in prior]
            return super().suggest(space, goal, trials, count, seed, prior)

    client = client_for(mlflow_store)
    experiment = client.create_experiment("by hand")
    for x, status in (
        ("0.25", "FINISHED"),
        ("7", "FINISHED"),
        ("0.5", "FAILED"),
        ("?", "FINISHED"),
    ):
        run = client.create_run(experiment).info.run_id
        for key, value in {"x": x, "n": "3", "bias": "True", "other": "a"}.items():
            client.log_param(run, key, value)
        client.log_metric(run, "rmse", 1.5)
        client.set_terminated(run, status)
    space, sampler = {**SPACE, "bias": tuner.Choice([False, True])}, Recording()
    options = {"space": space, "store": mlflow_store, "trials": 1, "sampler": sampler}
    search(warm_start=Experiment("by hand", "rmse"), **options)
    assert sampler.prior == [({"x": 0.25, "n": 3, "bias": True}, 1.5)]
    with pytest.raises(tuner.InputError, match=r"no run has the metric 'loss'.*rmse"):
        search(warm_start="by hand", **options)


def test_ui_refuses_an_empty_folder_and_a_port_in_use(tmp_path, capsys):
    assert main(["ui", "--store", str(tmp_path)]) == 2
    search(store=tmp_path)
    with socket.create_server(("127.0.0.1", port := free_port())):
        assert main(["ui", "--store", str(tmp_path), "--port", str(port)]) == 2
    assert "Choose another" in capsys.readouterr().err
