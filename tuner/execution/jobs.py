"""Calling an objective. This is all that runs where the trial runs, so it imports little."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.errors import InputError
from tuner.execution.current import CurrentTrial, Pruned, as_current
from tuner.execution.lending import lent
from tuner.execution.outcomes import AmbiguousResult, Outcome, ResultReader
from tuner.execution.pruning import LearningCurve, Listener, StoppingRule
from tuner.mirror.trial_logs import LogTarget, logging_under


@dataclass(frozen=True)
class Job:
    """Trials that run together: one, or the lanes of a batch objective.

    Attributes:
        arguments: What the objective is called with, for each trial.
        number: That of the first trial.
        options: The options in the arguments that the objective must not change for good.
        mlflow: Where whatever the objective logs to MLflow belongs.
        folder: The first trial's folder. Without one, the objective gets a scratch folder.
        attempt: How often the first trial has been handed out, this time included.
        worker: The number of the worker that runs the job.
        listener: Hears the intermediate values. It stays behind when the job is sent.
    """

    arguments: list[Any]
    reader: ResultReader = field(default_factory=ResultReader)
    share: float = 1.0
    pruning: StoppingRule | None = None
    number: int = 0
    options: Sequence[Any] = ()
    mlflow: LogTarget | None = None
    folder: str | None = None
    attempt: int = 1
    worker: int = 0
    listener: Listener | None = None


def is_batched(objective: Any) -> bool:
    """Whether an objective is cheaper for several settings at once, or for a part of its work.

    `lanes` is how many settings are best asked for together. `measure(settings, share)` gives a
    `Result` or an exception for each, from `share` of the data.
    """
    return hasattr(objective, "measure") and hasattr(objective, "lanes")


def perform(objective: Any, job: Job) -> list[Outcome]:
    """The outcome of each trial in a job. What the objective raises is an outcome too."""
    for _ in range(2):
        with (
            logging_under(job.mlflow, job.number, job.attempt) as logs,
            lent(job.arguments, job.options) as own,
        ):
            outcomes = _attempt(objective, job, own)
        # The setting is not to blame for a tracking server's death. Next time it logs elsewhere.
        if all(outcome.state != "failed" for outcome in outcomes) or not logs.lost_server():
            break
    for outcome in outcomes:
        outcome.logged = outcome.logged or logs.used or None
    return outcomes


def _attempt(objective: Any, job: Job, arguments: list[Any]) -> list[Outcome]:
    """`arguments` are the copies of the job's that the objective may edit."""
    began = time.perf_counter()
    try:
        if is_batched(objective):
            given = objective.measure(arguments, job.share)
            pairs = zip(arguments, given, strict=True)
            outcomes = [_judged(job, result) for _, result in pairs]
        else:
            outcomes = [_call(objective, job, arguments[0])]
    except AmbiguousResult:
        raise
    except Exception as error:
        lent_job = replace(job, arguments=arguments)
        return failed(lent_job, error, lambda alone: perform(objective, alone), began)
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


def _call(objective: Any, job: Job, argument: Any) -> Outcome:
    """Run one trial. Its result is what the objective returns, or else the last value reported."""
    curve = LearningCurve(job.pruning, job.listener)
    trial = CurrentTrial(job.number, job.worker, job.folder, job.reader, curve)
    try:
        with as_current(trial):
            given = getattr(objective, "yielding", objective)(argument)
            if isinstance(given, Generator):
                given = _follow(given, trial)
    except AmbiguousResult:
        raise
    except Exception as error:
        given = error
    if trial.ending:  # Even if a trainer has caught `Pruned`, and gone on to return a value.
        return trial.ending
    if isinstance(given, Pruned):
        last = job.reader.read_step(trial.latest)
        reached = last if last and last.value is not None else Outcome("pruned")
        return curve.added_to(replace(reached, state="pruned"))
    return curve.added_to(_judged(job, trial.latest if given is None else given))


def _follow(steps: Generator[Any, None, Any], trial: CurrentTrial) -> Any:
    """Report all that an objective yields, and give what it returns."""
    with closing(steps):
        while True:
            try:
                value = next(steps)
            except StopIteration as end:
                return end.value
            trial.report(value)


def _judged(job: Job, given: Any) -> Outcome:
    try:
        return job.reader.read(given)
    except AmbiguousResult:
        raise
    except InputError as error:
        return Outcome.failure(str(error))
