"""Objectives and programs that use MLflow themselves."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.study.helpers import bowl, search
from tests.tracking.helpers import assert_mirrored, client_for, runs_of
from tuner.cli.main import main
from tuner.running.command import Command
from tuner.tracking import trial_run
from tuner.tracking.destination import database_uri
from tuner.tracking.server import free_port, serving


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    yield mlflow
    assert mlflow.active_run() is None
    assert not (tmp_path / "mlflow.db").exists()


def plainly(params):
    import mlflow

    mlflow.log_metric("own", params["x"])
    mlflow.log_params(params)
    return bowl(params)


def in_a_run_of_its_own(params):
    import mlflow

    with mlflow.start_run(run_name="mine"):
        mlflow.log_metric("own", params["x"])
    mlflow.log_text("later", "note.txt")
    return bowl(params)


def through_a_client(params):
    import mlflow

    mlflow.MlflowClient().log_metric(mlflow.active_run().info.run_id, "own", params["x"])
    return bowl(params)


def logging_command(folder):
    source = "import sys, mlflow\nmlflow.log_metric('own', float(sys.argv[1]))\nprint(1)"
    (folder / "train.py").write_text(source)
    return Command([sys.executable, "train.py", "{x}"], folder)


def assert_logged(study, store):
    _, children = assert_mirrored(study.name, store)
    assert [run.data.metrics["own"] for run in children] == [t.params["x"] for t in study.trials]


@pytest.mark.parametrize("objective", [plainly, in_a_run_of_its_own, through_a_client])
def test_what_an_objective_logs_lands_in_its_trials_run(mlflow, mlflow_store, objective):
    with ThreadPoolExecutor(2) as threads:
        for executor in (None, threads):
            study = search(objective, store=mlflow_store, trials=2, executor=executor)
            assert_logged(study, mlflow_store)


@pytest.mark.slow
def test_so_it_does_in_a_worker_that_imports_mlflow_late(mlflow_store):
    assert_logged(search(plainly, store=mlflow_store, trials=3, workers=2), mlflow_store)


@pytest.mark.slow
def test_and_from_a_command(mlflow_store, tmp_path):
    assert_logged(search(logging_command(tmp_path), store=mlflow_store, trials=2), mlflow_store)


@pytest.mark.slow
def test_autologging_lands_there_too(mlflow, mlflow_store):
    from sklearn.linear_model import Ridge

    def objective(params):
        return Ridge(alpha=params["n"]).fit([[0], [1]], [0, 1]).coef_[0]

    mlflow.sklearn.autolog(log_models=False, log_datasets=False)
    try:
        study = search(objective, store=mlflow_store, trials=2, sampler="random")
    finally:
        mlflow.sklearn.autolog(disable=True)
    _, children = assert_mirrored(study.name, mlflow_store)
    assert [run.data.params["alpha"] for run in children] == [r.data.params["n"] for r in children]


@pytest.mark.parametrize(
    ("scheme", "objective"),
    [
        ("http", in_a_run_of_its_own),
        ("http", through_a_client),
        ("postgresql+psycopg2", plainly),
        pytest.param("http", None, marks=pytest.mark.slow, id="command"),
    ],
)
def test_with_the_server_down_no_trial_fails_and_its_logs_are_kept_in_the_store(
    mlflow, mlflow_store, tmp_path, monkeypatch, capfd, scheme, objective
):
    with socket.socket() as refusing, monkeypatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        uri = f"{scheme}://ann:s3cret@127.0.0.1:{refusing.getsockname()[1]}/db"
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        study = search(objective or logging_command(tmp_path), store=mlflow_store, trials=2)
    assert [trial.state for trial in study.trials] == ["complete"] * 2
    said = capfd.readouterr().err
    assert (said.count(f"goes to {mlflow_store / 'mlflow.db'}"), "s3cret" in said) == (1, False)
    assert main(["sync", "--store", str(mlflow_store)]) == 0
    assert_logged(study, mlflow_store)


@pytest.mark.slow
def test_a_trial_that_loses_its_server_is_run_again(mlflow, mlflow_store, tmp_path, monkeypatch):
    port, store, calls = free_port(), tmp_path / "ours", []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

    def objective(params):
        calls.append(mlflow.active_run().info.run_id)
        if len(calls) == 1:
            raise ValueError("a fault of its own, which is not tried again")
        server.close()
        return plainly({name: params.pop(name) for name in list(params)})

    with ExitStack() as server:
        server.enter_context(serving(database_uri(mlflow_store / "mlflow.db"), mlflow_store, port))
        study = search(objective, name="s", store=store, trials=2)
    assert ([trial.state for trial in study.trials], len(calls)) == (["failed", "complete"], 3)
    assert client_for(store).get_run(calls[2]).data.metrics["own"] == study.trials[1].params["x"]


def test_a_parameter_logged_with_another_value_keeps_both(mlflow, mlflow_store):
    study = search(lambda p: mlflow.log_param("n", "mine") and 1, store=mlflow_store, trials=1)
    _, (run,) = runs_of(client_for(mlflow_store), study.name)
    assert (run.data.params["n"], run.data.params["tuner.n"]) == ("mine", "5")
    assert (run.info.status, run.data.metrics["loss"]) == ("FINISHED", 1)


def test_an_objective_that_does_not_log_never_waits_for_its_run(mlflow, mlflow_store, monkeypatch):
    monkeypatch.delattr(trial_run.RunAddress, "find")
    assert search(store=mlflow_store, trials=1).trials[0].state == "complete"


def test_inside_the_users_run_we_nest_under_it_and_leave_it_open(mlflow, mlflow_store, monkeypatch):
    def objective(params):
        with mlflow.start_run(nested=True, run_name="fold"):
            mlflow.log_metric("fold", 1)
        return plainly(params)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", database_uri(mlflow_store / "mlflow.db"))
    client = client_for(mlflow_store)
    with mlflow.start_run(experiment_id=client.create_experiment("theirs")) as outer:
        search(objective, name="s", store=mlflow_store, trials=1)
        assert mlflow.active_run().info.run_id == outer.info.run_id
        (theirs, parent, fold), (trial,) = runs_of(client, "theirs")
    assert (theirs.info.status, theirs.data.metrics) == ("RUNNING", {})
    for child, above in ((parent, theirs), (trial, parent), (fold, trial)):
        assert child.data.tags["mlflow.parentRunId"] == above.info.run_id
    assert "own" in trial.data.metrics
