"""The record of one evaluation, and what an objective may give back."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")
State = Literal["running", "complete", "failed", "pruned", "withdrawn"]
Params = dict[str, Any]
VALUE_KEYS = ("loss", "value")
"""The names under which an objective may give its value among its metrics."""
FORECAST = "forecast_value"
"""The metric in which a pruned trial keeps the final value that it was heading for."""


@dataclass(frozen=True)
class Result:
    """What an objective gave: the value to optimise, other metrics, and the value's error."""

    value: float
    metrics: dict[str, float] = field(default_factory=dict)
    stderr: float | None = None


@dataclass
class Trial:
    """One setting and what came of it. Values are as the objective gave them, never negated.

    Attributes:
        number: Its place in the study, from 0.
        params: The active parameters, as plain values.
        value: Finite when complete, the last intermediate value when pruned, else None.
        metrics: Whatever else the objective measured.
        stderr: The standard error of `value`, where the objective gave one.
        origin: How the setting was proposed, such as "default", "sobol" or "added".
        carry: JSON that the sampler wants back with the history.
        error: Why it failed.
        intermediate: The finite values that were reported on the way.
        steps: The step of each intermediate value; empty if they are 1, 2, 3 and so on.
        share: The part of a full evaluation it had. Below 1 it is a cheap look, never the best.
        started: When it was asked for, in seconds since the epoch.
        finished: When its outcome was told.
    """

    number: int
    params: Params
    state: State = "running"
    value: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    stderr: float | None = None
    origin: str = "added"
    carry: Any = field(default=None, repr=False)
    error: str | None = None
    intermediate: list[float] = field(default_factory=list, repr=False)
    share: float = 1.0
    started: float = field(default=0.0, repr=False)
    finished: float | None = field(default=None, repr=False)
    steps: list[float] = field(default_factory=list, repr=False)
    _path: str | None = field(default=None, repr=False, compare=False)

    @property
    def folder(self) -> Path | None:
        """The folder for its checkpoints and other files. A running trial's is made on demand."""
        if self._path is None:
            return None
        folder = Path(os.path.normpath(self._path))
        return make_trial_folder(folder) if self.state == "running" else folder

    @property
    def curve(self) -> list[tuple[float, float]]:
        """The learning curve, as pairs of a step and a value."""
        steps = self.steps or range(1, len(self.intermediate) + 1)
        return list(zip(steps, self.intermediate, strict=False))  # It may be growing.

    @property
    def duration(self) -> float | None:
        """Seconds from being asked for to being told."""
        return None if self.finished is None else self.finished - self.started

    @property
    def scored(self) -> bool:
        """Whether it is a complete, full evaluation, and so could be the best."""
        return self.state == "complete" and self.share == 1


def make_trial_folder(folder: Path) -> Path:
    """Make `STUDY/trials/NUMBER`. A temporary STUDY does not exist yet, and is made private."""
    folder.parents[1].mkdir(0o700, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class PerTrial(Generic[T]):
    """A variable that has a value of its own in each trial that this process is running."""

    def __init__(self) -> None:
        self._own: ContextVar[T] = ContextVar("trial")
        self.running: list[T] = []
        self.mutex = threading.RLock()

    def get(self) -> T | None:
        """This thread's value. A thread that an objective started belongs to the only trial."""
        running = list(self.running)
        return self._own.get(running[0] if len(running) == 1 else None)

    @contextmanager
    def holding(self, value: T) -> Iterator[None]:
        token = self._own.set(value)
        with self.mutex:
            self.running.append(value)
        try:
            yield
        finally:
            self._own.reset(token)
            self.running.remove(value)
