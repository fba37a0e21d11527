"""Which MLflow a study is mirrored to."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from tuner.mirror import environment
from tuner.notes import say
from tuner.storage import folders

INFEASIBLE_LOSS = "infeasible_loss"
STUDY_TAG = "tuner.study"
TRIAL_TAG = "tuner.trial"
STARTED_BY_TAG = "tuner.started_by"
ATTEMPT_TAG = "tuner.attempt"
PARENT_TAG = "mlflow.parentRunId"
_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Destination:
    """The MLflow for a store's studies.

    Attributes:
        uri: The tracking URI, which may hold a password.
        chosen: The URI as the user set it, if they did.
        within: The user's active run, to nest under.
        has_experiment: Whether the user has chosen an experiment, by an id in their own MLflow.
    """

    store: Path
    uri: str = field(repr=False)
    chosen: str | None = field(default=None, repr=False)
    within: str | None = None
    has_experiment: bool = False

    @staticmethod
    def of(store: Path) -> Destination:
        """Where the user has pointed MLflow, or else the store's own database."""
        chosen = environment.users(environment.URI_VARIABLE)  # `set_tracking_uri` sets it too.
        mlflow, has_experiment = sys.modules.get("mlflow"), "MLFLOW_EXPERIMENT_ID" in os.environ
        if mlflow and (active := mlflow.active_run()):
            uri = absolute(mlflow.get_tracking_uri())
            return Destination(store, uri, chosen, active.info.run_id, has_experiment)
        own = database_uri(folders.database(store))
        if chosen and _is_refused_file_store(chosen):
            say(
                f"The tracking URI {chosen} is a file store, which MLflow no longer accepts, so "
                f"runs go to {folders.database(store)}. `mlflow migrate-filestore` converts old "
                "runs."
            )
            return Destination(store, own, chosen)
        return Destination(store, absolute(chosen or own), chosen, None, has_experiment)


def _is_refused_file_store(uri: str) -> bool:
    allowed = os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
    scheme = urlsplit(uri.partition("//")[0]).scheme  # One letter is a drive on Windows.
    return (scheme == "file" or len(scheme) <= 1) and uri != "databricks" and not allowed


def database_uri(path: Path) -> str:
    # Unquoted, a path with "%" or "?" in it silently opens some other file.
    return _SQLITE + quote(path.resolve().as_posix(), safe="/:")


def database_file(uri: str) -> Path | None:
    """The file behind a SQLite URI."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def absolute(uri: str) -> str:
    """The same place, whatever the current folder becomes."""
    file = database_file(uri)
    return uri if file is None else database_uri(file) + "".join(uri.partition("?")[1:])


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def is_database(uri: str) -> bool:
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def ui_commands(uri: str) -> str:
    """How to see a database that bare `mlflow ui` would miss."""
    return f"`tuner ui`, or with `mlflow ui --backend-store-uri {shlex.quote(uri)}`"


def old_store_note(destination: Destination) -> str | None:
    """What to say if MLflow's old file store would keep bare `mlflow ui` from our database."""
    store = destination.store
    old = any(meta.parent.name.isdigit() for meta in store.glob("mlruns/*/meta.yaml"))
    if not old or database_file(destination.uri) != folders.database(store):
        return None
    return (
        f"{store / 'mlruns'} holds an old MLflow file store, which is left as it is. Bare "
        f"`mlflow ui` would open that, so see this study with {ui_commands(destination.uri)}."
    )
