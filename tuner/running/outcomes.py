"""Turning whatever an objective gave, or raised, into the outcome of a trial."""

from __future__ import annotations

import math
import reprlib
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.notes import redact
from tuner.trial import VALUE_KEYS, Result, State

MAX_METRICS = 1_000
MAX_ERROR_LENGTH = 4_000
_OUR_FOLDER = str(Path(__file__).parent)


@dataclass
class Outcome:
    """How a trial ended. The fields are those of the journal's `tell` record."""

    state: State
    value: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    stderr: float | None = None
    error: str | None = None
    intermediate: list[float] = field(default_factory=list)
    seconds: float | None = None

    @staticmethod
    def failure(cause: str | BaseException) -> Outcome:
        text = cause if isinstance(cause, str) else describe(cause)
        return Outcome("failed", error=redact(text[: 2 * MAX_ERROR_LENGTH])[:MAX_ERROR_LENGTH])


@dataclass(frozen=True)
class Wanted:
    """The metrics that a result must hold: the objectives, and those with limits."""

    objectives: tuple[str, ...] = ()
    limited: tuple[str, ...] = ()

    def judge(self, given: Any) -> Outcome:
        """The outcome for a number, a dict, a Result, a tuple, None or an exception.

        A tuple holds a value for each objective, or else the value and its standard error.
        Raises InputError for anything that no working objective would give.
        """
        if isinstance(given, BaseException):
            return Outcome.failure(given)
        if given is None:
            return Outcome.failure("The objective gave None. Did it forget to return its value?")
        if isinstance(given, Mapping) and given.get("status") == "fail":
            return Outcome.failure('The objective gave the status "fail".')
        result = self._result(given)
        needed = {"value": result.value}
        for name in (*self.objectives, *self.limited):
            if name not in result.metrics and name not in VALUE_KEYS:
                raise InputError(
                    f"The study needs the metric {name!r}, and the objective gave "
                    f"{reprlib.repr(given)}. Return a dict that holds it."
                )
            needed[name] = result.metrics.get(name, result.value)
        for name, number in needed.items():
            if not math.isfinite(number):
                error = f"The objective's {name} is {number}."
                return Outcome("failed", metrics=result.metrics, error=error)
        return Outcome("complete", result.value, result.metrics, result.stderr)

    def judge_step(self, given: Any) -> Outcome:
        """The same for an intermediate value, which need not have every metric."""
        return Wanted(self.objectives[:1]).judge(given)

    def _result(self, given: Any) -> Result:
        if isinstance(given, Result):
            metrics, value, stderr = _numbers(given.metrics), given.value, given.stderr
        else:
            named = self._named(given)
            metrics = _numbers(named)
            stderr = metrics.pop("stderr", None)
            keys = [key for key in (*self.objectives[:1], *VALUE_KEYS) if key in named]
            if not keys and len(metrics) != 1:
                raise InputError(
                    f"The objective gave {reprlib.repr(given)}, and it is not clear which to "
                    'optimise. Call that one "loss", or name it in objectives.'
                )
            key = keys[0] if keys else next(iter(metrics))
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

    def _named(self, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return given
        names = self.objectives if len(self.objectives) > 1 else ("value", "stderr")
        if isinstance(given, tuple | list) and len(given) == len(names):
            return dict(zip(names, given, strict=True))
        return {"value": given}


def describe(error: BaseException) -> str:
    """An exception in a line, and then the innermost calls that led to it."""
    summary = "".join(traceback.format_exception_only(error)).strip()
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OUR_FOLDER)]
    places = (f"\n  in {f.name} ({f.filename}, line {f.lineno})" for f in reversed(theirs[-4:]))
    return summary + "".join(places)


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
