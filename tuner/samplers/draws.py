"""Seeded draws, and the record of tried settings that keeps them from repeating."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from tuner.space import Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

_RANDOM_TRIES = 512
_SOBOL_BLOCK = 64
_SPARE_KEYS = 50_000
_KEYS: WeakKeyDictionary[Space, dict[int, tuple[Params, bytes]]] = WeakKeyDictionary()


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
        self._keys = set(keys(space, trials))

    def add(self, params: Params) -> None:
        self._keys.add(_key(self._space, params))

    def __contains__(self, params: Params) -> bool:
        return _key(self._space, params) in self._keys

    def fresh(self, preferred: Iterable[Params], rng: np.random.Generator) -> Params | None:
        """The first untried of `preferred`, else any untried setting; None if there is none."""
        return next((p for p in chain(preferred, self._others(rng)) if p not in self), None)

    def _others(self, rng: np.random.Generator) -> Iterator[Params]:
        space = self._space
        yield from map(space.decode, space.draw(rng.random((_RANDOM_TRIES, len(space.names)))))
        if space.size is not None:
            yield from space.grid()


def keys(space: Space, trials: Sequence[Trial]) -> list[bytes]:
    """Each trial's codes as bytes, which are equal for equal settings."""
    known = _KEYS.setdefault(space, {})
    if len(known) > 2 * len(trials) + _SPARE_KEYS:
        known.clear()
    found = []
    for trial in trials:
        entry = known.get(id(trial.params))
        if entry is None:
            # Holding the dict keeps its id from being reused.
            entry = known[id(trial.params)] = trial.params, _key(space, trial.params)
        found.append(entry[1])
    return found


def encoded(space: Space, trials: Sequence[Trial]) -> Array:
    """The (n, d) codes of trials."""
    return np.frombuffer(b"".join(keys(space, trials))).reshape(len(trials), len(space.names))


def _key(space: Space, params: Params) -> bytes:
    return (space.encode(params) + 0.0).tobytes()  # Adding zero turns -0.0 into 0.0.
