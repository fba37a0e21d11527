"""The kinds of parameter, and the codes by which samplers see their values.

A range's code is a position in [0, 1]; a choice's code is the index of its option.
"""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.space.labels import label, plain

Array = NDArray[np.float64]
When = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

MAX_OPTIONS = 10_000
MAX_INTEGER = 2**64


class Parameter(ABC):
    """One dimension of a space. Faults raise ValueError, to which the space adds the name."""

    default: Any
    when: When

    @property
    @abstractmethod
    def size(self) -> int | None:
        """The number of distinct values, or None for a continuum."""

    @abstractmethod
    def validate(self) -> None:
        """Refuse a declaration that cannot be searched."""

    @abstractmethod
    def check(self, value: Any) -> Any:
        """The value in its proper type, if this parameter can take it."""

    @abstractmethod
    def encode(self, value: Any) -> float:
        """The code of a value. A value beyond a range gets a code beyond [0, 1]."""

    @abstractmethod
    def decode(self, code: float) -> Any:
        """The value of a code, as a plain Python object."""

    @abstractmethod
    def draw(self, uniform: Array) -> Array:
        """Codes of actual values, from draws in [0, 1]."""

    @abstractmethod
    def values(self) -> Iterable[Any]:
        """Every value, where `size` is finite."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The declaration as JSON, less its default and condition."""

    @abstractmethod
    def usual(self) -> Any:
        """The default if there is one, else the middle of a range or the first option."""


class Range(Parameter):
    """An ordered parameter between `low` and `high`."""

    low: float
    high: float
    log: bool

    def usual(self) -> Any:
        return self.decode(0.5) if self.default is None else self.check(self.default)

    def describe(self) -> dict[str, Any]:
        ends = {"low": self.check(self.low), "high": self.check(self.high)}
        return {"kind": type(self).__name__.lower(), **ends, "log": bool(self.log)}

    def validate(self) -> None:
        for end, value in (("low", self.low), ("high", self.high)):
            if not is_finite(value):
                raise ValueError(f"{end} = {value!r} is not a finite number. Give it one.")
        if self.low > self.high:
            raise ValueError(f"low = {self.low} is above high = {self.high}. Swap them.")
        if not isinstance(self.log, bool | np.bool_):
            raise ValueError(f"log = {self.log!r} is neither True nor False. Give one of them.")
        if self.log and self.low <= 0:
            raise ValueError(
                f"low = {self.low}, but a log scale needs positive bounds. "
                "Raise low above 0, or drop the log scale."
            )

    def _inside(self, value: Any) -> None:
        if not is_finite(value):
            raise ValueError(f"{value!r} is not a finite number.")
        if not self.low <= value <= self.high:
            raise ValueError(f"{value} is outside the range {self.low} to {self.high}.")


@dataclass(frozen=True)
class Real(Range):
    """A float between `low` and `high`, both included; `log` searches its logarithm."""

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    default: float | None = None
    when: When = None

    @property
    def size(self) -> int | None:
        return 1 if self.low == self.high else None

    def check(self, value: Any) -> float:
        self._inside(value)
        return float(value)

    def encode(self, value: Any) -> float:
        low, high = self._scale(self.low), self._scale(self.high)
        return (self._scale(value) - low) / (high - low) if high > low else 0.5

    def decode(self, code: float) -> float:
        low, high = float(self.low), float(self.high)
        if not 0 < code < 1:
            return low if code <= 0 else high
        scaled = self._scale(low) * (1 - code) + self._scale(high) * code
        value = math.exp(min(scaled, math.log(high))) if self.log else 2 * scaled
        return min(max(float(value), low), high)

    def draw(self, uniform: Array) -> Array:
        return uniform if self.size is None else np.full_like(uniform, 0.5)

    def values(self) -> Iterable[float]:
        return [float(self.low)]

    def _scale(self, value: float) -> float:
        # Halving keeps the width of a range such as -1e308 to 1e308 finite.
        return math.log(value) if self.log else float(value) / 2


@dataclass(frozen=True)
class Int(Range):
    """An integer between `low` and `high`, both included; `log` searches its logarithm.

    Each integer owns the stretch of the scale within a half of it, the two ends included.
    """

    low: int
    high: int
    _: KW_ONLY
    log: bool = False
    default: int | None = None
    when: When = None

    @property
    def size(self) -> int:
        return int(self.high) - int(self.low) + 1

    def validate(self) -> None:
        super().validate()
        for end in (self.low, self.high):
            if end != int(end):
                raise ValueError(f"the bound {end} is not a whole number. Round it, or use Real.")
            if abs(int(end)) > MAX_INTEGER:
                raise ValueError(f"the bound {end} is beyond the limit of 2**64. Use Real.")

    def check(self, value: Any) -> int:
        self._inside(value)
        if value != int(value):
            raise ValueError(f"{value} is not a whole number.")
        return int(value)

    def encode(self, value: Any) -> float:
        return float(self._position(float(int(value) - int(self.low))))

    def decode(self, code: float) -> int:
        return int(self.low) + min(int(self._offset(code)), self.size - 1)

    def draw(self, uniform: Array) -> Array:
        return np.asarray(self._position(self._offset(uniform)))

    def values(self) -> Iterable[int]:
        return range(int(self.low), int(self.high) + 1)

    # Working with offsets from `low` keeps a narrow range of huge integers exact.
    def _position(self, offset: Any) -> Any:
        if not self.log:
            return (offset + 0.5) / float(self.size)
        edge = self.low - 0.5
        return np.log1p((offset + 0.5) / edge) / math.log1p(self.size / edge)

    def _offset(self, position: Any) -> Any:
        edge, size = self.low - 0.5, float(self.size)
        along = edge * np.expm1(position * math.log1p(size / edge)) if self.log else position * size
        return np.minimum(np.maximum(np.floor(along), 0), size - 1)


@dataclass(frozen=True)
class Choice(Parameter):
    """One of `options`, which may be any objects. Files and MLflow show each by its label."""

    options: Sequence[Any]
    _: KW_ONLY
    default: Any = None
    when: When = None

    def __post_init__(self) -> None:
        given: Any = self.options
        if isinstance(given, range):
            given = given[: MAX_OPTIONS + 1]
        if isinstance(given, Iterable) and not isinstance(given, str | bytes):
            # A set's order changes between processes, and a study must not.
            ordered = sorted(given, key=_key) if isinstance(given, Set) else given
            object.__setattr__(self, "options", [plain(option) for option in ordered])

    @property
    def size(self) -> int:
        return len(self.options)

    @property
    def ordered(self) -> bool:
        """Whether the options are numbers, so that near ones may be expected to score alike."""
        return self.size > 2 and all(is_finite(option) for option in self.options)

    @cached_property
    def labels(self) -> list[Any]:
        """Each option as JSON. Objects that would read alike are numbered."""
        labels: dict[str, Any] = {}
        for index, option in enumerate(self.options):
            shown = label(option)
            if _key(option) in labels:
                shown = f"{shown} #{index}"
            labels[_key(shown)] = shown
        return list(labels.values())

    def validate(self) -> None:
        if not isinstance(self.options, list):
            raise ValueError(f"the options {self.options!r} are not a list. Put them in one.")
        if not 1 <= self.size <= MAX_OPTIONS:
            raise ValueError(f"a choice needs 1 to {MAX_OPTIONS:,} options. For more, use Int.")
        for index, option in enumerate(self.options):
            if isinstance(option, Parameter):
                raise ValueError(
                    "an option is itself a parameter. Declare it under its own name, "
                    "with when={...} to tie it to an option."
                )
            if self.encode(option) != index:
                raise ValueError(f"the option {option!r} is listed twice. Remove one.")

    def check(self, value: Any) -> Any:
        return self.decode(self.encode(value))

    def encode(self, value: Any) -> float:
        index = self._by_identity.get(id(value))
        if index is None:
            index = self._by_label.get(_key(value))
        if index is None and is_finite(value):  # 8.0 stands for 8, and 8 for 8.0.
            twin = int(value) if value == int(value) and isinstance(value, float) else float(value)
            index = self._by_label.get(_key(twin))
        if index is None:
            shown = ", ".join(map(repr, self.labels[:20])) + (", ..." if self.size > 20 else "")
            raise ValueError(f"{value!r} is not one of the options: {shown}.")
        return float(index)

    def decode(self, code: float) -> Any:
        return self.options[int(code)]

    def draw(self, uniform: Array) -> Array:
        return np.minimum(np.floor(uniform * self.size), self.size - 1)

    def values(self) -> Iterable[Any]:
        return self.options

    def describe(self) -> dict[str, Any]:
        return {"kind": "choice", "options": self.labels}

    def usual(self) -> Any:
        if self.default is not None:
            return self.check(self.default)
        return sorted(self.options)[self.size // 2] if self.ordered else self.options[0]

    def __getstate__(self) -> dict[str, Any]:
        # Identities mean nothing in a copy.
        return {name: value for name, value in vars(self).items() if name != "_by_identity"}

    @cached_property
    def _by_label(self) -> dict[str, int]:
        return {_key(shown): index for index, shown in enumerate(self.labels)}

    @cached_property
    def _by_identity(self) -> dict[int, int]:
        # Objects with no JSON form may share a label, so only identity tells them apart.
        pairs = reversed(list(enumerate(self.options)))
        return {id(option): index for index, option in pairs if not isinstance(option, _DATA)}


_DATA = (str, int, float, list, tuple, dict, type(None))


def _key(value: Any) -> str:
    """Text that tells 1, 1.0, True and "1" apart."""
    return json.dumps(label(value), sort_keys=True)


def is_finite(value: Any) -> bool:
    """Whether `value` is a number that a float can hold, and not a bool."""
    if isinstance(value, bool) or not isinstance(value, Number):
        return False
    return abs(int(value)) < 2**1023 if isinstance(value, Integral) else math.isfinite(value)
