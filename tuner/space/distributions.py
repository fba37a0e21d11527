"""Parameters with a distribution, as hyperopt declares them, and any parameter from its JSON."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tuner.space.choice import Choice
from tuner.space.parameters import Array, Int, Parameter, Range, Real, When, is_finite

TAIL = 4.0
"""How many standard deviations of a normal distribution are searched, each way."""

_LARGEST_LOG = 709.0


@dataclass(frozen=True)
class Drawn(Range):
    """x from `start` to `stop`; then exp(x) if `log`; then a multiple of `step`, if there is one.

    Values beyond the range are accepted, since hyperopt's histories hold them.

    Attributes:
        normal: x is normal, with the range as TAIL standard deviations; else it is uniform.
        whole: Values are Python ints.
        floor: Rounding to a step is downwards, not to the nearest.
    """

    start: float
    stop: float
    _: KW_ONLY
    log: bool = False
    normal: bool = False
    step: float | None = None
    whole: bool = False
    floor: bool = False
    default: None = None
    when: When = None

    @property
    def low(self) -> float:  # type: ignore[override]
        return self.decode(0.0)

    @property
    def high(self) -> float:  # type: ignore[override]
        return self.decode(1.0)

    @property
    def size(self) -> int | None:
        if self.step is None:
            return 1 if self.start == self.stop else None
        return int(self._counts[1] - self._counts[0]) + 1

    def validate(self) -> None:
        if self.start > self.stop:
            raise ValueError(f"low = {self.start} is above high = {self.stop}. Swap them.")
        if self.log and max(-self.start, self.stop) > _LARGEST_LOG:
            raise ValueError(
                f"it runs from exp({self.start:g}) to exp({self.stop:g}), beyond any float. "
                "hyperopt takes logarithms here: pass math.log of the values that you mean."
            )
        if self.step is not None and not (self.step > 0 and all(map(is_finite, self._counts))):
            raise ValueError(f"q = {self.step} cannot step through its range. Raise it.")

    def check(self, value: Any) -> float:
        if not is_finite(value):
            raise ValueError(f"{value!r} is not a finite number.")
        return int(value) if self.whole else float(value)

    def encode(self, value: Any) -> float:
        if self.step is None or not self.low <= value <= self.high:
            return float(self._position(float(value)))
        return float(self._middle(value / self.step))

    def decode(self, code: float) -> float:
        value = self._value(min(max(code, 0.0), 1.0))
        return self.check(float(value if self.step is None else self._count(value) * self.step))

    def snap(self, positions: Array) -> Array:
        if self.step is None:
            return positions if self.size is None else np.full_like(positions, 0.5)
        return np.asarray(self._middle(self._count(self._value(positions))))

    def draw(self, uniform: Array) -> Array:
        if self.normal:
            from scipy.special import ndtri

            uniform = (0.5 + ndtri(uniform) / (2 * TAIL)).clip(0, 1)
        return self.snap(uniform)

    def values(self) -> Iterable[float]:
        if self.step is None:
            return [self.low]
        first, last = map(int, self._counts)
        return (self.check(count * self.step) for count in range(first, last + 1))

    def describe(self) -> dict[str, Any]:
        fields = ("start", "stop", "log", "normal", "step", "whole", "floor")
        return {"kind": "drawn", **{field: getattr(self, field) for field in fields}}

    @property
    def _reach(self) -> float:
        """How many steps below a multiple the values that round to it begin."""
        return 0.0 if self.floor else 0.5

    @cached_property
    def _counts(self) -> tuple[float, float]:
        """The least and the greatest multiple of the step that has any chance."""
        with np.errstate(over="ignore"):
            low, high = self._value(np.array([0.0, 1.0])) / self.step + self._reach
        first = float(np.floor(low + 1e-9))
        return first, max(float(np.ceil(high - 1e-9)) - 1, first)

    def _count(self, value: Any) -> Any:
        return np.clip(np.floor(value / self.step + self._reach), *self._counts)

    def _middle(self, count: Any) -> Any:
        """The code of a multiple: the middle of the part of the range that rounds to it."""
        edges = np.add.outer([0.0, 1.0], count - self._reach) * (self.step or 1.0)
        return self._position(edges).clip(0, 1).mean(axis=0)

    def _value(self, position: Any) -> Any:
        scaled = self.start * (1 - position) + self.stop * position
        scaled = np.clip(scaled, self.start, self.stop)
        return np.exp(scaled) if self.log else scaled

    def _position(self, value: Any) -> Any:
        if self.start == self.stop:
            return np.full_like(value, 0.5)
        scaled = np.log(np.maximum(value, math.ulp(0.0))) if self.log else value
        return (scaled / 2 - self.start / 2) / (self.stop / 2 - self.start / 2)


@dataclass(frozen=True)
class Weighted(Choice):
    """A choice whose options are drawn with the probabilities `weights`."""

    _: KW_ONLY
    weights: Sequence[float] = ()

    def draw(self, uniform: Array) -> Array:
        index = np.searchsorted(np.cumsum(self.weights), uniform, side="right")
        return np.minimum(index, self.size - 1).astype(float)

    def usual(self) -> Any:
        return self.options[int(np.argmax(self.weights))]

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "kind": "weighted", "weights": list(self.weights)}


def rebuild(described: Mapping[str, Any]) -> Parameter:
    """The parameter that `Space.describe` described so."""
    kinds: dict[str, Any] = {
        kind.__name__.lower(): kind for kind in (Real, Int, Choice, Drawn, Weighted)
    }
    fields = dict(described)
    parameter: Parameter = kinds[fields.pop("kind")](**fields)
    return parameter
