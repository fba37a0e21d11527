"""A whole search in one call."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from tuner.running.options import Options, check_names, check_objective
from tuner.samplers import Goal
from tuner.space import Space
from tuner.store.code import code_of
from tuner.study import Study
from tuner.task import About


def minimize(objective: Any, space: Any, trials: int | None = None, **options: Any) -> Study:
    """Search `space` for the parameters that give `objective` its lowest value.

    Args:
        objective: Takes a dict of parameters. Returns a number, a dict of metrics or a `Result`;
            it may also yield intermediate values.
        space: A dict of `Real`, `Int` and `Choice` parameters, or a hyperopt space.
        trials: How many the study should hold in the end; 50 unless there is a `timeout`.
        **options: Those of `Study` (name, store, seed, sampler, limits, warm_start, ...) and of
            `Study.optimize` (timeout, workers, executor, trial_timeout, prune, ...).
    """
    return _search("minimize", objective, space, trials, options)


def maximize(objective: Any, space: Any, trials: int | None = None, **options: Any) -> Study:
    """Search `space` for the highest value. The arguments are those of `minimize`."""
    return _search("maximize", objective, space, trials, options)


def _search(
    direction: str, objective: Any, space: Any, trials: int | None, options: dict[str, Any]
) -> Study:
    of_study = set(inspect.signature(Study).parameters) - {"space", "direction"}
    made_with = {name: value for name, value in options.items() if name in of_study}
    run_with = {name: value for name, value in options.items() if name not in of_study}
    # Refused here, a slip leaves no empty study behind.
    check_names(run_with, of_study)
    check_objective(objective)
    space = Space.of(space)
    goal = Goal(direction, options.get("objectives"))
    Options.of(objective, space, goal, trials=trials, **run_with)
    about = made_with.pop("about", None) or About()
    about = replace(about, code=about.code or code_of(objective))
    study = Study(space, direction=direction, about=about, **made_with)
    return study.optimize(objective, trials, **run_with)
