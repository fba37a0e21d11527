"""A study's trials as arrays, read once each, so that a long study suggests as fast as a short."""

from __future__ import annotations

import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import takewhile
from weakref import WeakKeyDictionary

import numpy as np

from tuner.space import Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

_SPARE_KEYS = 50_000


class _Past:
    """What was read from the finished trials that a study begins with. It only ever grows."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.codes = bytearray()
        self.first: dict[bytes, int] = {}
        self.settings = array("q")
        self.columns: defaultdict[Hashable, array[float]] = defaultdict(lambda: array("d"))

    def begins(self, trials: list[Trial]) -> bool:
        start = trials[: len(self.trials)]
        # Lists compare their items by identity first, so this takes nanoseconds a trial.
        return bool(start) and start[-1] is self.trials[-1] and start == self.trials


_PASTS: WeakKeyDictionary[Space, _Past] = WeakKeyDictionary()
_KEYS: WeakKeyDictionary[Space, dict[int, tuple[Params, bytes]]] = WeakKeyDictionary()
_GROWING = threading.Lock()


class TrialTable:
    """One row for each of n trials. Only those from the first running one on are read anew."""

    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        self.space, self.trials = space, trials if isinstance(trials, list) else list(trials)
        with _GROWING:
            past = _PASTS.get(space)
            if past is None or not past.begins(self.trials):
                past = _PASTS[space] = _Past()
            new = list(takewhile(lambda t: t.state != "running", self.trials[len(past.trials) :]))
            for trial, key in zip(new, keys(space, new), strict=True):
                past.settings.append(past.first.setdefault(key, len(past.trials)))
                past.codes += key
                past.trials.append(trial)
            self._past, self._settled = past, len(past.trials)
        self._later = keys(space, self.trials[self._settled :])
        self._first: dict[bytes, int] = {}
        for row, key in enumerate(self._later, self._settled):
            self._first.setdefault(key, row)

    def first_row(self, key: bytes) -> int | None:
        """The first trial whose setting has this key."""
        row = self._past.first.get(key, self._settled)
        return row if row < self._settled else self._first.get(key)

    @cached_property
    def settings(self) -> np.ndarray:
        """(n,) for each trial, the first that had its setting."""
        later = array("q", [self.first_row(key) or 0 for key in self._later])
        return np.asarray(self._past.settings[: self._settled] + later)

    @cached_property
    def codes(self) -> Array:
        """(n, d) the settings."""
        width = len(self.space.names)
        raw = self._past.codes[: 8 * width * self._settled] + b"".join(self._later)
        return np.frombuffer(raw).reshape(len(self.trials), width)

    def column(self, name: Hashable, read: Callable[[Trial], float]) -> Array:
        """(n,) what `read` gives for each trial. A `name` always stands for the same reading."""
        with _GROWING:
            known = self._past.columns[name]
            known.extend(map(read, self.trials[len(known) : self._settled]))
        later = array("d", map(read, self.trials[self._settled :]))
        return np.asarray(known[: self._settled] + later)

    def where(self, field: str, value: object) -> np.ndarray:
        """(n,) whether each trial has this value in the field."""
        return self.column((field, value), lambda trial: getattr(trial, field) == value) > 0

    @property
    def values(self) -> Array:
        """(n,) the values, or NaN."""
        return self.column("value", lambda trial: np.nan if trial.value is None else trial.value)

    @property
    def errors(self) -> Array:
        """(n,) the standard errors of the values, or zero."""
        return self.column("stderr", lambda trial: trial.stderr or 0.0)


def keys(space: Space, trials: Sequence[Trial]) -> list[bytes]:
    """The key of each trial's setting."""
    known = _KEYS.setdefault(space, {})
    if len(known) > 2 * len(trials) + _SPARE_KEYS:
        known.clear()
    found = []
    for trial in trials:
        entry = known.get(id(trial.params))
        if entry is None:
            # Holding the dict keeps its id from being reused.
            entry = known[id(trial.params)] = trial.params, key_of(space, trial.params)
        found.append(entry[1])
    return found


def key_of(space: Space, params: Params) -> bytes:
    """A setting's codes as bytes, which are equal for equal settings."""
    return (space.encode(params) + 0.0).tobytes()  # Adding zero turns -0.0 into 0.0.


def encoded(space: Space, trials: Sequence[Trial]) -> Array:
    """The (n, d) codes of any trials, such as those of another study."""
    return np.frombuffer(b"".join(keys(space, trials))).reshape(len(trials), len(space.names))
