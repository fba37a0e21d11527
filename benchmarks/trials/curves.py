"""One search on one task, as the curve of its best true loss so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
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


def our_curves(
    task: Task, samplers: Sequence[Any], first_seed: int = 0, target: float = -math.inf
) -> Array:
    """The (len(samplers), TRIALS) curves of searches without noise, on consecutive seeds.

    They advance together, since OCO rollouts are far cheaper in a batch. Each ends at `target`.
    """
    is_oco = isinstance(task, OcoTask)
    studies = [
        tuner.Study(task.space, store=None, seed=seed, sampler=one, noisy=False if is_oco else None)
        for seed, one in enumerate(samplers, first_seed)
    ]
    losses = np.full((len(studies), TRIALS), math.inf)
    for number in range(TRIALS):
        trials = {row: studies[row].ask() for row in np.flatnonzero(losses.min(axis=1) > target)}
        if not (settings := [trial.params for trial in trials.values()]):
            break
        if isinstance(task, OcoTask):
            outcomes = task.objective.measure(settings)
        else:
            outcomes = [task.loss(params, 0) for params in settings]
        for (row, trial), outcome in zip(trials.items(), outcomes, strict=True):
            studies[row].tell(trial, outcome)
            told = studies[row].trials[number]
            losses[row, number] = told.value if told.scored else math.inf
    return np.minimum.accumulate(losses, axis=1)


def our_curve(task: Task, seed: int) -> Array:
    """The (TRIALS,) true loss of our recommendation. Nobody says whether the task is noisy."""
    loss, recommended = Recorder(task, seed), {}
    study = tuner.Study(task.space, seed=seed, store=None)
    for number in range(TRIALS):
        trial = study.ask()
        study.tell(trial, loss(trial.params))
        if task.noise and number + 1 in CHECKPOINTS:
            recommended[number] = loss.true[study.best.number]
    return np.array([recommended.get(number, value) for number, value in enumerate(loss.curve())])


def curve_with_looks(task: Any, seed: int, looks: Looks, sampler: Any = "gp") -> list[float]:
    """The least loss on an OCO task, after the cost of each of TRIALS full trials."""
    study = tuner.Study(task.space, seed=seed, store=None, sampler=sampler, noisy=False)
    one_by_one = SimpleNamespace(lanes=1, measure=task.objective.measure)
    study.optimize(one_by_one, trials=TRIALS, looks=looks, progress=False)
    spent = np.cumsum([task.cost(trial.share) for trial in study.trials])
    values = np.array([trial.value if trial.scored else math.inf for trial in study.trials])
    return [
        float(values[spent <= cost + 1e-9].min(initial=math.inf)) for cost in range(1, TRIALS + 1)
    ]
