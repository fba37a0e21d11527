"""Importing MLflow and connecting to it. Importing this module takes seconds."""

from __future__ import annotations

import os
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from tuner.tracking.destination import database_file, database_uri, is_database, telemetry_off

os.environ.update(telemetry_off())  # MLflow reads this when it is imported.

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

__all__ = [
    "Dataset",
    "DatasetInput",
    "InputTag",
    "Metric",
    "MlflowClient",
    "MlflowException",
    "Param",
    "Run",
    "RunTag",
    "connect",
    "runs",
]

PAGE = 1_000
CONNECT_SECONDS = 5
_SCHEMA_LOCK = 0x74756E6572  # "tuner": any number will do, if every process uses the same


def connect(uri: str) -> MlflowClient:
    """A client for a tracking URI, whose database is created if need be."""
    if (file := database_file(uri)) is not None:
        _create_database(file)
    elif is_database(uri):
        return _connect_to_database_server(uri)
    return MlflowClient(uri)


def runs(client: MlflowClient, experiment: str, condition: str = "") -> Iterator[Run]:
    """Every run that meets a condition, oldest first."""
    token = None
    while True:
        page = client.search_runs(
            [experiment], condition, max_results=PAGE, order_by=["start_time"], page_token=token
        )
        yield from page
        if not (token := page.token):
            return


def _create_database(file: Path) -> None:
    """Build it aside and move it into place.

    MLflow's own creation, if interrupted or run twice at once, leaves a file that never opens.
    """
    if file.exists():
        return
    drafts = file.parent / "mlruns" / ".new-database"
    drafts.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(drafts.with_name(".new-database.lock")):
        if file.exists():
            return
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir()
        draft = drafts / f"{uuid.uuid4().hex}.db"

        def without_flushing(connection: Any, record: Any) -> None:
            if connection.execute("PRAGMA database_list").fetchone()[2] == str(draft):
                connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

        with _on_sqlite_connect(without_flushing):
            MlflowClient(database_uri(draft))
        # A copy, since the client keeps the draft open.
        ready = Path(shutil.copy(draft, drafts / "ready.db"))
        with ready.open("r+b") as written:
            os.fsync(written.fileno())
        if not file.exists():
            ready.replace(file)
        shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def _on_sqlite_connect(action: Callable[[Any, Any], None]) -> Iterator[None]:
    def listener(connection: Any, record: Any) -> None:
        if isinstance(connection, sqlite3.Connection):
            action(connection, record)

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", listener)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", listener)


def _connect_to_database_server(uri: str) -> MlflowClient:
    """Fail at once if it is down, where MLflow would retry for minutes."""
    postgres = uri.startswith("postgresql")
    options = {"connect_timeout": CONNECT_SECONDS} if postgres and "pg8000" not in uri else {}
    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=options)
    with engine.connect() as connection:
        if postgres:  # Studies that start together must not all create the tables.
            connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_lock(_SCHEMA_LOCK)))
            connection.commit()
        return MlflowClient(uri)
