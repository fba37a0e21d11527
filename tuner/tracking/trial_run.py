"""A trial's run in MLflow, as the trial itself finds it.

The mirror creates that run in its own time, and most objectives never ask for it. So nothing is
looked up until one does, and only then does the trial wait.
"""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tuner.notes import say
from tuner.store import folders
from tuner.tracking.destination import (
    STUDY_TAG,
    TRIAL_TAG,
    Destination,
    database_file,
    database_uri,
    few_retries,
)

WAIT_SECONDS = 120.0
POLL_SECONDS = 0.02

_say_once = functools.cache(say)


class Place(NamedTuple):
    """A tracking URI, and a run there."""

    uri: str
    run: Any


@dataclass(frozen=True)
class RunAddress:
    """Enough to find a trial's run from any process that can reach MLflow."""

    destination: Destination
    study_id: str
    experiment: str
    number: int

    @property
    def remote(self) -> bool:
        """Whether the run is on a server, which may be down."""
        return database_file(self.destination.uri) is None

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

    def find(self) -> Place:
        """The run, once the mirror has made it; or a spare one, if its server does not answer."""
        try:
            with few_retries():
                return self._mirrored()
        except Exception:
            if not self.remote:
                raise
        return self._spare()

    def has_lost(self, place: Place) -> bool:
        """Whether the server on which the run was found has since stopped answering."""
        from tuner.tracking.client import connect

        if not self.remote or place.uri != self.destination.uri:
            return False
        with suppress(Exception), few_retries():
            connect(place.uri).get_run(place.run.info.run_id)
            return False
        return True

    def _mirrored(self) -> Place:
        from tuner.tracking.client import connect
        from tuner.tracking.experiment import outer_run

        self.wait_for_database()
        client = connect(self.destination.uri)
        outer = outer_run(client, self.destination.within)

        def search() -> Any:
            home = outer.info if outer else client.get_experiment_by_name(self.experiment)
            return home and self._search(client, home.experiment_id)

        return Place(self.destination.uri, _wait_for(search))

    def _spare(self) -> Place:
        """A run in the store's own database, where a mirror would take it for the trial's."""
        from tuner.tracking.client import MlflowException, connect
        from tuner.tracking.experiment import create_experiment

        store = self.destination.store if self.destination.store.is_dir() else _scratch()
        _say_once(
            f"MLflow at {self.destination.uri} does not answer, so what the objective logs goes to "
            f"{folders.database(store)} meanwhile."
        )
        client = connect(uri := database_uri(folders.database(store)))
        with suppress(MlflowException):  # It exists, unless this is the first trial to come here.
            create_experiment(client, uri, store, self.experiment)
        home = client.get_experiment_by_name(self.experiment).experiment_id
        if (run := self._search(client, home)) is None:
            run = client.create_run(home, tags=self._tags, run_name=f"{self.number:03d}")
            client.set_terminated(run.info.run_id)  # No mirror is here to end it later.
        return Place(uri, run)

    @property
    def _tags(self) -> dict[str, str]:
        return {STUDY_TAG: self.study_id, TRIAL_TAG: str(self.number)}

    def _search(self, client: Any, experiment: str) -> Any:
        ours = " AND ".join(f"tags.`{tag}` = '{value}'" for tag, value in self._tags.items())
        return next(iter(client.search_runs([experiment], ours, max_results=1)), None)


@functools.cache
def _scratch() -> Path:
    """A store for a worker on another machine."""
    return Path(tempfile.mkdtemp(prefix="tuner-"))


def _wait_for(look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError("The objective logs to MLflow, but its run has not appeared there.")
        time.sleep(POLL_SECONDS)
    return found
