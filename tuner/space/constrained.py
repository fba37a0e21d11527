"""A space with constraints between its parameters."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tuner.space.choice import Choice
from tuner.space.constraints import Constraint
from tuner.space.parameters import Array
from tuner.space.region import Region
from tuner.space.space import Space
from tuner.trial import Params

MAX_LISTED = 20_000
"""A space with no more settings than this has its feasible ones listed, and so counted."""


class ConstrainedSpace(Space):
    """The settings of a space that keep some constraints. An empty one is refused."""

    def __init__(self, space: Space, constraints: Sequence[Constraint]) -> None:
        self.parameters, self.conditions = space.parameters, space.conditions
        self.names, self.options, self.notes = space.names, space.options, list(space.notes)
        self.constraints, self._whole = constraints, space
        listed = list(space.grid()) if space.size and space.size <= MAX_LISTED else []
        known = self._positions(listed)
        self._region = Region(space, constraints, known)
        self._listed = [listed[row] for row in np.flatnonzero(self._region.contains(known))]
        if (defaults := space.defaults()) and (broken := self.broken_by(defaults)):
            self.notes.append(f"The defaults break the constraint {broken}, so no trial has them.")

    @property
    def unconstrained(self) -> Space:
        return self._whole

    @cached_property
    def size(self) -> int | None:
        return len(self._listed) or None

    def grid(self) -> Iterator[Params]:
        return map(dict, self._listed)

    def argument(self, params: Params) -> Any:
        return self._whole.argument(params)

    def defaults(self) -> Params:
        defaults = self._whole.defaults()
        return {} if not defaults or self.broken_by(defaults) else defaults

    def draw(self, uniform: Array) -> Array:
        codes = self._whole.draw(uniform)
        if (outside := self._region.violation(codes) > 0).any():
            rng = np.random.default_rng(zlib.crc32(uniform.tobytes()))
            codes[outside] = self.snap(self._region.redraw(uniform[outside], rng))
        return codes

    def confine(self, positions: Array) -> Array:
        return self._region.confine(positions)

    def nearest_feasible(self, params: Params) -> Params:
        if not self.broken_by(params):
            return params
        # Arrays may round otherwise than single values do, so the anchors stand by.
        points = np.vstack([self.confine(self._positions([params])), self._region.anchors])
        return next(p for p in map(self.decode, self.snap(points)) if not self.broken_by(p))

    def _positions(self, settings: Sequence[Params]) -> Array:
        """The (m, d) points of the unit cube that `snap` turns into these settings."""
        points = np.reshape([self.encode(p) for p in settings], (len(settings), len(self.names)))
        for column, parameter in enumerate(map(self.parameters.get, self.names)):
            if isinstance(parameter, Choice):
                points[:, column] = (points[:, column] + 0.5) / parameter.size
        return np.nan_to_num(points, nan=0.5).clip(0, 1)
