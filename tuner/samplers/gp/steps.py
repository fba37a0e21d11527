"""Where each trial may go: near the best, further out, or into another branch of the space."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.history import FULL, History
from tuner.samplers.gp.opening import BRANCH, GLOBAL, GLOBAL_EVERY, LOCAL
from tuner.space import Space
from tuner.space.parameters import Array

_ANYWHERE_EVERY = 4 * GLOBAL_EVERY
_WIDE, _NEAR = 0.4, 0.1
_MAX_HALVINGS = 4
_MARGIN = 0.12
_STALLED = 1e-3
"""The gain that counts as none, as a share of how far the first trials are above the best."""
_PROGRESS = 0.7
"""A branch progresses when a trial cuts its distance from the best loss to this share."""


class Step(NamedTuple):
    """The terms of one search for a trial.

    Attributes:
        radius: How far each range may move from the best trial, as a share of it; None for any.
        margin: The least improvement that counts, in standard deviations of the warped loss.
        keep_choices: Whether the choices stay as they are in the trial to improve on.
        branch: The modelled rows to improve on, if not all.
    """

    origin: str
    radius: float | None = None
    margin: float = 0.0
    keep_choices: bool = False
    branch: np.ndarray | None = None

    def widening(self) -> list[Step]:
        """This step, and those to take in turn if all its settings were tried."""
        whole_branch = [self._replace(radius=1.0)] if self.branch is not None else []
        return [self, *whole_branch, Step(GLOBAL)] if self.radius else [self]


def next_step(space: Space, history: History, modelled: History, number: int, noisy: bool) -> Step:
    """The step for the trial with this number; `modelled` is the part of `history` in the model."""
    turn = number % GLOBAL_EVERY
    if history.objectives > 1 or (noisy and not turn):
        return Step(GLOBAL)
    if noisy:  # Nearer than this, differences would drown in the noise.
        return Step(LOCAL, 2 * _NEAR)
    if turn < 2 and (step := _in_another_branch(space, modelled, patient=bool(turn))):
        return step
    if not turn:
        return Step(GLOBAL, _WIDE if number % _ANYWHERE_EVERY else None)
    # The radius halves as trials fail to improve, and opens again once it is small.
    stale = len(history.trials) - 1 - history.ranking[0]
    halvings = 6 * stale / (8 + len(features_of(space).ranges))
    # A model that is too sure creeps downhill, so every other trial asks for a real gain. At the
    # edge of a limit or of failures, that would only push it over.
    bold = turn == 1 and not (len(history.ceilings) or len(history.failed))
    radius = float(_NEAR * 0.5 ** (halvings % _MAX_HALVINGS))
    return Step(LOCAL, radius, _MARGIN * bold, keep_choices=turn == 2)


def _in_another_branch(space: Space, history: History, patient: bool) -> Step | None:
    """Once the best has stalled, a step within the trials of some other set of choices.

    A branch whose defaults are poor may hold the optimum, and the model, which expects a poor loss
    far from good trials, would never look. The branch that has gone the fewest trials without
    progress is taken, and the better of two such, unless all its settings were tried.
    """
    features = features_of(space)
    rows = np.flatnonzero((history.source == FULL) & history.feasible)
    if not (features.choices and len(rows)):
        return None
    codes, losses = history.codes[rows], history.outcomes[rows, 0] / 2
    gaps, tunable = losses - losses.min(), (~np.isnan(codes[:, features.ranges])).sum(axis=1)
    window = 6 + tunable[gaps.argmin()] + 4 * patient
    own = [at for at, row in enumerate(rows) if history.trials[row].origin != BRANCH][-window:]
    negligible = _STALLED / (1 + 2 * patient) * np.quantile(gaps[:8], 0.5, method="lower")
    if len(own) < window or own[0] < 3 or gaps[: own[0]].min() > negligible:
        return None
    branches = defaultdict(list)
    for at, choices in enumerate(codes[:, features.choices]):
        branches[bytes(choices)].append(at)
    unscored = np.vstack([history.codes[~history.feasible], history.failed, history.pending])
    fruitless = Counter(map(bytes, unscored[:, features.choices]))
    steps = {}
    for key, members in branches.items():
        best = np.minimum.accumulate(gaps[members])
        if best[-1] and len(members) + fruitless[key] < _branch_size(space, codes[members[0]]):
            idle = (best * _PROGRESS <= best[-1]).sum() - 1 + fruitless[key]
            step = Step(BRANCH, _WIDE * 0.8**idle, keep_choices=True, branch=rows[members])
            steps[idle + 2 * (gaps < best[-1]).mean()] = step
    return steps[min(steps)] if steps else None


def _branch_size(space: Space, codes: Array) -> float:
    """How many settings have the choices of this one."""
    active = (index for index in features_of(space).ranges if not np.isnan(codes[index]))
    return math.prod(space.parameters[space.names[index]].size or math.inf for index in active)
