"""Whether the best trial has stalled, and where else to restart the search.

A branch is one set of options for the choices. A valley is the neighbourhood of a trial that has
no better one near it. Either may hold the optimum behind poor first trials, where the model, which
expects a poor loss far from good trials, would not look again.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuner.samplers.gp.design import ELSEWHERE
from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import LOOK, Observations
from tuner.space import Space
from tuner.space.parameters import Array

_APART = 0.25
"""A trial heads a valley if no better one is this near in every range, as a share of it."""
_PROGRESS = 0.7
"""A restart progresses when a trial cuts its distance from the best loss to this share."""


class Restart(NamedTuple):
    """The trials of a branch or a valley other than the best's.

    Attributes:
        rows: Its observations.
        tried: How many trials it has had, with those that failed, broke a limit or still run.
        idle: How many of them came after its last progress.
        wait: `idle`, plus a term for the share of all trials that beat it. The least goes first.
        room: How far a search may go before a better valley would draw it away.
    """

    rows: np.ndarray
    tried: int
    idle: float
    wait: float
    room: float


class Standings:
    """A study's own feasible trials, by their gaps to the best.

    Cheap looks count outside the best's branch, since they may be all that a branch has had.
    """

    def __init__(self, space: Space, observed: Observations) -> None:
        self._space, self._features, self._observed = space, features_of(space), observed
        losses, choices = observed.outcomes[:, 0] / 2, observed.codes[:, self._features.choices]
        full = observed.own & observed.feasible
        self._best = losses[full].min(initial=np.inf)
        leading = set(map(bytes, choices[full & (losses == self._best)]))
        elsewhere = [bool(leading) and key not in leading for key in map(bytes, choices)]
        self._rows = np.flatnonzero(
            full | ((observed.source == LOOK) & observed.feasible & elsewhere)
        )
        self._codes, self._full = observed.codes[self._rows], full[self._rows]
        self._shares = np.array([observed.trials[row].share for row in self._rows])
        self._gaps = np.maximum(losses[self._rows] - self._best, 1e-300 * ~self._full)
        self._unscored = np.vstack(
            [observed.codes[~observed.feasible], observed.failed, observed.pending]
        )

    def has_stalled(self, trials: int, share: float) -> bool:
        """Whether the latest `trials`, plus one for each range, gained next to nothing.

        Restarts do not count among them. `share` is as in `_negligible`.
        """
        if not len(self._rows):
            return False
        window = trials + len(self._range_sizes(self._codes[self._gaps.argmin()]))
        origins = (self._observed.trials[row].origin for row in self._rows[self._full])
        own = [at for at, origin in enumerate(origins) if origin != ELSEWHERE][-window:]
        if len(own) < window or own[0] < 3:
            return False
        return bool(self._gaps[self._full][: own[0]].min() <= self._negligible(share))

    def branches(self) -> Iterator[Restart]:
        """Each branch that is behind the best and still has untried settings."""
        fruitless = self._by_branch(self._unscored)
        for key, members in self._by_branch(self._codes).items():
            size = math.prod(self._range_sizes(self._codes[members[0]]))
            if self._gaps[members].min() and self._full[members].sum() + len(fruitless[key]) < size:
                yield self._restart(np.array(members), len(fruitless[key]))

    def valleys(self, share: float) -> Iterator[Restart]:
        """The other valleys of the best's branch. A trial is in that of the nearest better one."""
        from scipy.spatial.distance import cdist

        if not len(self._rows):
            return
        key = bytes(self._codes[self._gaps.argmin(), self._features.choices])
        members = np.array(self._by_branch(self._codes)[key])
        order = members[np.argsort(self._gaps[members], kind="stable")]
        unscored, width = (
            self._unscored[self._by_branch(self._unscored)[key]],
            len(self._features.ranges),
        )
        points, others = (self._features(c)[:, :width] for c in (self._codes[order], unscored))
        apart, to_unscored = cdist(points, points, "chebyshev"), cdist(others, points, "chebyshev")
        apart[np.triu_indices(len(order))] = np.inf
        nearest, distance, heads = apart.argmin(axis=1), apart.min(axis=1), np.arange(len(order))
        for at in np.flatnonzero(distance < _APART):
            heads[at] = heads[nearest[at]]
        negligible = self._negligible(share)
        for head in np.unique(heads)[1:]:
            if self._gaps[order[head]] > negligible:  # Else a range just has no effect.
                room = 0.6 * distance[head]
                fruitless = (to_unscored[:, head] <= room).sum()
                yield self._restart(np.sort(order[heads == head]), fruitless, room)

    def _restart(self, members: np.ndarray, fruitless: int, room: float = math.inf) -> Restart:
        best = np.minimum.accumulate(self._gaps[members])
        idle = self._shares[members][best * _PROGRESS <= best[-1]][1:].sum() + fruitless
        beaten_by = (self._gaps < best[-1]).mean()
        # A poor valley is often a mere slope of the best one, as a poor branch cannot be.
        wait = idle + (2 * beaten_by if room == math.inf else 1 + 5 * beaten_by)
        return Restart(self._rows[members], len(members) + fruitless, idle, wait, room)

    def _negligible(self, share: float) -> float:
        """The gain that counts as none: `share` of how far the first trials are above the best.

        Under wide ranges those dwarf any gain, so it is at most ten times `share` of the best loss.
        """
        usual = np.quantile(self._gaps[:8], 0.5, method="lower")
        return float(min(share * usual, 10 * share * abs(self._best)))

    def _by_branch(self, codes: Array) -> defaultdict[bytes, list[int]]:
        groups = defaultdict(list)
        for row, key in enumerate(map(bytes, codes[:, self._features.choices])):
            groups[key].append(row)
        return groups

    def _range_sizes(self, codes: Array) -> list[float]:
        """How many values each range has that varies, and is active in a setting."""
        space = self._space
        active = (index for index in self._features.ranges if not np.isnan(codes[index]))
        return [space.parameters[space.names[index]].size or math.inf for index in active]
