"""Trials from elsewhere, for the sampler to learn from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tuner.errors import InputError
from tuner.execution.outcomes import ResultReader
from tuner.notes import say
from tuner.samplers import Goal
from tuner.space import Space
from tuner.storage import folders
from tuner.storage.inheritance import with_defaults
from tuner.storage.journal import Record
from tuner.storage.state import StudyState
from tuner.trial import Params, Result, Trial

MAX_PRIOR = 5_000


class Experiment(NamedTuple):
    """An MLflow experiment to start from: its name, and the metric that is this study's value."""

    name: str
    metric: str = "loss"


class _OptunaStudy(NamedTuple):
    name: str
    study: Any


def sources(given: Any) -> list[Any]:
    """The warm start's sources. Each is a name, or has a `name`."""
    many = isinstance(given, list | tuple) and not isinstance(given, Experiment)
    found = list(given) if many else [] if given is None else [given]
    found = [_OptunaStudy(s.study_name, s) if hasattr(s, "study_name") else s for s in found]
    for source in found:
        if not isinstance(source, str | Experiment | _OptunaStudy) and not hasattr(
            source, "pareto"
        ):
            raise InputError(
                f"warm_start has {source!r}. Give a study of ours or of Optuna, the name of a "
                "study or of an MLflow experiment, tuner.Experiment(name, metric), or a list."
            )
    return found


def gather(given: list[Any], space: Space, goal: Goal, store: Path | None) -> list[Record]:
    """The sources' results that are settings of this space, as JSON for the journal's header."""
    wanted = ResultReader.of(goal)
    prior: list[Record] = []
    for source in given:
        name = getattr(source, "name", source)
        usable, count, reason = [], 0, "it has no finished trial"
        for params, result in _results(source, space, goal, store):
            count += 1
            try:
                outcome = wanted.read(result)
                shared = {name: params[name] for name in params.keys() & space.parameters.keys()}
                setting = with_defaults(shared, space)
            except InputError as error:
                reason = f"of its {count} results none fits. The last: {error}"
                continue
            if outcome.state == "complete":
                fields = {"value": outcome.value, "metrics": outcome.metrics}
                usable.append(
                    {"params": space.to_json(setting), "stderr": outcome.stderr, **fields}
                )
        if not usable:
            raise InputError(f"Cannot warm-start from {name!r}: {reason}")
        say(f"Warm start from {name!r}: {len(usable)} of its {count} results fit this space.")
        prior += usable
    return sorted(prior, key=lambda record: goal.sign * record["value"])[:MAX_PRIOR]


def restore(records: Iterable[Record], space: Space) -> list[Trial]:
    """The trials that `gather` described."""
    return [
        Trial(at, space.check(r["params"]), "complete", r["value"], r["metrics"], r["stderr"])
        for at, r in enumerate(records)
    ]


def _results(
    source: Any, space: Space, goal: Goal, store: Path | None
) -> Iterator[tuple[Params, Result]]:
    if isinstance(source, str):
        versions = folders.versions(folders.home(store, source)) if store else []
        if not versions:
            return _from_mlflow(Experiment(source), space, store)
        # A trial that later versions have kept has one folder in all, and counts as in the last.
        every = (trial for folder in versions for trial in StudyState.load(folder).trials)
        trials = list({trial.folder: trial for trial in every if trial.finished}.values())
    elif isinstance(source, Experiment):
        return _from_mlflow(source, space, store)
    elif isinstance(source, _OptunaStudy):
        return _from_optuna(source, goal)
    else:
        trials = source.trials
    scored = ((trial, trial.value) for trial in trials if trial.scored and trial.value is not None)
    return ((t.params, Result(value, t.metrics, t.stderr)) for t, value in scored)


def _from_optuna(source: _OptunaStudy, goal: Goal) -> Iterator[tuple[Params, Result]]:
    """Its values are taken as our objectives, in order, and its user attributes as metrics."""
    theirs = [direction.name.lower() for direction in source.study.directions]
    ours = list(goal.objectives.values()) or [goal.direction]
    if theirs != ours:
        raise InputError(
            f"Cannot warm-start from {source.name!r}: its directions are {theirs}, and this "
            f"study's are {ours}. Both must optimise the same things, in the same order."
        )
    for trial in source.study.get_trials(deepcopy=False):
        if trial.state.name == "COMPLETE":
            metrics = trial.user_attrs | dict(zip(goal.objectives, trial.values, strict=False))
            yield trial.params, Result(trial.values[0], metrics)


def _from_mlflow(
    source: Experiment, space: Space, store: Path | None
) -> Iterator[tuple[Params, Result]]:
    from tuner.mirror.reading import finished_runs
    from tuner.mirror.records import key

    for texts, metrics in finished_runs(source.name, source.metric, store or Path.cwd()):
        logged = {name: texts.get(key(name)) for name in space.parameters}
        params = {n: _value(space, n, text) for n, text in logged.items() if text is not None}
        yield params, Result(metrics[source.metric], metrics, metrics.get("stderr"))


def _value(space: Space, name: str, text: str) -> Any:
    """MLflow keeps a parameter as text: find the value that was printed so."""
    for label in getattr(space.parameters[name], "labels", ()):
        if str(label) == text:
            return label
    with suppress(ValueError):
        return float(text)
    return text
