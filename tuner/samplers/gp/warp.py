"""The increasing map from losses to the values that the Gaussian process models."""

from __future__ import annotations

import numpy as np

from tuner.samplers.gp.knobs import K
from tuner.space.parameters import Array

_CLIFF = np.log(100.0)
_STEP = np.log(5.0)
_LARGEST_LOG = 709.78


class Gaps:
    """Losses as gaps above the lowest, in units of the typical gap, with cliffs cut down.

    A cliff is a hundredfold jump from one gap to the next, as made by a penalty of 1e12. It
    would flatten everything below it, so it becomes a fivefold one.
    """

    def __init__(self, losses: Array) -> None:
        # Halving keeps the difference of any two floats finite.
        self._lowest = losses.min() / 2
        above = losses / 2 - self._lowest
        self._given = np.log(np.unique(above[above > 0])) if above.any() else np.zeros(1)
        jumps = np.diff(self._given, prepend=self._given[0])
        cliffs = (jumps > _CLIFF) & (np.arange(len(jumps)) > 1)
        kept = np.cumsum(np.where(cliffs, _STEP, jumps))
        typical = int(len(kept) * K.get("q", 0.5))
        self._kept, self.log_unit = kept - kept[typical], float(self._given[typical])

    def of(self, losses: Array) -> Array:
        above = losses / 2 - self._lowest
        return _resize(above, self._given, self._kept).clip(-1e200, 1e200)

    def losses(self, gaps: Array) -> Array:
        with np.errstate(over="ignore"):
            return 2 * (self._lowest + _resize(gaps, self._kept, self._given))


def _resize(values: Array, old: Array, new: Array) -> Array:
    """Carry log-magnitudes from the knots `old` to `new`; in proportion beyond them."""
    with np.errstate(divide="ignore", over="ignore"):
        size = np.log(np.abs(values))
        shift = np.where(values > 0, np.interp(size, old, new - old), new[0] - old[0])
        return np.asarray(np.sign(values) * np.exp(np.minimum(size + shift, _LARGEST_LOG)))


class Warp:
    """z = (log(1 + gap / offset) - shift) / scale, for (n,) gaps of at least zero.

    A small offset spreads out the best losses; a large one leaves them in proportion. The values
    have unit variance, and zero is pessimistic: it is what the model expects far from all data.
    """

    def __init__(self, gaps: Array, log_offset: float) -> None:
        self._offset = np.exp(log_offset)
        self._gaps = gaps
        logs = np.log1p(gaps / self._offset)
        mean = logs.sum() / len(logs)
        centred = logs - mean
        self._scale = np.sqrt(centred @ centred / len(logs)) or 1.0
        self._shift = mean + K.get("pess", 0.7) * (logs.max() - mean)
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
