"""The range and the tick labels of an axis, chosen so that the part that matters can be read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FixedLocator, Formatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

LOG_RATIO = 50
"""Positive values that differ by more than this factor get a logarithmic axis."""

OPENING = 5
MARGIN = 0.06
LARGEST = 1e150  # Matplotlib's transforms overflow near the largest floats.


@dataclass(frozen=True)
class Scale:
    """The values that an axis shows. Those outside it are drawn at its edge, or cut off."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: ArrayLike, log: bool | None = None) -> Scale:
        """The least range that holds the finite values; logarithmic if they call for it."""
        known = _finite(values)
        if log and (known > 0).any():
            known = known[known > 0]
        if not known.size:
            return cls(0.0, 1.0)
        low, high = float(known.min()), float(known.max())
        return cls(low, high, low > 0 and (high > LOG_RATIO * low if log is None else log))

    @classmethod
    def of_results(cls, values: ArrayLike, sign: float = 1.0) -> Scale:
        """For trials' values in order, of which the best has the least `sign * value`.

        The range ends at a few times the gap to the best that four trials in five are within. A
        search crowds near its best, so it also holds a usual one of the opening trials.
        """
        known = _finite(values)
        if known.size < 3:
            return cls.around(known)
        gaps = sign * known - (sign * known).min()
        usual = max(
            np.quantile(gaps, 0.8, method="lower"), np.quantile(gaps[:OPENING], 0.5, method="lower")
        )
        usual = usual or gaps[gaps > 0].min(initial=math.inf)
        scale = cls.around(known[gaps <= 5 * usual])
        return cls.around(known[gaps <= 100 * usual]) if scale.log else scale

    def including(self, *values: float | None) -> Scale:
        """Widened to hold these too."""
        return Scale.around(np.array([self.low, self.high, *values], dtype=float))

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)

    def padded(self, margin: float = MARGIN) -> tuple[float, float]:
        """The axis's limits: the range, and a little more."""
        if self.log:
            factor = min(math.exp(margin * (math.log(self.high) - math.log(self.low))), 10)
            factor = factor if self.high > self.low else 2
            return self.low / factor or self.low, self.high * factor
        size = max(abs(self.low), abs(self.high))
        flat = self.high - self.low <= max(1e-11 * size, 1e-200)
        pad = (0.05 * size if size > 1e-200 else 1) if flat else margin * (self.high - self.low)
        return self.low - pad, self.high + pad

    def apply(
        self, axis: Axis, ticks: int = 5, margin: float = MARGIN, whole: bool = False
    ) -> None:
        """Give an axis this range, with at most about `ticks` plain labels."""
        axes, horizontal = axis.axes, axis is axis.axes.xaxis
        low, high = self.padded(margin)
        if self.log:
            (axes.set_xscale if horizontal else axes.set_yscale)("log")
            axis.set_minor_locator(NullLocator())
        (axes.set_xlim if horizontal else axes.set_ylim)(low, high)
        places = _log_ticks(low, high, ticks) if self.log else []
        if len(places) < 2:
            even = MaxNLocator(ticks + 1, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=2 - whole)
            places = [place for place in even.tick_values(low, high) if low <= place <= high]
            # Long labels need more room along the x axis.
            places = places[
                :: 1 + (horizontal and max(map(len, tick_labels(places)), default=0) > 7)
            ]
        axis.set_major_locator(FixedLocator([p for p in places if not whole or p == round(p)]))
        axis.set_major_formatter(Plain())


class Plain(Formatter):
    """Short labels that still differ. Matplotlib's own need offsets, and its slow maths parser."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return _compact(x, 4)

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        return tick_labels(values)


def tick_labels(values: Sequence[float]) -> list[str]:
    """Round numbers, each with the digits that it needs."""
    largest = max(map(abs, values), default=0)
    return [_compact(value, 13, largest) for value in values]


def _compact(value: float, digits: int, beside: float = 0) -> str:
    """Near a larger tick it takes that one's unit, so that 0.5M stands under 1M."""
    size, suffix = abs(value), ""
    unit = beside if size < beside < min(10 * size, 1e12) else size
    if 1e6 <= unit < 1e12:
        value, suffix = (value / 1e6, "M") if unit < 1e9 else (value / 1e9, "G")
    if size >= 1e12 or 0 < size < 1e-4:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        text = f"{float(mantissa):.{digits}g}e{int(exponent)}"
    else:
        text = f"{float(f'{value:.{digits}g}') + 0.0:,.13g}{suffix}"
    return text.replace("-", "−")


def _log_ticks(low: float, high: float, most: int) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 2, 5), (1, 3), (1,)):
        places = [float(f"{multiple}e{power}") for power in powers for multiple in multiples]
        places = [place for place in places if low <= place <= high]
        if len(places) <= most + 1:
            return places
    return places[:: math.ceil(len(places) / (most + 1))]


def _finite(values: ArrayLike) -> np.ndarray:
    flat = np.asarray(values, dtype=float).ravel()
    return flat[np.isfinite(flat)].clip(-LARGEST, LARGEST)
