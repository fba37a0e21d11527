"""Runs a search once and keeps its curve on disk, since the peers take hours in all."""

from __future__ import annotations

import hashlib
import json
import math
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import tuner.samplers
from benchmarks.trials.oco import OcoTask
from benchmarks.trials.peers import PEERS
from benchmarks.trials.tasks import Task
from tuner.running.plan import Looks
from tuner.space.parameters import Array
from tuner.trial import Params

TRIALS = 60
CHECKPOINTS = (15, 30, 60)
CACHE = Path(__file__).parent / ".curves"


class Recorder:
    """The loss as a sampler sees it, with the true loss of the best-looking trial so far."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self.noise = np.random.default_rng([seed, 1])
        self.seen: list[float] = []
        self.true: list[float] = []

    def __call__(self, params: Params) -> float:
        self.true.append(self.task.loss(params, self.seed))
        self.seen.append(self.true[-1] + self.task.noise * self.noise.normal())
        return self.seen[-1]

    def curve(self) -> list[float]:
        seen = np.nan_to_num(self.seen, nan=math.inf, posinf=math.inf)
        true = np.nan_to_num(self.true, nan=math.inf, posinf=math.inf)
        return [float(true[seen[: end + 1].argmin()]) for end in range(len(seen))]


_fingerprints: dict[str, str] = {}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def fingerprint(task: Task) -> str:
    """Changes with the task's space, or with its loss at a few fixed settings."""
    if task.name not in _fingerprints:
        space = task.space
        probes = space.draw(np.random.default_rng(0).random((8, len(space.names))))
        losses = [f"{task.loss(space.decode(codes), 0):.5g}" for codes in probes]
        ranges = {
            name: {key: value for key, value in entry.items() if key != "default"}
            for name, entry in space.describe().items()
        }
        text = json.dumps([ranges, losses, task.noise], sort_keys=True)
        _fingerprints[task.name] = digest(text)
    return _fingerprints[task.name]


def path(task: Task, searcher: str, seed: int) -> Path:
    return CACHE / f"{task.name}-{fingerprint(task)}" / f"{searcher}-{seed}.json"


def peer_path(task: Task, peer: str, seed: int, from_defaults: bool) -> Path:
    start = f" from {digest(repr(task.space.defaults()))}" if from_defaults else ""
    return path(task, peer + start, seed)


def keep(file: Path, curve: list[float]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    (CACHE / ".gitignore").write_text("*\n")
    partial = file.with_suffix(".partial")
    partial.write_text(json.dumps(curve))
    partial.replace(file)


def peer_curve(task: Task, peer: str, seed: int, from_defaults: bool = False) -> Array:
    """The (TRIALS,) true loss of the peer's best trial so far."""
    file = peer_path(task, peer, seed, from_defaults)
    if not file.exists():
        loss = Recorder(task, seed)
        PEERS[peer](task.space, loss, TRIALS, seed, task.space.defaults() if from_defaults else {})
        keep(file, loss.curve()[:TRIALS])
    return np.array(json.loads(file.read_text()))


@cache
def _our_version() -> str:
    """Changes with the sampler's source, so that no stale curve of ours is used."""
    files = sorted(Path(tuner.samplers.__file__).parent.rglob("*.py"))
    return digest("".join(file.read_text(encoding="utf-8") for file in files))


def our_curve(task: Task, seed: int, looks: Looks | None = None) -> Array:
    """The (TRIALS,) true loss of our recommendation, by the cost in full trials."""
    start = digest(repr((task.space.defaults(), looks)))
    file = path(task, f"ours {_our_version()} {start}", seed)
    if not file.exists():
        keep(file, _with_looks(task, seed, looks) if looks else _alone(task, seed))
    return np.array(json.loads(file.read_text()))


def _alone(task: Task, seed: int) -> list[float]:
    """Nobody tells the study whether the task is noisy, unless its study file would."""
    loss, recommended = Recorder(task, seed), {}
    noisy = task.objective.noisy if isinstance(task, OcoTask) else None
    study = tuner.Study(task.space, seed=seed, store=None, noisy=noisy)
    for number in range(TRIALS):
        trial = study.ask()
        study.tell(trial, loss(trial.params))
        if task.noise and number + 1 in CHECKPOINTS:
            recommended[number] = loss.true[study.best.number]
    return [recommended.get(number, value) for number, value in enumerate(loss.curve())]


def _with_looks(task: Any, seed: int, looks: Looks) -> list[float]:
    study = tuner.Study(task.space, seed=seed, store=None, noisy=False)
    one_by_one = SimpleNamespace(lanes=1, measure=task.objective.measure)
    study.optimize(one_by_one, trials=TRIALS, looks=looks, progress=False)
    spent = np.cumsum([trial.share for trial in study.trials])
    values = np.array([trial.value if trial.scored else math.inf for trial in study.trials])
    return [
        float(values[spent <= cost + 1e-9].min(initial=math.inf)) for cost in range(1, TRIALS + 1)
    ]
