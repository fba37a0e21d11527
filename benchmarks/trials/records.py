"""The peers' curves, kept beside the code because they take hours to run.

A task has one file with a line for each run. A curve is used only while the task, the peer's
version, its first setting and its seed are as they were; otherwise it is run again.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.trials.tasks import Task
from tuner.space.parameters import Array

FOLDER = Path(__file__).parent / "recorded"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


@cache
def fingerprint(task: Task) -> str:
    """Changes with the task's space, or with its loss at a few fixed settings."""
    space = task.space
    probes = space.draw(np.random.default_rng(0).random((8, len(space.names))))
    losses = [f"{task.loss(space.decode(codes), 0):.5g}" for codes in probes]
    ranges = {
        name: {key: value for key, value in entry.items() if key != "default"}
        for name, entry in space.describe().items()
    }
    return digest([ranges, losses, task.noise])


def recorded(task: Task, run: str, measure: Callable[[], list[float]]) -> Array:
    """The curve of the named run on a task, from `measure` if there is no record of it."""
    file, key = FOLDER / f"{task.name}.jsonl", [fingerprint(task), run]
    lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
    records = [record for record in map(json.loads, lines) if record[0] == key[0]]
    found = next((record for record in records if record[:2] == key), None)
    if found is None:
        curve = np.array(measure())
        changes = np.flatnonzero(np.append(True, curve[1:] != curve[:-1]))
        found = [*key, curve[changes].tolist(), np.diff(changes, append=len(curve)).tolist()]
        text = "".join(json.dumps(r, separators=(",", ":")) + "\n" for r in [*records, found])
        FOLDER.mkdir(exist_ok=True)
        file.write_text(text, encoding="utf-8")
    return np.repeat(*found[2:])
