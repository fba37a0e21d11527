"""Reading someone's MLflow experiment, for a warm start."""

from __future__ import annotations

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tuner.errors import InputError
from tuner.mirror.destination import (
    INFEASIBLE_LOSS,
    PARENT_TAG,
    STARTED_BY_TAG,
    Destination,
    database_file,
    database_uri,
)
from tuner.mirror.environment import few_retries
from tuner.redaction import redact, secrets_in


def finished_runs(
    name: str, metric: str, store: Path
) -> list[tuple[dict[str, str], dict[str, float]]]:
    """The parameters and metrics of an experiment's finished runs that have `metric`."""
    uri = Destination.of(store).uri
    unknown = InputError(
        f"Cannot warm-start from {name!r}: it is neither a study in this store nor an "
        f"experiment at {redact(uri)}. Check the name, or set MLFLOW_TRACKING_URI."
    )
    if (file := database_file(uri)) and not file.exists():
        raise unknown
    from tuner.mirror import client as mlflow

    try:
        with few_retries(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            try:
                client = mlflow.connect(uri)
            except mlflow.OtherSchema:
                if file is None:
                    raise
                client = mlflow.MlflowClient(database_uri(_copy(file, Path(scratch))))
            found = client.get_experiment_by_name(name)
            runs = found and list(mlflow.runs(client, [found.experiment_id]))
    except Exception as error:
        cause = redact(str(error), secrets_in(uri))
        raise InputError(f"Cannot read {name!r} from MLflow at {redact(uri)}: {cause}") from None
    if runs is None:
        raise unknown
    # What an objective logged under a trial's run is no second result.
    ids = {run.info.run_id for run in runs}
    runs = [
        r
        for r in runs
        if r.info.status == "FINISHED"
        and not (STARTED_BY_TAG in r.data.tags and r.data.tags.get(PARENT_TAG) in ids)
    ]
    results = []
    for run in runs:  # A trial that broke a limit is still a result to learn from.
        metrics = {"loss" if n == INFEASIBLE_LOSS else n: v for n, v in run.data.metrics.items()}
        results += [(run.data.params, metrics)] if metric in metrics else []
    if runs and not results:
        there = ", ".join(sorted({key for run in runs for key in run.data.metrics})[:10])
        raise InputError(
            f"Cannot warm-start from {name!r}: no run has the metric {metric!r}. Name one with "
            f"tuner.Experiment(name, metric); it has {there or 'none'}."
        )
    return results


def _copy(database: Path, folder: Path) -> Path:
    """A copy of a SQLite database, which MLflow is free to migrate."""
    with (
        closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as original,
        closing(sqlite3.connect(folder / database.name)) as copy,
    ):
        original.backup(copy)
    return folder / database.name
