"""Finding, making or mending the MLflow experiment of a study."""

from __future__ import annotations

from pathlib import Path

from tuner.store import folders
from tuner.store.history import History
from tuner.tracking import client as mlflow
from tuner.tracking.destination import database_file, is_database

ARTIFACTS_TAG = "tuner.artifacts"


def experiment_for(
    client: mlflow.MlflowClient, uri: str, folder: Path, history: History, notes: list[str]
) -> tuple[str, str | None]:
    """The experiment's id, and the user's run to nest under if it is in this MLflow."""
    if outer := outer_run(client, history.within):
        return outer.info.experiment_id, history.within
    name, store = history.experiment, folders.store_of(folder)
    artifacts = folders.artifacts(store, name).as_uri()
    found = client.get_experiment_by_name(name)
    if found is not None and found.lifecycle_stage == "deleted":
        client.restore_experiment(found.experiment_id)
        notes.append(
            f"The MLflow experiment {name!r} had been deleted, and a deleted experiment keeps its "
            "name, so it was restored. To leave it deleted, give the study another name."
        )
    own_database = database_file(uri) == folders.database(store)
    if found is not None and own_database and found.tags.get(ARTIFACTS_TAG, artifacts) != artifacts:
        # MLflow cannot change where an experiment's files go, and would write to the old place.
        former = f"{name} (before it moved, {found.experiment_id})"
        client.rename_experiment(found.experiment_id, former)
        notes.append(
            f"The store has moved, so the MLflow experiment {name!r} was rebuilt here, and the old "
            f"one is now {former!r}. `tuner sync` rebuilds other studies and versions too."
        )
        found = None
    return found.experiment_id if found else create_experiment(client, uri, store, name), None


def create_experiment(client: mlflow.MlflowClient, uri: str, store: Path, name: str) -> str:
    """A new experiment's id. A server places the files; with a database, they are in the store."""
    tags = {"mlflow.experimentKind": "custom_model_development"}
    if not is_database(uri):
        return str(client.create_experiment(name, tags=tags))
    artifacts = folders.artifacts(store, name).as_uri()
    return str(client.create_experiment(name, artifacts, {**tags, ARTIFACTS_TAG: artifacts}))


def outer_run(client: mlflow.MlflowClient, run_id: str | None) -> mlflow.Run | None:
    """The user's run, unless it is deleted or belongs to some other MLflow."""
    if run_id is None:
        return None
    try:
        run = client.get_run(run_id)
    except mlflow.MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None
