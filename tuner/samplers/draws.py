"""Seeded draws, and the record of tried settings that keeps them from repeating."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from tuner.samplers.table import TrialTable, key_of
from tuner.space.parameters import Array
from tuner.trial import Params

_RANDOM_TRIES = 512
_SOBOL_BLOCK = 64


def generator(seed: int, number: int) -> np.random.Generator:
    """The random stream of one trial, so that no trial's draws depend on another's."""
    return np.random.default_rng([int(seed) % 2**64, number])


def sobol(dimensions: int, seed: int, index: int) -> Array:
    """Point `index` of the seed's scrambled Sobol sequence."""
    block, row = divmod(index, _SOBOL_BLOCK)
    point: Array = _sobol_block(dimensions, int(seed) % 2**64, block)[row].copy()
    return point


@lru_cache(maxsize=8)
def _sobol_block(dimensions: int, seed: int, block: int) -> Array:
    from scipy.stats import qmc

    engine = qmc.Sobol(dimensions, rng=np.random.default_rng(seed))
    if block:
        engine.fast_forward(block * _SOBOL_BLOCK)
    return np.asarray(engine.random(_SOBOL_BLOCK))


class Tried:
    """The settings that have had a trial, of any outcome; cheap looks count only if `looks`."""

    def __init__(self, table: TrialTable, looks: bool = True) -> None:
        self._table, self.looks = table, looks
        self._added: set[bytes] = set()

    def add(self, params: Params) -> None:
        self._added.add(key_of(self._table.space, params))

    def __contains__(self, params: Params) -> bool:
        table = self._table
        key = key_of(table.space, params)
        row = table.first_row(key)
        if row is None or key in self._added:
            return key in self._added
        return self.looks or bool(table.where("share", 1)[table.settings == row].any())

    def fresh(self, preferred: Iterable[Params], rng: np.random.Generator) -> Params | None:
        """The first untried of `preferred`, else any untried setting; None if there is none."""
        return next((p for p in chain(preferred, self._others(rng)) if p not in self), None)

    def _others(self, rng: np.random.Generator) -> Iterator[Params]:
        space = self._table.space
        yield from map(space.decode, space.draw(rng.random((_RANDOM_TRIES, len(space.names)))))
        if space.size is not None:
            yield from space.grid()
