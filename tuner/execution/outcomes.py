"""Turning whatever an objective gave, or raised, into the outcome of a trial."""

from __future__ import annotations

import math
import reprlib
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import InputError
from tuner.redaction import redact
from tuner.trial import VALUE_KEYS, Result, State

if TYPE_CHECKING:
    from tuner.samplers import Goal

MAX_METRICS = 1_000
MAX_ERROR_LENGTH = 4_000
_NONE = "The objective gave None. Did it forget to return its value?"
_OUR_FOLDER = str(Path(__file__).parent)


@dataclass
class Outcome:
    """How a trial ended. The fields are those of the journal's `tell` record.

    `logged` is true if the objective may have started MLflow runs of its own.
    """

    state: State
    value: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    stderr: float | None = None
    error: str | None = None
    intermediate: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    seconds: float | None = None
    logged: bool | None = None

    @staticmethod
    def failure(cause: str | BaseException) -> Outcome:
        text = cause if isinstance(cause, str) else describe(cause)
        return Outcome("failed", error=redact(text[: 2 * MAX_ERROR_LENGTH])[:MAX_ERROR_LENGTH])


class MissingMetric(InputError):
    """A result lacks a metric that the study optimises or limits."""

    def __init__(self, name: str, given: Any) -> None:
        super().__init__(
            f"The study needs the metric {name!r}, and the objective gave {reprlib.repr(given)}. "
            "Return a dict that holds it."
        )


class AmbiguousResult(InputError):
    """A result that could be read in two ways. Every trial would give one, so the study stops."""


@dataclass(frozen=True)
class ResultReader:
    """The metrics that a result must hold: the objectives, and those with limits."""

    objectives: tuple[str, ...] = ()
    limited: tuple[str, ...] = ()
    maximizing: bool = False

    @staticmethod
    def of(goal: Goal) -> ResultReader:
        return ResultReader(tuple(goal.objectives), tuple(goal.limits), goal.sign < 0)

    def read(self, given: Any) -> Outcome:
        """The outcome for a number, a dict, a Result, a tuple, None or an exception.

        A tuple holds a value for each objective, or else the value and its standard error.
        Raises InputError for anything that no working objective would give.
        """
        if isinstance(given, BaseException):
            return Outcome.failure(given)
        if given is None:
            return Outcome.failure(_NONE)
        if isinstance(given, Mapping) and given.get("status") == "fail":
            return Outcome.failure('The objective gave the status "fail".')
        return self._checked(self._result(given), (*self.objectives, *self.limited))

    def read_step(self, given: Any) -> Outcome | None:
        """The same for an intermediate value, or None if it lacks the metric that is optimised."""
        if type(given) is tuple and [isinstance(entry, int) for entry in given] == [True, False]:
            raise AmbiguousResult(
                f"The objective reported {given!r}, which could be a step and a value, or a value "
                f'and its standard error. Give a dict such as {{"step": {given[0]}, "loss": 0.3}}.'
            )
        try:
            return (
                Outcome.failure(_NONE) if given is None else self._checked(self._result(given), ())
            )
        except MissingMetric:
            return None

    def _checked(self, result: Result, required: tuple[str, ...]) -> Outcome:
        needed = {"value": result.value}
        for name in required:
            if name not in result.metrics and name not in VALUE_KEYS:
                raise MissingMetric(name, result.metrics or result.value)
            needed[name] = result.metrics.get(name, result.value)
        for name, number in needed.items():
            if not math.isfinite(number):
                error = f"The objective's {name} is {number}."
                return Outcome("failed", metrics=result.metrics, error=error)
        return Outcome("complete", result.value, result.metrics, result.stderr)

    def _result(self, given: Any) -> Result:
        if isinstance(given, Result):
            metrics, value, stderr = _numbers(given.metrics), given.value, given.stderr
        else:
            named = self._named(given)
            metrics = _numbers(named)
            stderr = metrics.pop("stderr", None)
            key = self._optimised(named, metrics)
            value = math.nan if named[key] is None else named[key]
            if key in VALUE_KEYS:
                metrics.pop(key, None)
        if (number := _number(value)) is None:
            raise InputError(
                f"The objective gave {reprlib.repr(value)}, which is not a number. Return one, "
                'or a dict such as {"loss": 0.3, "seconds": 12}.'
            )
        if self.objectives and self.objectives[0] not in VALUE_KEYS:
            number = metrics.setdefault(self.objectives[0], number)
        return Result(number, metrics, _standard_error(stderr))

    def _optimised(self, named: Mapping[str, Any], metrics: dict[str, float]) -> str:
        """The name of the entry that is the trial's value."""
        if self.objectives and self.objectives[0] in named:
            return self.objectives[0]
        keys = [key for key in VALUE_KEYS if key in named]
        if self.objectives and self.objectives[0] not in VALUE_KEYS and "value" not in keys:
            raise MissingMetric(self.objectives[0], metrics)
        others = [name for name in metrics if name not in (*keys, *self.limited)]
        if len(keys) > 1 or (keys == ["loss"] and others and self.maximizing):
            raise AmbiguousResult(
                f"The objective gave {reprlib.repr(metrics)}, and it is not clear which to "
                f"{'maximise' if self.maximizing else 'minimise'}. Name it, as in "
                f'objectives=["{(others or keys)[0]}"].'
            )
        if not keys and len(metrics) != 1:
            raise InputError(
                f"The objective gave {reprlib.repr(named)}, and it is not clear which to "
                'optimise. Call that one "loss", or name it in objectives.'
            )
        return keys[0] if keys else next(iter(metrics))

    def _named(self, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return given
        several = len(self.objectives) > 1
        names = self.objectives if several else ("value", "stderr")
        fields = getattr(given, "_fields", ())
        if fields and (not several or set(names) <= set(fields)):
            return dict(zip(fields, given, strict=True))
        if not isinstance(given, tuple | list) or len(given) != len(names):
            return {"value": given}
        if isinstance(given, list) and not several:
            raise AmbiguousResult(
                f"The objective gave the list {reprlib.repr(given)}, and it is not clear what its "
                'entries are. Return a dict such as {"loss": 0.3, "accuracy": 0.9}, or a tuple of '
                "a value and its standard error."
            )
        return dict(zip(names, given, strict=True))


def split_step(given: Any) -> tuple[Any, float | None]:
    """An intermediate value without its "step" entry, and that step if there is one."""
    if not isinstance(given, Mapping) or "step" not in given:
        return given, None
    return {name: entry for name, entry in given.items() if name != "step"}, as_step(given["step"])


def as_step(given: Any) -> float | None:
    """A step as a number."""
    step = _number(given)
    if given is not None and (step is None or not 0 <= step < math.inf):
        raise InputError(f"The step is {reprlib.repr(given)}. Give a number, such as the epoch.")
    return step


def describe(error: BaseException) -> str:
    """An exception in a line, and then the innermost calls that led to it."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    places = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if file == "<dynamic-code>":  # What cloudpickle calls the file of code sent to a worker.
            file = frame.f_globals.get("__file__") or file
        if not file.startswith(_OUR_FOLDER):
            places.append(f"\n  in {frame.f_code.co_name} ({file}, line {line})")
    return summary + "".join(reversed(places[-4:]))


def _number(given: Any) -> float | None:
    if isinstance(given, str | bytes):
        return None
    try:
        return float(given.item() if hasattr(given, "item") else given)
    except OverflowError:
        return math.inf if given > 0 else -math.inf
    except (TypeError, ValueError, RuntimeError):
        return None


def _numbers(named: Mapping[str, Any]) -> dict[str, float]:
    """The entries that are numbers. A result may also hold a model or a label."""
    if len(named) > MAX_METRICS:
        raise InputError(
            f"The objective gave {len(named):,} metrics, and the limit is {MAX_METRICS:,}."
        )
    numbers = {str(name): _number(value) for name, value in named.items()}
    return {name: number for name, number in numbers.items() if number is not None}


def _standard_error(given: Any) -> float | None:
    """None for an error that is unknown, as that of a single sample is."""
    stderr = _number(given)
    if stderr is not None and stderr < 0:
        raise InputError(f"The objective gave the standard error {stderr}, which is negative.")
    return stderr if stderr is not None and math.isfinite(stderr) else None
