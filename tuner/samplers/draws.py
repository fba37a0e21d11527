"""Seeded draws, and the record of tried settings that keeps them from repeating."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from tuner.space import Choice, Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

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
    """The settings that have had a trial, of any outcome."""

    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        self._space = space
        self._choices = {n: p for n, p in space.parameters.items() if isinstance(p, Choice)}
        self._keys = {self.key(trial.params) for trial in trials}

    def key(self, params: Params) -> tuple[Any, ...]:
        """Equal for equal settings, and hashable whatever the options are."""
        codes = {n: choice.encode(params[n]) for n, choice in self._choices.items() if n in params}
        return tuple(map({**params, **codes}.get, self._space.names))

    def add(self, params: Params) -> None:
        self._keys.add(self.key(params))

    def __contains__(self, params: Params) -> bool:
        return self.key(params) in self._keys

    def fresh(self, preferred: Iterable[Params], rng: np.random.Generator) -> Params | None:
        """The first untried of `preferred`, else any untried setting; None if there is none."""
        return next((p for p in chain(preferred, self._others(rng)) if p not in self), None)

    def _others(self, rng: np.random.Generator) -> Iterator[Params]:
        space = self._space
        yield from map(space.decode, space.draw(rng.random((_RANDOM_TRIES, len(space.names)))))
        if space.size is not None:
            yield from space.grid()
