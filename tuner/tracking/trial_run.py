"""Making what an objective logs to MLflow land in its trial's run.

The mirror creates that run in its own time, and most objectives never ask for it. So nothing
is looked up until MLflow's own code asks which run is active, and only then does the trial
wait. MLflow has no public hook for that, so three of its names are wrapped. Outside a trial
each behaves as before.
"""

from __future__ import annotations

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tuner.tracking.destination import (
    STUDY_TAG,
    TRIAL_TAG,
    Destination,
    absolute,
    database_file,
    few_retries,
)

WAIT_SECONDS = 120.0
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class RunAddress:
    """Enough to find a trial's run from any process that can reach MLflow."""

    destination: Destination
    study_id: str
    experiment: str
    number: int

    def wait_for_database(self) -> None:
        """If MLflow found the file missing it would create it, racing the mirror."""
        file = database_file(self.destination.uri)
        if file is None:
            return
        if not file.parent.exists():
            raise LookupError(
                f"The objective logs to MLflow, but this machine cannot see {file}. "
                "Set MLFLOW_TRACKING_URI to a server that every worker can reach."
            )
        _wait_for(file.exists)

    def find(self) -> Any:
        """The run, once the mirror has made it."""
        from tuner.tracking.client import MlflowClient
        from tuner.tracking.experiment import outer_run

        self.wait_for_database()
        client = MlflowClient(self.destination.uri)
        outer = outer_run(client, self.destination.within)
        ours = f"tags.`{STUDY_TAG}` = '{self.study_id}' AND tags.`{TRIAL_TAG}` = '{self.number}'"

        def search() -> Any:
            home = outer.info if outer else client.get_experiment_by_name(self.experiment)
            return home and client.search_runs([home.experiment_id], ours, max_results=1)

        return _wait_for(search)[0]


class _Visit:
    """One trial's view of MLflow."""

    def __init__(self, address: RunAddress) -> None:
        self.address = address

    @functools.cached_property
    def run(self) -> Any:
        """The trial's run, or None if the objective has pointed MLflow somewhere else."""
        mlflow = sys.modules["mlflow"]
        if absolute(mlflow.get_tracking_uri()) != self.address.destination.uri:
            return None
        return mlflow.ActiveRun(self.address.find())

    @functools.cached_property
    def stack(self) -> list[Any]:
        return [self.run] if self.run else []


_visit: ContextVar[_Visit | None] = ContextVar("visit", default=None)
_hooking = threading.Lock()


@contextmanager
def logging_to(address: RunAddress | None) -> Iterator[None]:
    """Have this thread's MLflow calls go to a trial's run."""
    if address is None:
        yield
        return
    with _hooking:
        _hook()
    token = _visit.set(_Visit(address))
    try:
        yield
    finally:
        _visit.reset(token)


def run_environment() -> dict[str, str]:
    """The variables that send another program's MLflow calls to the current trial's run."""
    if visit := _visit.get():
        with suppress(Exception), few_retries():  # With MLflow down, the program still runs.
            uri = visit.address.destination.uri
            run = visit.address.find().info
            return {"MLFLOW_TRACKING_URI": uri, "MLFLOW_RUN_ID": run.run_id}
    return {}


def _wait_for(look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError("The objective logs to MLflow, but its run has not appeared there.")
        time.sleep(POLL_SECONDS)
    return found


@functools.cache
def _hook() -> None:
    if "mlflow" in sys.modules:
        _wrap(sys.modules["mlflow"])
    else:
        sys.meta_path.insert(0, _OnImport())


class _OnImport:
    """Wraps MLflow if it is imported later, as by an objective that does so in its body."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "mlflow" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                _wrap(module)

            spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


class _Stacks:
    """Stands in for MLflow's stacks of active runs, one for each thread."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def get(self) -> Any:
        visit = _visit.get()
        return visit.stack if visit else self._original.get()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _wrap(mlflow: Any) -> None:
    fluent: Any = sys.modules["mlflow.tracking.fluent"]
    service: Any = sys.modules["mlflow.tracking._tracking_service.utils"]
    start_run, default_uri = fluent.start_run, service._get_default_tracking_uri

    def trial_uri() -> Any:
        if visit := _visit.get():
            visit.address.wait_for_database()
            return _as_default(visit.address.destination.uri)
        return default_uri()

    @functools.wraps(start_run)
    def start_or_join(run_id: str | None = None, *args: Any, **options: Any) -> Any:
        """`with mlflow.start_run():` joins the trial's run, and `nested=True` nests under it."""
        visit = _visit.get()
        if visit is None or visit.run is None:
            return start_run(run_id, *args, **options)
        if run_id not in (None, visit.run.info.run_id) or options.get("nested") or args:
            if not args:
                options = {"experiment_id": visit.run.info.experiment_id, **options, "nested": True}
            return start_run(run_id, *args, **options)
        visit.stack.append(visit.run)
        if options.get("tags"):
            mlflow.set_tags(options["tags"])
        return visit.run

    fluent._active_run_stack = _Stacks(fluent._active_run_stack)
    service._get_default_tracking_uri = trial_uri
    fluent.start_run = mlflow.start_run = start_or_join


def _as_default(uri: str) -> str:
    """MLflow quotes the path in a default SQLite URI, so it must be handed over unquoted."""
    file = database_file(uri)
    return uri if file is None else f"sqlite:///{file}"
