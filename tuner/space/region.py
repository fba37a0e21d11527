"""The feasible region of a space: finding it, drawing from it, and moving points into it.

Points are positions in the unit cube, as `Space.snap` takes them. Nothing here assumes that the
region is convex or connected, since a constraint may be any function.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np

from tuner.errors import InputError
from tuner.space.choice import Choice
from tuner.space.constraints import Constraint
from tuner.space.parameters import Array
from tuner.space.space import Space

_ANCHORS = 48
_DRAWS = 4_096
_SEARCH_STEPS, _SPREADING_STEPS, _DRAWING_STEPS = 800, 200, 40
_RARE_OPTIONS = 16
_BISECTIONS = 16


class Region:
    """The points whose settings keep every constraint.

    Attributes:
        anchors: (k, d) feasible points, spread over the region. There is at least one.
    """

    def __init__(self, space: Space, constraints: Sequence[Constraint], known: Array) -> None:
        """`known` holds the points of all settings of a small space, and is otherwise empty."""
        self._space, self._constraints = space, constraints
        self._names = {name for constraint in constraints for name in constraint.names}
        parameters = [space.parameters[name] for name in space.names]
        self._involved = np.array([name in self._names | space.parents for name in space.names])
        self._is_choice = np.array([isinstance(one, Choice) for one in parameters], dtype=bool)
        self._is_real = np.array([one.size is None for one in parameters], dtype=bool)
        rng = np.random.default_rng(0)
        feasible = rng.permutation(known[self.contains(known)])
        self.anchors = feasible[: 8 * _ANCHORS] if len(known) else self._find_anchors(rng)
        if not len(self.anchors):
            raise InputError(
                f"No setting {'keeps' if len(known) else 'was found that keeps'} the "
                f"constraints {', '.join(map(str, constraints))}. Loosen them, or change the "
                "ranges. A very small region is found more surely if they are written as text."
            )

    def violation(self, codes: Array) -> Array:
        """(m,) zero for each of (m, d) codes that keeps the constraints, and else positive."""
        values, active = {}, {}
        for name, column in zip(self._space.names, codes.T, strict=True):
            if name in self._names:
                active[name] = ~np.isnan(column)
                values[name] = self._space.parameters[name].decode_all(np.fmax(column, 0))
        return np.asarray(sum(one.violation(values, active) for one in self._constraints))

    def contains(self, points: Array) -> np.ndarray:
        return np.asarray(self.violation(self._space.snap(points)) == 0)

    def confine(self, points: Array) -> Array:
        """(m, d) points, with each that is outside moved onto the boundary, towards an anchor."""
        from scipy.spatial.distance import cdist

        rows = np.flatnonzero(~self.contains(points))
        if not len(rows):
            return points
        outside, weights = points[rows], self._involved * np.where(self._is_choice, 100, 1)
        nearest = cdist(outside * weights, self.anchors * weights).argmin(axis=1)
        inside = np.where(self._involved, self.anchors[nearest], outside)
        # What need not move stays: an optimum often has its options and its ends of ranges.
        for kept in (self._is_choice, self._is_real, outside <= 0, outside >= 1):
            nearer = np.where(kept, outside, inside)
            inside = np.where(self.contains(nearer)[:, None], nearer, inside)
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            within = self.contains(middle)[:, None]
            inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
        points = points.copy()
        points[rows] = inside
        return points

    def redraw(self, points: Array, rng: np.random.Generator) -> Array:
        """(m, d) points, with what the constraints involve drawn anew, uniformly in the region.

        Draws are by rejection, or by a random walk from the anchors where few would be accepted.
        """
        drawn = rng.random((4 * len(points) + 512, points.shape[1]))
        drawn = drawn[self.contains(drawn)][: len(points)]
        if missing := len(points) - len(drawn):
            starts = rng.choice(self.anchors, missing)
            drawn = np.vstack([drawn, self._walk(starts, self.anchors, _DRAWING_STEPS, rng)[0]])
        return np.where(self._involved, drawn, points)

    def _find_anchors(self, rng: np.random.Generator) -> Array:
        """Feasible points, with a search of its own for each option that the first ones lack."""
        anchors = self._search({}, rng)
        codes = self._space.snap(anchors)
        rare = (
            {int(column): (option + 0.5) / size}
            for column in np.flatnonzero(self._is_choice & self._involved)
            for size in [self._space.parameters[self._space.names[column]].size or 0]
            for option in np.setdiff1d(range(size), codes[:, column])
        )
        more = islice(rare, _RARE_OPTIONS if len(anchors) else 0)
        return np.vstack([anchors, *(self._search(fixed, rng) for fixed in more)])

    def _search(self, fixed: dict[int, float], rng: np.random.Generator) -> Array:
        """Feasible points that have these coordinates; none if the search fails."""
        drawn = rng.random((_DRAWS, len(self._involved)))
        # Budgets and orderings leave a tiny region at a corner or along the diagonal.
        some = drawn[: _DRAWS // 8]
        shrunk, ordered = some * rng.random((len(some), 1)) ** 3, np.sort(some, axis=1)
        points = np.vstack([drawn, shrunk, 1 - shrunk, ordered, 1 - ordered])
        points[:, list(fixed)] = list(fixed.values())
        violation = self.violation(self._space.snap(points))
        rows = np.argsort(violation, kind="stable")[:_ANCHORS]
        points, violation = points[rows], violation[rows]
        if not violation.any() and rows.max() < _DRAWS:
            return points
        # An evolutionary search: walk downhill, and replace the worse half by the better.
        for _ in range(_SEARCH_STEPS // 10):
            if not violation.all():
                break
            better = points[np.argsort(violation, kind="stable")[: _ANCHORS // 2]]
            points, violation = self._walk(np.vstack([better, better]), points, 10, rng, fixed)
        if violation.all():
            return points[:0]
        points = np.resize(points[violation == 0], points.shape)
        for _ in range(_SPREADING_STEPS // 10):
            points, _ = self._walk(points, points, 10, rng, fixed)
        return points

    def _walk(
        self,
        points: Array,
        guides: Array,
        steps: int,
        rng: np.random.Generator,
        fixed: dict[int, float] | None = None,
    ) -> tuple[Array, Array]:
        """Points and their violations after random steps, each taken if it violates no more.

        Half the steps are differences between `guides`, which run along a thin region (ter Braak
        2006). The others move a few coordinates. All are symmetric, so a walk tends to uniform.
        """
        count, violation = len(points), self.violation(self._space.snap(points))
        for _ in range(steps):
            size = 10 ** (-4 * rng.random((count, 1)) ** 2)
            along = np.subtract(*rng.choice(guides, (2, count))) * np.sqrt(size)
            few = rng.random(points.shape) * max(self._involved.sum(), 3) < 2
            across = few * size * rng.uniform(-1, 1, points.shape)
            moved = points + np.where(rng.random((count, 1)) < 0.5, along, across) * self._involved
            moved[:, list(fixed or ())] = points[:, list(fixed or ())]
            moved = np.where((abs(moved - 0.5) > 0.5).any(axis=1, keepdims=True), points, moved)
            after = self.violation(self._space.snap(moved))
            points = np.where((after <= violation)[:, None], moved, points)
            violation = np.minimum(after, violation)
        return points, violation
