"""A whole search in one call."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from tuner.errors import suggesting_keywords
from tuner.execution.code_hash import code_of
from tuner.execution.options import Options, check_objective
from tuner.execution.proposals import Looks
from tuner.samplers import Goal, Sampler
from tuner.space import Constraints, as_space
from tuner.storage.header import About
from tuner.storage.identity import Edited
from tuner.study import Study
from tuner.trial import Trial


@suggesting_keywords
def minimize(
    objective: Any,
    space: Any,
    trials: int | None = None,
    *,
    constraints: Constraints = None,
    name: str | None = None,
    store: str | os.PathLike[str] | None = ".",
    seed: int = 0,
    sampler: str | Sampler = "gp",
    objectives: Sequence[str] | Mapping[str, str] | None = None,
    limits: Mapping[str, Any] | None = None,
    noisy: bool | None = None,
    warm_start: Any = None,
    starts: Iterable[Mapping[str, Any]] = (),
    edited: Edited | None = None,
    mirror: bool = True,
    about: About | None = None,
    timeout: float | None = None,
    target: float | None = None,
    callbacks: Sequence[Callable[[Study, Trial], Any]] | None = None,
    workers: int | None = None,
    executor: Any = None,
    trial_timeout: float | None = None,
    isolate: bool = False,
    prune: bool = False,
    stop_early: bool = False,
    looks: Looks | None = None,
    progress: bool = True,
) -> Study:
    """Search `space` for the parameters that give `objective` its lowest value.

    Args:
        objective: Takes a dict of parameters. Returns a number, a dict of metrics or a `Result`;
            it may also yield intermediate values, or report them to `current_trial()`.
        space: A dict of `Real`, `Int` and `Choice` parameters, or a hyperopt space.
        trials: How many the study should hold in the end; 50 unless there is a `timeout`.

    The keywords up to `about` are those of `Study`, and the rest those of `Study.optimize`.
    """
    return _search("minimize", **locals())


@suggesting_keywords
def maximize(
    objective: Any,
    space: Any,
    trials: int | None = None,
    *,
    constraints: Constraints = None,
    name: str | None = None,
    store: str | os.PathLike[str] | None = ".",
    seed: int = 0,
    sampler: str | Sampler = "gp",
    objectives: Sequence[str] | Mapping[str, str] | None = None,
    limits: Mapping[str, Any] | None = None,
    noisy: bool | None = None,
    warm_start: Any = None,
    starts: Iterable[Mapping[str, Any]] = (),
    edited: Edited | None = None,
    mirror: bool = True,
    about: About | None = None,
    timeout: float | None = None,
    target: float | None = None,
    callbacks: Sequence[Callable[[Study, Trial], Any]] | None = None,
    workers: int | None = None,
    executor: Any = None,
    trial_timeout: float | None = None,
    isolate: bool = False,
    prune: bool = False,
    stop_early: bool = False,
    looks: Looks | None = None,
    progress: bool = True,
) -> Study:
    """Search `space` for the highest value. The arguments are those of `minimize`."""
    return _search("maximize", **locals())


def _search(direction: str, objective: Any, space: Any, about: About | None, **given: Any) -> Study:
    running = {field.name: given.pop(field.name) for field in fields(Options)}
    # Refused here, a slip leaves no empty study behind.
    check_objective(objective)
    space = as_space(space, given.pop("constraints"))
    Options(**running).check(objective, space, Goal(direction, given["objectives"]))
    about = about or About()
    about = replace(about, code=about.code or code_of(objective))
    return Study(space, direction=direction, about=about, **given).optimize(objective, **running)
