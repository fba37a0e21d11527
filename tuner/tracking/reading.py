"""Reading someone's MLflow experiment, for a warm start."""

from __future__ import annotations

from pathlib import Path

from tuner.errors import InputError
from tuner.notes import redact
from tuner.tracking.destination import Destination, database_file, few_retries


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
    from tuner.tracking import client as mlflow

    try:
        with few_retries():
            client = mlflow.connect(uri)
            found = client.get_experiment_by_name(name)
            runs = found and list(mlflow.runs(client, found.experiment_id, "status = 'FINISHED'"))
    except Exception as error:
        cause = redact(str(error), uri)
        raise InputError(f"Cannot read {name!r} from MLflow at {redact(uri)}: {cause}") from None
    if runs is None:
        raise unknown
    results = [(run.data.params, run.data.metrics) for run in runs if metric in run.data.metrics]
    if runs and not results:
        there = ", ".join(sorted({key for run in runs for key in run.data.metrics})[:10])
        raise InputError(
            f"Cannot warm-start from {name!r}: no run has the metric {metric!r}. Name one with "
            f"tuner.Experiment(name, metric); it has {there or 'none'}."
        )
    return results
