"""One search on one task, as the curve of its best true loss so far."""

from __future__ import annotations

import math
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import numpy as np

import tuner
from benchmarks.trials.oco import OcoTask
from benchmarks.trials.peers import PACKAGES, PEERS
from benchmarks.trials.records import digest, recorded
from benchmarks.trials.tasks import Task
from tuner.execution.proposals import Looks
from tuner.space.parameters import Array
from tuner.trial import Params

TRIALS = 60
CHECKPOINTS = (15, 30, 60)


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


def peer_curve(task: Task, peer: str, seed: int, from_defaults: bool = False) -> Array:
    """The (TRIALS,) true loss of the peer's best trial so far."""
    first = task.space.defaults() if from_defaults else {}

    def measure() -> list[float]:
        loss = Recorder(task, seed)
        PEERS[peer](task.space, loss, TRIALS, seed, first)
        return loss.curve()[:TRIALS]

    release = f" {version(PACKAGES[peer])}" if peer in PACKAGES else ""
    start = f", from {digest([f'{c:.5f}' for c in task.space.encode(first)])}" if first else ""
    return recorded(task, f"{peer}{release}, {TRIALS} trials, seed {seed}{start}", measure)


def our_curve(task: Task, seed: int, looks: Looks | None = None, sampler: Any = "gp") -> Array:
    """The (TRIALS,) true loss of our recommendation, by the cost in full trials."""
    return np.array(
        _with_looks(task, seed, looks, sampler) if looks else _alone(task, seed, sampler)
    )


def _alone(task: Task, seed: int, sampler: Any) -> list[float]:
    """Nobody tells the study whether the task is noisy, unless its study file would."""
    loss, recommended = Recorder(task, seed), {}
    noisy = task.objective.noisy if isinstance(task, OcoTask) else None
    study = tuner.Study(task.space, seed=seed, store=None, sampler=sampler, noisy=noisy)
    for number in range(TRIALS):
        trial = study.ask()
        study.tell(trial, loss(trial.params))
        if task.noise and number + 1 in CHECKPOINTS:
            recommended[number] = loss.true[study.best.number]
    return [recommended.get(number, value) for number, value in enumerate(loss.curve())]


def _with_looks(task: Any, seed: int, looks: Looks, sampler: Any) -> list[float]:
    study = tuner.Study(task.space, seed=seed, store=None, sampler=sampler, noisy=False)
    one_by_one = SimpleNamespace(lanes=1, measure=task.objective.measure)
    study.optimize(one_by_one, trials=TRIALS, looks=looks, progress=False)
    spent = np.cumsum([task.cost(trial.share) for trial in study.trials])
    values = np.array([trial.value if trial.scored else math.inf for trial in study.trials])
    return [
        float(values[spent <= cost + 1e-9].min(initial=math.inf)) for cost in range(1, TRIALS + 1)
    ]
