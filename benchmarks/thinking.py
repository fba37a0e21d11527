"""Time per suggestion of the default sampler, beside Optuna's GP sampler.

Both start from the same random trials of a six-dimensional Hartmann function and then go on
alone. A figure is the mean CPU time of consecutive calls of `ask`, refits included, after one
suggestion that is not timed. Ours are timed for longer, so as to span whole cycles of refits.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks.harness import Figure, duration
from benchmarks.trials.peers import optuna_setting, optuna_study
from benchmarks.trials.tasks import hartmann, moved
from tuner.study import Study
from tuner.trial import Params

TASK = moved(hartmann, 6)


def observations(count: int) -> list[tuple[Params, float]]:
    drawn = TASK.space.draw(np.random.default_rng(0).random((count, 6)))
    return [(params, TASK.loss(params, 0)) for params in map(TASK.space.decode, drawn)]


def ours(count: int, suggestions: int, sampler: str = "gp") -> float:
    study, times = Study(TASK.space, store=None, sampler=sampler), []
    for params, value in observations(count):
        study.add(params, value)
    for _ in range(suggestions + 1):
        start = time.process_time()
        trial = study.ask()
        times.append(time.process_time() - start)
        study.tell(trial, TASK.loss(trial.params, 0))
    return float(np.mean(times[1:]))


def optunas(count: int, suggestions: int, study: Any = None) -> float:
    import optuna

    study, times = study or optuna_study("GPSampler", 0), []
    ranges = dict.fromkeys(TASK.space.names, optuna.distributions.FloatDistribution(0, 1))
    for params, value in observations(count):
        study.add_trial(optuna.create_trial(params=params, distributions=ranges, value=value))
    for _ in range(suggestions + 1):
        start = time.process_time()
        trial = study.ask()
        params = optuna_setting(TASK.space, trial)
        times.append(time.process_time() - start)
        study.tell(trial, TASK.loss(params, 0))
    return float(np.mean(times[1:]))


def run() -> Iterable[Figure]:
    for count, suggestions, theirs in ((50, 24, 24), (200, 44, 12), (500, 80, 6)):
        name = f"A suggestion at {count} observations"
        yield Figure.speed_up(
            name, ours(count, suggestions), "Optuna GP", optunas(count, theirs), 5
        )
    times = {count: ours(count, 80) for count in (500, 2000, 5000)}
    detail = "; ".join(f"{duration(seconds)} at {count:,}" for count, seconds in times.items())
    yield Figure(
        "Time at 5,000 observations over that at 500",
        times[5000] / times[500],
        target=3,
        at_most=True,
        detail=detail,
    )
