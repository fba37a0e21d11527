"""The layout of a store.

mlflow.db                                  where bare `mlflow ui` looks
mlruns/artifacts/<name>/                   MLflow's copies of files
mlruns/comparisons/<name>/                 a comparison, in each of its forms
mlruns/fleets/<name>/                      the series, page and table of `tuner run --each`
mlruns/studies/<name>/<n>-<fingerprint>/   the nth version of a study: its journal and files
"""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tuner.errors import InputError, nearest
from tuner.storage.journal import FILE_NAME, Reader, Record, encode

PLACE_FILE = "mlflow.json"
"""The file in a version's folder that says where it has been mirrored to."""
TURN_LOCK = "lock"
"""The file that a process locks while it reads and writes the journal."""
LOCKS = "locks"
"""The folder of the other locks: one for each owner of trials, and those of the MLflow mirror."""
FLEET_FILE = "fleet.json"
"""The file in a fleet's folder that lists its series."""
TRIALS = "trials"
"""The folder that holds each trial's own folder."""
Store = str | os.PathLike[str]


def digest(content: Any) -> str:
    """A short hash of JSON, whatever the order of its keys."""
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def slug(name: str) -> str:
    """A folder name that is safe anywhere, and that no other study's name gives."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        return name
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{readable or 'study'}.{digest(name)}"


def home(store: Store, name: str) -> Path:
    """The folder that holds every version of a study."""
    return _runs(store) / "studies" / slug(name)


def temporary(study_id: str) -> Path:
    """Where a study without a store keeps its trials' files, until Python exits.

    Nothing is made there unless a trial asks for its folder.
    """
    return Path(f"{_temporary_prefix(os.getpid())}-{study_id}")


@cache
def _temporary_prefix(process: int) -> Path:
    prefix = Path(tempfile.gettempdir(), f"tuner-{uuid.uuid4().hex[:8]}")

    @atexit.register
    def remove() -> None:
        for folder in prefix.parent.glob(f"{prefix.name}-*") if os.getpid() == process else ():
            shutil.rmtree(folder, ignore_errors=True)

    return prefix


def artifacts(store: Store, experiment: str) -> Path:
    return _runs(store) / "artifacts" / slug(experiment)


def comparison(store: Store, name: str) -> Path:
    return _runs(store) / "comparisons" / slug(name)


def fleet(store: Store, name: str) -> Path:
    return _runs(store) / "fleets" / slug(name)


def every_fleet(store: Store) -> list[Path]:
    return sorted(_runs(store).glob("fleets/*/"))


def database(store: Path, revision: str | None = None) -> Path:
    """MLflow's database; or the one for a `revision` of its schema, if that has another."""
    return _runs(store) / f"mlflow-{revision}.db" if revision else store / "mlflow.db"


def store_of(folder: Path) -> Path:
    """The store that a version's folder is in."""
    return folder.parents[3]


def versions(study_home: Path) -> list[Path]:
    """The folders of a study's versions, oldest first."""
    folders = (journal.parent for journal in study_home.glob(f"[0-9]*-*/{FILE_NAME}"))
    return sorted(folders, key=version_number)


def version_number(folder: Path) -> int:
    return int(re.split(r"\D", folder.name)[0])


def every_version(store: Store) -> Iterator[Path]:
    """The folders of all versions of all studies in a store."""
    for study_home in sorted(_runs(store).glob("studies/*/")):
        yield from versions(study_home)


def header(folder: Path) -> Record:
    """The first record of a version's journal."""
    return next(Reader(folder).read())


def find(store: Store, name: str, version: int | None = None) -> Path:
    """The folder of a study: the version given, or else the one last worked on."""
    folders = versions(home(store, name))
    if not folders:
        near = nearest(name, _names(store))
        raise InputError(
            f"There is no study named {name!r} in {Path(store).absolute()}. "
            f"{near}`tuner list` shows what is there."
        )
    if version is None:
        return current(folders[0].parent)
    for folder in folders:
        if version_number(folder) == version:
            return folder
    there = ", ".join(str(version_number(folder)) for folder in folders)
    raise InputError(f"Study {name!r} has no version {version}. Choose from {there}.")


def current(study_home: Path) -> Path:
    """The folder of the version last worked on, which supersedes the others."""
    return max(reversed(versions(study_home)), key=last_written)


def latest(store: Store) -> Path:
    """The folder of the study last worked on."""
    if folder := max(every_version(store), key=last_written, default=None):
        return folder
    raise InputError(
        f"There is no study in {Path(store).absolute()}. Run one there, or name its folder "
        "with --store."
    )


def _names(store: Store) -> Iterator[str]:
    for folder in every_version(store):
        with suppress(InputError):
            yield header(folder)["name"]


def last_written(folder: Path) -> float:
    return (folder / FILE_NAME).stat().st_mtime


def create(study_home: Path, first: Record, *more: Record) -> Path:
    """Make the folder of a new version, whose journal appears with these records or not at all."""
    number = max(map(version_number, versions(study_home)), default=0) + 1
    folder = study_home / f"{number}-{first['fingerprint']}"
    folder.mkdir(exist_ok=True)
    write_whole(folder / FILE_NAME, b"".join(map(encode, (first, *more))))
    return folder


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step."""
    draft = path.with_name(path.name + ".part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _runs(store: Store) -> Path:
    return Path(store).expanduser().resolve() / "mlruns"
