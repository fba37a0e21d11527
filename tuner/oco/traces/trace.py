"""A trace: the values of a file, one row a round."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Trace:
    """Values on a regular grid of rounds, with NaN where a round has no reading."""

    values: Floats  # (T, n)
    columns: tuple[str, ...]
    times: pd.DatetimeIndex | None = None  # (T,) the start of each round
    step: pd.Timedelta | None = None  # the usual time from one round to the next
    notes: tuple[str, ...] = ()  # what the reader did, in sentences
    zone_guessed: bool = False  # the zone of `times` has the file's clock changes, no more
    end_stamped: bool = False  # `times` are the ends of the rounds, as in "Hour Ending"

    @cached_property
    def digest(self) -> str:
        """A hash of the values, which saving the file in another way leaves unchanged."""
        return digest_of(self.values)


def digest_of(*arrays: NDArray[np.generic]) -> str:
    """The SHA-256 of the arrays' shapes and contents."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
