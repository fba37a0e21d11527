"""Parameters and ranges, and the codes by which samplers see their values.

A range's code is a position in [0, 1]; a choice's code is the index of its option.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
When = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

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

    def decode_all(self, codes: Array) -> np.ndarray:
        """The (m,) values of (m,) codes. Real values may differ from `decode`'s by rounding."""
        distinct, places = np.unique(codes, return_inverse=True)
        return np.fromiter(map(self.decode, distinct.tolist()), object, len(distinct))[places]

    @abstractmethod
    def snap(self, positions: Array) -> Array:
        """The codes of the values that lie at positions in [0, 1]."""

    def draw(self, uniform: Array) -> Array:
        """Codes that follow the parameter's distribution, from uniform draws in [0, 1]."""
        return self.snap(uniform)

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

    def decode_all(self, codes: Array) -> np.ndarray:
        scaled = self._scale(self.low) * (1 - codes) + self._scale(self.high) * codes
        inside = (np.exp(scaled) if self.log else 2 * scaled).clip(self.low, self.high)
        return np.where(codes <= 0, self.low, np.where(codes >= 1, self.high, inside))

    def snap(self, positions: Array) -> Array:
        return positions if self.size is None else np.full_like(positions, 0.5)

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

    def snap(self, positions: Array) -> Array:
        return np.asarray(self._position(self._offset(positions)))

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


def is_finite(value: Any) -> bool:
    """Whether `value` is a number that a float can hold, and not a bool."""
    if isinstance(value, bool) or not isinstance(value, Number):
        return False
    return abs(int(value)) < 2**1023 if isinstance(value, Integral) else math.isfinite(value)
