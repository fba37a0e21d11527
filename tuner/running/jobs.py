"""Calling an objective. This is all that runs where the trial runs, so it imports little."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.errors import InputError
from tuner.running.outcomes import Outcome, Wanted
from tuner.running.pruning import Bars, Curve
from tuner.tracking.steering import logging_to
from tuner.tracking.trial_run import RunAddress


@dataclass(frozen=True)
class Job:
    """Trials that run together: one, or the lanes of a batch objective.

    Attributes:
        arguments: What the objective is called with, for each trial.
        run: The MLflow run for whatever the objective logs.
    """

    arguments: list[Any]
    wanted: Wanted = field(default_factory=Wanted)
    share: float = 1.0
    bars: Bars = field(default_factory=Bars)
    run: RunAddress | None = None


def is_batched(objective: Any) -> bool:
    """Whether an objective is cheaper for several settings at once, or for a part of its work.

    `lanes` is how many settings are best asked for together. `measure(settings, share)` gives a
    `Result` or an exception for each, from `share` of the data.
    """
    return hasattr(objective, "measure") and hasattr(objective, "lanes")


def perform(objective: Any, job: Job) -> list[Outcome]:
    """The outcome of each trial in a job. What the objective raises is an outcome too."""
    with logging_to(job.run) as visit:
        outcomes = _attempt(objective, _copied(job) if job.run and job.run.remote else job)
    if visit and any(outcome.state == "failed" for outcome in outcomes) and visit.was_cut_off():
        # The setting is not to blame for a tracking server's death. This time it logs elsewhere.
        with logging_to(job.run):
            return _attempt(objective, job)
    return outcomes


def _copied(job: Job) -> Job:
    """An objective may edit its argument, which a second attempt needs as it was."""
    from tuner.space.labels import detached

    return replace(job, arguments=detached(job.arguments))


def _attempt(objective: Any, job: Job) -> list[Outcome]:
    began = time.perf_counter()
    try:
        if is_batched(objective):
            given = objective.measure(job.arguments, job.share)
            pairs = zip(job.arguments, given, strict=True)
            outcomes = [_judged(job, result) for _, result in pairs]
        else:
            outcomes = [_call(objective, job)]
    except Exception as error:
        return failed(job, error, lambda alone: perform(objective, alone), began)
    for outcome in outcomes:
        outcome.seconds = (time.perf_counter() - began) / len(outcomes)
    return outcomes


def failed(
    job: Job, cause: str | BaseException, run: Callable[[Job], list[Outcome]], began: float
) -> list[Outcome]:
    """The outcomes of a job that failed as a whole: lanes run again singly, to spare the rest."""
    if len(job.arguments) > 1:
        return [run(replace(job, arguments=[argument]))[0] for argument in job.arguments]
    return [replace(Outcome.failure(cause), seconds=time.perf_counter() - began)]


def _call(objective: Any, job: Job) -> Outcome:
    given = getattr(objective, "yielding", objective)(job.arguments[0])
    if not isinstance(given, Generator):
        return _judged(job, given)
    curve = Curve(job.bars)
    with closing(given):
        outcome = _follow(given, curve, job)
    outcome.intermediate = curve.values
    return outcome


def _follow(steps: Generator[Any, None, Any], curve: Curve, job: Job) -> Outcome:
    """Run an objective that yields. Its result is what it returns, or else its last step."""
    last = None
    while True:
        try:
            last = next(steps)
        except StopIteration as end:
            return _judged(job, last if end.value is None else end.value)
        except Exception as error:
            return Outcome.failure(error)
        if ending := curve.take(job.wanted.judge_step(last)):
            return ending


def _judged(job: Job, given: Any) -> Outcome:
    try:
        return job.wanted.judge(given)
    except InputError as error:
        return Outcome.failure(str(error))
