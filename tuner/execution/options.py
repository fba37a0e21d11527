"""How a study is run. None of this is part of what the study is."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tuner.errors import InputError
from tuner.execution.command import Command
from tuner.execution.jobs import is_batched
from tuner.execution.proposals import Looks
from tuner.samplers import Goal
from tuner.space import Space

DEFAULT_TRIALS = 50
MAX_TRIALS = 1_000_000
MAX_WORKERS = 1_024


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `Study.optimize`, which describes them."""

    trials: int | None = None
    timeout: float | None = None
    target: float | None = None
    callbacks: Sequence[Callable[..., Any]] | None = None
    workers: int | None = None
    executor: Any = None
    trial_timeout: float | None = None
    isolate: bool = False
    prune: bool = False
    stop_early: bool = False
    looks: Looks | None = None
    progress: bool = True

    @property
    def budget(self) -> int | None:
        return DEFAULT_TRIALS if self.trials is None and self.timeout is None else self.trials

    def check(self, objective: Any, space: Space, goal: Goal) -> None:
        """Refuse options that cannot work."""
        check_objective(objective)
        if isinstance(objective, Command):
            objective.bind(space.parameters)
        for name, high in (("trials", MAX_TRIALS), ("workers", MAX_WORKERS)):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1, high)
        for name in ("isolate", "prune", "stop_early", "progress"):
            check_switch(name, getattr(self, name))
        for name in ("timeout", "trial_timeout"):
            seconds = getattr(self, name)
            if seconds is not None and not (_is_real(seconds) and 0 < seconds < math.inf):
                raise InputError(f"{name} = {seconds!r}. Give a positive number of seconds.")
        if self.target is not None and not (_is_real(self.target) and math.isfinite(self.target)):
            raise InputError(f"target = {self.target!r}. Give the value at which to stop.")
        _check_callbacks(self.callbacks or [])
        if not (self.executor is None or isinstance(self.executor, str)) and not hasattr(
            self.executor, "submit"
        ):
            raise InputError(
                f"executor = {self.executor!r}. Give a concurrent.futures executor, a Dask client "
                "or a Dask scheduler's address; for processes on this machine, use workers."
            )
        if self.looks is not None:
            _check_looks(self.looks, objective)
        if self.prune and len(goal.objectives) > 1:
            raise InputError(
                "prune cannot be used with several objectives: a trial that is behind on one may "
                "be the best on another. Leave it out, or turn the other objectives into limits."
            )


def check_objective(objective: Any) -> None:
    if not callable(objective) and not is_batched(objective):
        raise InputError(
            f"The objective is a {type(objective).__name__}. Give a function that takes a "
            "dict of parameters and returns a number; the space comes after it."
        )


def check_whole(name: str, given: Any, low: int, high: int) -> int:
    """`given` as an int, if it is one in the range."""
    if not (_is_real(given) and isinstance(given, numbers.Integral) and low <= int(given) <= high):
        raise InputError(f"{name} = {given!r}. Give a whole number from {low} to {high:,}.")
    return int(given)


def check_switch(name: str, given: Any) -> bool:
    """`given` as a bool, if it is one. Any text, "false" included, would otherwise mean True."""
    if given not in (True, False, None):
        raise InputError(f"{name} = {given!r} is neither True nor False. Give one of them.")
    return bool(given)


def _is_real(given: Any) -> bool:
    return isinstance(given, numbers.Real) and not isinstance(given, bool)


def _check_callbacks(callbacks: Any) -> None:
    try:
        if not isinstance(callbacks, Sequence):
            raise TypeError
        for callback in callbacks:
            with suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(callback).bind("study", "trial")
    except TypeError:
        raise InputError(
            f"callbacks = {callbacks!r}. Give a list of functions that take (study, trial)."
        ) from None


def _check_looks(looks: Any, objective: Any) -> None:
    if not isinstance(looks, Looks) or not (_is_real(looks.share) and 0 < looks.share < 1):
        raise InputError(f"looks = {looks!r}. Give Looks(count, share), with a share below 1.")
    check_whole("The count of looks", looks.count, 0, MAX_TRIALS)
    if not is_batched(objective):
        raise InputError(
            "Cheap looks need an objective that can do part of its work: one with `lanes` and "
            "`measure(settings, share)`. For a function, yield intermediate values and prune."
        )
