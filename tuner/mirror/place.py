"""Where in MLflow a study has been put: a file that the mirror writes in the study's folder."""

from __future__ import annotations

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlencode

from tuner.mirror.destination import STUDY_TAG, is_database, is_server
from tuner.storage import folders

LOCAL_UI = "http://127.0.0.1:5000"
WAIT_SECONDS = 120.0
POLL_SECONDS = 0.02
_PROGRESS_FILE = "mirrored"
# Without this, a browser's first visit lands on an empty page about language models.
_WORKFLOW = {"workflowType": "machine_learning"}


@dataclass(frozen=True)
class Place:
    """The mirror's account of where a study's runs are, or of why they are nowhere yet.

    Attributes:
        uri: The tracking URI, without credentials.
        experiment: The experiment's id, or None if there is a `problem`.
        run: The id of the study's own run, once it has one.
        notes: What the user should hear at once.
    """

    uri: str
    experiment: str | None = None
    direction: str = "minimize"
    study_id: str | None = None
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    run: str | None = None

    @staticmethod
    def read(folder: Path) -> Place | None:
        try:
            return Place(**json.loads((folder / folders.PLACE_FILE).read_bytes()))
        except FileNotFoundError:
            return None

    @staticmethod
    def wait(folder: Path) -> Place | None:
        """The place, once the mirror has found it. None if this machine cannot see the folder."""
        deadline = time.monotonic() + WAIT_SECONDS
        while not (place := Place.read(folder)) and folder.is_dir() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return place

    def write(self, folder: Path) -> None:
        folders.write_whole(folder / folders.PLACE_FILE, json.dumps(asdict(self)).encode())


def publish_progress(folder: Path, updates: int) -> None:
    """Tell the study's other processes how many of the journal's updates MLflow has."""
    (folder / folders.LOCKS / _PROGRESS_FILE).write_text(str(updates))


def progress(folder: Path) -> int:
    """What the mirror last published, or less while it is publishing."""
    try:
        return int((folder / folders.LOCKS / _PROGRESS_FILE).read_text())
    except (OSError, ValueError):
        return 0


def _experiment_address(place: Place, base: str | None) -> str | None:
    if place.experiment is None or not (base or is_server(place.uri) or is_database(place.uri)):
        return None  # A managed service, such as Databricks, has addresses of its own.
    base = base or (place.uri.rstrip("/") if is_server(place.uri) else LOCAL_UI)
    return f"{base}/#/experiments/{place.experiment}"


def run_link(folder: Path, base: str | None = None) -> str | None:
    """The address of the study's own run, which has the verdict, the report and the controller."""
    place = Place.read(folder)
    address = place and place.run and _experiment_address(place, base)
    return f"{address}/runs/{place.run}?{urlencode(_WORKFLOW)}" if place and address else None


def link(folder: Path, base: str | None = None) -> str | None:
    """The address of a study's runs table, once it has been mirrored to a server or a database."""
    place = Place.read(folder)
    if place is None or (address := _experiment_address(place, base)) is None:
        return None
    view = {
        **_WORKFLOW,
        # Sorted, the trials are on show. Otherwise they start folded away under their parent.
        "orderByKey": "metrics.`loss`",
        "orderByAsc": "false" if place.direction == "maximize" else "true",
    }
    if place.study_id:
        view["searchFilter"] = f"tags.`{STUDY_TAG}` = '{place.study_id}'"
    return f"{address}/runs?{urlencode(view)}"
