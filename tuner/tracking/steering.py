"""Making what an objective logs to MLflow land in its trial's run.

MLflow has no public hook for which run is active and where, so four of its names are wrapped.
Outside a trial each behaves as before.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tuner.tracking.destination import absolute, database_file
from tuner.tracking.trial_run import Place, RunAddress


class Visit:
    """One trial's view of MLflow."""

    def __init__(self, address: RunAddress) -> None:
        self.address = address
        self._place: Place | None = None

    @property
    def place(self) -> Place:
        if self._place is None:
            self._place = Context().run(self.address.find)  # Our own calls are not steered.
        return self._place

    def was_cut_off(self) -> bool:
        """Whether the trial logged to a server that has since stopped answering."""
        return self._place is not None and self.address.has_lost(self._place)

    def is_bound_for(self, uri: str) -> bool:
        return absolute(uri) == self.address.destination.uri

    @functools.cached_property
    def run(self) -> Any:
        """The trial's run, or None if the objective has pointed MLflow somewhere else."""
        mlflow = sys.modules["mlflow"]
        ours = self.is_bound_for(mlflow.get_tracking_uri())
        return mlflow.ActiveRun(self.place.run) if ours else None

    @functools.cached_property
    def stack(self) -> list[Any]:
        return [self.run] if self.run else []


_visit: ContextVar[Visit | None] = ContextVar("visit", default=None)
_hooking = threading.Lock()


@contextmanager
def logging_to(address: RunAddress | None) -> Iterator[Visit | None]:
    """Have this thread's MLflow calls go to a trial's run."""
    if address is None:
        yield None
        return
    with _hooking:
        _hook()
    token = _visit.set(visit := Visit(address))
    try:
        yield visit
    finally:
        _visit.reset(token)


def run_environment() -> dict[str, str]:
    """The variables that send another program's MLflow calls to the current trial's run."""
    if visit := _visit.get():
        with suppress(Exception):  # A program that only mentions MLflow still runs.
            uri, run = visit.place
            return {"MLFLOW_TRACKING_URI": uri, "MLFLOW_RUN_ID": run.info.run_id}
    return {}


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
    chosen_uri = service.get_tracking_uri

    def trial_uri() -> Any:
        if visit := _visit.get():
            visit.address.wait_for_database()
            return _as_default(visit.address.destination.uri)
        return default_uri()

    def answering_uri() -> Any:
        uri, visit = chosen_uri(), _visit.get()
        if visit and visit.address.remote and visit.is_bound_for(uri):
            return visit.place.uri
        return uri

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
    service.get_tracking_uri = answering_uri
    fluent.start_run = mlflow.start_run = start_or_join


def _as_default(uri: str) -> str:
    """MLflow quotes the path in a default SQLite URI, so it must be handed over unquoted."""
    file = database_file(uri)
    return uri if file is None else f"sqlite:///{file}"
