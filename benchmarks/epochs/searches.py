"""One search on one LCBench task, as the error of its best finished run after each epoch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

import tuner
from benchmarks.trials.peers import optuna_setting
from benchmarks.trials.records import recorded
from benchmarks.yahpo import EPOCHS, YahpoTask
from tuner.space.parameters import Array
from tuner.trial import Params

PEER_EPOCHS = 30 * EPOCHS
PEERS = {
    ("GP", "Nop"): 3,
    ("TPE", "Nop"): 10,
    ("TPE", "Median"): 10,
    ("TPE", "SuccessiveHalving"): 10,
    ("TPE", "Hyperband"): 10,
}
"""Optuna's samplers and pruners, with the number of seeds that each is run on."""


class Trainer:
    """Trains settings epoch by epoch, and keeps the least final error after each epoch spent."""

    def __init__(self, task: YahpoTask) -> None:
        self.task = task
        self.curve: list[float] = []

    def train(self, params: Params) -> Iterator[float]:
        """The validation error after each epoch. Only a run that is finished counts."""
        for epoch, error in enumerate(1 - self.task.learning_curve(params).accuracy, 1):
            best = self.curve[-1] if self.curve else 1.0
            self.curve.append(min(best, float(error)) if epoch == EPOCHS else best)
            yield float(error)


def our_curve(task: YahpoTask, seed: int, epochs: int, prune: bool, workers: int = 1) -> Array:
    """The (epochs,) errors of our search. The workers take turns to train an epoch."""
    study, trainer = tuner.Study(task.space, seed=seed, store=None), Trainer(task)

    def work() -> Iterator[None]:
        while True:
            trial = study.ask()
            for epoch, error in enumerate(trainer.train(trial.params), 1):
                stopped = prune and study.prune_if_behind(trial, error, leaders=True)
                if epoch == EPOCHS and not stopped:
                    study.tell(trial, error)
                yield
                if stopped:
                    break

    pool = [work() for _ in range(workers)]
    for turn in range(epochs):
        next(pool[turn % workers])
    return np.array(trainer.curve)


def peer_curve(task: YahpoTask, sampler: str, pruner: str, seed: int) -> Array:
    """The (PEER_EPOCHS,) errors of Optuna with this sampler and pruner, both at their defaults."""

    def measure() -> list[float]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        trainer = Trainer(task)
        study = optuna.create_study(
            study_name=f"seed {seed}",  # Hyperband draws its brackets from the name.
            sampler=getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed),
            pruner=getattr(optuna.pruners, f"{pruner}Pruner")(),
        )

        def objective(trial: Any) -> float:
            error = math.nan
            for epoch, error in enumerate(trainer.train(optuna_setting(task.space, trial)), 1):
                trial.report(error, epoch)
                if epoch < EPOCHS and trial.should_prune():
                    raise optuna.TrialPruned
            return error

        while len(trainer.curve) < PEER_EPOCHS:
            study.optimize(objective, n_trials=1)
        return [round(error, 7) for error in trainer.curve[:PEER_EPOCHS]]

    run = f"Optuna {sampler} {version('optuna')}, {pruner}, {PEER_EPOCHS} epochs, seed {seed}"
    return recorded(replace(task, name=f"epochs-{task.name}"), run, measure)
