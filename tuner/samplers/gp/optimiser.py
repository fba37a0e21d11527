"""Maximises an acquisition function over a space, in a few batched calls.

The search moves in the unit cube, which `Space.snap` turns into settings, so every
point scored has whole integers, real options and the right parameters active. A point that
breaks a constraint is first moved onto the boundary of the feasible region.
"""

from __future__ import annotations

import numpy as np

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.posterior import Acquisition
from tuner.space import Space
from tuner.space.parameters import Array

_STRIDES = np.array([0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0])
_NEAR, _FAR = 256, 192
"""How many candidates are drawn around good trials, and how many anywhere."""
_CLIMBS = 2
_MAX_PROBED = 32


class Optimiser:
    """One maximisation, around `incumbents`: the (n, d) codes of the trials from best to worst."""

    def __init__(
        self, space: Space, features: Features, incumbents: Array, rng: np.random.Generator
    ) -> None:
        self._space, self._features, self._rng = space, features, rng
        sizes = [space.parameters[name].size for name in space.names]
        self._cell = np.array([1 / size if size else 0.0 for size in sizes])
        self._ranges = np.array(features.ranges, dtype=int)
        # An inactive parameter waits at its value in the best trial that had it.
        known = np.vstack([incumbents, features.usual])
        waiting = known[np.isnan(known).argmin(axis=0), np.arange(len(sizes))]
        self._incumbents = np.where(np.isnan(incumbents), waiting, incumbents)
        choices = features.choices
        self._incumbents[:, choices] = (self._incumbents[:, choices] + 0.5) * self._cell[choices]
        self._incumbents = self._incumbents.clip(0, 1)
        self._seen: list[tuple[Array, Array]] = []

    def run(self, score: Acquisition, reach: Array) -> tuple[Array, Array]:
        """The (m, d) codes scored and their (m,) scores, best first.

        `reach` (d,) keeps each parameter that near the best trial, or an integer a step away.
        """
        self._score, best = score, self._incumbents[0]
        least = np.zeros_like(reach)
        least[self._ranges] = 1.01 * self._cell[self._ranges]
        reach = np.maximum(reach, least)
        self._low, self._high = np.maximum(best - reach, 0), np.minimum(best + reach, 1)
        points, scores = self._try(np.vstack([self._near(_NEAR), self._far(_FAR)]))
        near_first = np.argsort(-scores[:_NEAR], kind="stable")
        starts = [near_first[0], near_first[8], _NEAR + scores[_NEAR:].argmax()]
        points, scores = points[starts], scores[starts]
        for _ in range(_CLIMBS if len(self._ranges) else 0):
            points, scores = self._climb(points, scores)
        codes, scores = (np.concatenate(part) for part in zip(*self._seen, strict=True))
        order = np.argsort(-scores, kind="stable")
        return codes[order], scores[order]

    def _try(self, points: Array) -> tuple[Array, Array]:
        points = np.minimum(np.maximum(points, self._low), self._high)
        flat = self._space.confine(points.reshape(-1, len(self._cell)))
        points, codes = flat.reshape(points.shape), self._space.snap(flat)
        scores = self._score(self._features(codes))
        scores = np.where(scores > -1e300, scores, -1e300)
        self._seen.append((codes, scores))
        return points, scores.reshape(points.shape[:-1])

    def _near(self, count: int) -> Array:
        """Good trials, moved in some of their parameters by steps of all sizes."""
        rng, incumbents, width = self._rng, self._incumbents, len(self._cell)
        good = min(len(incumbents), max(5, len(incumbents) // 4))
        origins = incumbents[(good * rng.random(count) ** 4).astype(int)]
        size = np.exp(rng.uniform(np.log(2e-3), np.log(0.4), (count, 1)))
        steps = np.maximum(size * (self._high - self._low), self._cell / 2)
        steps = steps * rng.standard_normal((count, width))
        steps *= rng.random((count, width)) < rng.uniform(1 / width, 1.5, (count, 1))
        # Differences between good trials run along valleys, which steps on the axes miss.
        along = count // 4
        pairs = incumbents[rng.integers(good, size=(2, 2, along))]
        steps[:along] = ((pairs[0] - pairs[1]) * rng.normal(0, 0.5, (2, along, 1))).sum(axis=0)
        points = origins + steps
        if choices := self._features.choices:
            swapped = rng.random((count, len(choices))) < 0.5 / len(choices)
            points[:, choices] = np.where(swapped, rng.random(swapped.shape), origins[:, choices])
        return points

    def _far(self, count: int) -> Array:
        """Points anywhere in the box. Optima often lie on its faces, which uniform draws miss.

        So two thirds have about half their coordinates on a face, and half of those keep some of
        the best trial's.
        """
        rng, third = self._rng, count // 3
        shares = rng.random((count, len(self._cell)))
        shares[third:] = (2 * shares[third:] - 0.5).clip(0, 1)
        points = self._low + shares * (self._high - self._low)
        kept = rng.random((third, len(self._cell))) > rng.uniform(0.1, 0.7, (third, 1))
        points[-third:] = np.where(kept, self._incumbents[0], points[-third:])
        return points

    def _climb(self, points: Array, scores: Array) -> tuple[Array, Array]:
        """From (s, d) starts, probe each axis, and stride uphill. Gives the best points found."""
        apart = (
            np.abs(points[:, None] - self._incumbents)[..., self._ranges].max(axis=2).min(axis=1)
        )
        move = self._ascent(points, scores, probe=(apart / 4).clip(1e-5, 0.05))
        # The way from the best trial to a start tends to run along a valley.
        drift = np.zeros_like(points)
        drift[:, self._ranges] = (points - self._incumbents[0])[:, self._ranges]
        ways = np.stack([move, move + drift / 2, move / 2 + drift], axis=1)
        strides = (ways[:, :, None] * _STRIDES[:, None]).reshape(len(points), -1, len(self._cell))
        reached, values = self._try(points[:, None] + strides)
        top = np.arange(len(points)), values.argmax(axis=1)
        better = values[top] > scores
        return np.where(better[:, None], reached[top], points), np.maximum(values[top], scores)

    def _ascent(self, points: Array, scores: Array, probe: Array) -> Array:
        """A Newton step on each axis, from the scores at a distance `probe` (s,) either way."""
        axes = self._ranges
        if len(axes) > _MAX_PROBED:
            axes = self._rng.choice(axes, _MAX_PROBED, replace=False)
        step = np.maximum(probe[:, None], self._cell[axes])  # (s, a)
        offsets = np.zeros((len(points), len(axes), len(self._cell)))
        offsets[:, np.arange(len(axes)), axes] = step
        _, worth = self._try(points[:, None] + np.concatenate([offsets, -offsets], axis=1))
        up, down = np.split((worth - scores[:, None]).clip(-1e12, 1e12), 2, axis=1)
        slope, bend = (up - down) / 2, -(up + down)
        # Where the parabola is flat or opens upwards, go at most four probes.
        least = np.abs(slope).max(axis=1, keepdims=True) / 16 + 1e-300
        move = np.zeros_like(points)
        move[:, axes] = step * slope / np.maximum(np.maximum(bend, np.abs(slope) / 4), least)
        return move
