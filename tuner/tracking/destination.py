"""Which MLflow a study is mirrored to, and where a person can see it."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from tuner.notes import redact, say
from tuner.store import folders

LOCAL_UI = "http://127.0.0.1:5000"
PLACE_FILE = "mlflow.json"
STUDY_TAG = "tuner.study"
TRIAL_TAG = "tuner.trial"
REQUEST_LIMITS = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "30", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1"}
_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class Destination:
    """A store's tracking URI, which may hold a password, and the user's run to nest under."""

    store: Path
    uri: str = field(repr=False)
    within: str | None = None

    @staticmethod
    def of(store: Path) -> Destination:
        """Where the user has pointed MLflow, or else the store's own database."""
        mlflow = sys.modules.get("mlflow")
        if mlflow and (active := mlflow.active_run()):
            return Destination(store, absolute(mlflow.get_tracking_uri()), active.info.run_id)
        # mlflow.set_tracking_uri sets this variable too.
        chosen = os.environ.get("MLFLOW_TRACKING_URI")
        if chosen and _is_refused_file_store(chosen):
            say(
                f"The tracking URI {chosen} is a file store, which MLflow no longer accepts, so "
                f"runs go to {folders.database(store)}. `mlflow migrate-filestore` converts old "
                "runs."
            )
            chosen = None
        return Destination(store, absolute(chosen or database_uri(folders.database(store))))


def _is_refused_file_store(uri: str) -> bool:
    allowed = os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
    is_path = "://" not in uri and not uri.startswith(("databricks", "sqlite:"))
    return (is_path or uri.startswith("file:")) and not allowed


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


def is_mirrored(folder: Path, uri: str) -> bool:
    """Whether this is the MLflow that the study was last mirrored to, and it is still there."""
    file = database_file(uri)
    return _place(folder).get("uri") == redact(uri) and (file is None or file.exists())


def _place(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / PLACE_FILE).read_bytes()))
    except FileNotFoundError:
        return {}


def link(folder: Path, base: str | None = None) -> str | None:
    """The address of a study's runs table, once the study has been mirrored."""
    if not (place := _place(folder)):
        return None
    base = base or (place["uri"].rstrip("/") if is_server(place["uri"]) else LOCAL_UI)
    view = {
        # Without this, a browser's first visit lands on an empty page about language models.
        "workflowType": "machine_learning",
        # Sorted, the trials are on show. Otherwise they start folded away under their parent.
        "orderByKey": "metrics.`loss`",
        "orderByAsc": "false" if place.get("direction") == "maximize" else "true",
    }
    return f"{base}/#/experiments/{place['experiment']}/runs?{urlencode(view)}"


def old_store_note(destination: Destination) -> str | None:
    """What to say if MLflow's old file store would keep bare `mlflow ui` from our database."""
    store = destination.store
    old = any(meta.parent.name.isdigit() for meta in store.glob("mlruns/*/meta.yaml"))
    if not old or database_file(destination.uri) != folders.database(store):
        return None
    return (
        f"{store / 'mlruns'} holds an old MLflow file store, which is left as it is. Bare "
        "`mlflow ui` would open that, so see this study with `tuner ui`, or with `mlflow ui "
        f"--backend-store-uri {shlex.quote(destination.uri)}`."
    )


def telemetry_off() -> dict[str, str]:
    """The environment that turns MLflow's telemetry off, unless the user has chosen."""
    chosen = "MLFLOW_DISABLE_TELEMETRY" in os.environ
    return {} if chosen else {"MLFLOW_DISABLE_TELEMETRY": "true"}


@contextmanager
def few_retries() -> Iterator[None]:
    """By default, a server that is down holds up one call for four minutes."""
    added = {name: value for name, value in REQUEST_LIMITS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
