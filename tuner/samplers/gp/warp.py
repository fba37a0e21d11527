"""The increasing map from losses to the values that the Gaussian process models."""

from __future__ import annotations

import numpy as np

from tuner.space.parameters import Array

_CLIFF = np.log(100.0)
_STEP = np.log(5.0)
_SPIKE = 1e4
_LARGEST_LOG = 709.78


class Gaps:
    """Losses as gaps above the lowest, in units of the typical gap, with cliffs cut down.

    A cliff is a hundredfold jump from one gap to the next, as made by a penalty of 1e12. It
    would flatten everything below it, so it becomes a fivefold one. Negative losses that span
    orders of magnitude would all have one gap, to within rounding, so their logarithms are used.
    """

    def __init__(self, losses: Array) -> None:
        poor = np.quantile(losses, 0.75, method="higher")
        self._logged = losses.max() < 0 and losses.min() / _SPIKE < poor
        self._lowest = self._halves(losses).min()
        above = self._halves(losses) - self._lowest
        self._given = np.log(np.unique(above[above > 0])) if above.any() else np.zeros(1)
        jumps = np.diff(self._given, prepend=self._given[0])
        cliffs = (jumps > _CLIFF) & (np.arange(len(jumps)) > 1)
        kept = np.cumsum(np.where(cliffs, _STEP, jumps))
        typical = len(kept) // 4  # Low, as trials that explore would set a median.
        self._kept, self.log_unit = kept - kept[typical], float(self._given[typical])

    def of(self, losses: Array) -> Array:
        above = self._halves(losses) - self._lowest
        return _resize(above, self._given, self._kept).clip(-1e200, 1e200)

    def losses(self, gaps: Array) -> Array:
        with np.errstate(over="ignore"):
            halves = self._lowest + _resize(gaps, self._kept, self._given)
            return -np.exp(-2 * halves) if self._logged else 2 * halves

    def _halves(self, losses: Array) -> Array:
        """Halving keeps the difference of any two floats finite."""
        return (-np.log(np.maximum(-losses, 1e-320)) if self._logged else losses) / 2


def _resize(values: Array, old: Array, new: Array) -> Array:
    """Carry log-magnitudes from the knots `old` to `new`; in proportion beyond them."""
    with np.errstate(divide="ignore", over="ignore"):
        size = np.log(np.abs(values))
        shift = np.where(values > 0, np.interp(size, old, new - old), new[0] - old[0])
        return np.asarray(np.sign(values) * np.exp(np.minimum(size + shift, _LARGEST_LOG)))


class OutputWarp:
    """z = (log(1 + gap / offset) - shift) / scale, for (n,) gaps of at least zero.

    A small offset spreads out the best losses; a large one leaves them in proportion. The values
    have unit variance, and zero is what the model expects far from all data. That lies the share
    `pessimism` of the way from the mean to the worst.
    """

    def __init__(self, gaps: Array, log_offset: float, pessimism: float) -> None:
        self._offset = np.exp(log_offset)
        self._gaps = gaps
        logs = np.log1p(gaps / self._offset)
        mean = logs.sum() / len(logs)
        centred = logs - mean
        self._scale = np.sqrt(centred @ centred / len(logs)) or 1.0
        self._shift = mean + pessimism * (logs.max() - mean)
        self.values: Array = (logs - self._shift) / self._scale

    def of(self, gaps: Array) -> Array:
        logs = np.log1p(np.maximum(gaps / self._offset, -1 + 1e-9))
        return np.asarray((logs - self._shift) / self._scale)

    def gaps(self, values: Array) -> Array:
        logs = np.minimum(values * self._scale + self._shift, np.log(1e200))
        return np.asarray(self._offset * np.expm1(logs))

    def slope(self, gaps: Array) -> Array:
        """dz / dgap."""
        return np.asarray(1 / ((self._offset + gaps) * self._scale))
