"""Importing MLflow and connecting to it. Importing this module takes seconds."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tuner.tracking.destination import database_file, database_uri, is_database, telemetry_off

os.environ.update(telemetry_off())  # MLflow reads this when it is imported.

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from tuner.tracking import databases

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


def connect(uri: str) -> MlflowClient:
    """A client for a tracking URI, whose database is created if need be."""
    if (file := database_file(uri)) is not None:
        databases.create_file(file, lambda draft: MlflowClient(database_uri(draft)))
    elif is_database(uri):
        with databases.sole_use_of_server(uri):
            return MlflowClient(uri)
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
