"""The best setting with one range moved to where no trial has been.

Good values of the other parameters often carry over, so this finds a second valley far sooner
than a step anywhere, where the model expects a poor loss and prefers the corners.
"""

from __future__ import annotations

import numpy as np

from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import Observations
from tuner.space import Space
from tuner.trial import Params

_UNSEEN = 0.35
"""How far from every trial such a setting must be, in units of a whole range."""
_STOPS = np.linspace(0, 1, 21)


def far_along_one_range(space: Space, observed: Observations) -> Params | None:
    """Of those settings, the farthest from all trials; None if none is far."""
    features, best = features_of(space), observed.codes[observed.best].copy()
    best[features.ranges] = best[features.ranges].clip(0, 1)  # A warm start may lie beyond.
    points = features(np.vstack([observed.codes, observed.failed, observed.pending]))
    squares = (points - features(best[None])) ** 2
    total, farthest, found = squares.sum(axis=1), _UNSEEN**2, None
    for column, index in enumerate(features.ranges):
        along = (_STOPS[:, None] - 0.5 - points[:, column]) ** 2
        nearest = (total - squares[:, column] + along).min(axis=1)
        if nearest.max() > farthest and not np.isnan(best[index]):
            farthest, found = nearest.max(), best.copy()
            found[index] = _STOPS[nearest.argmax()]
    return None if found is None else space.nearest_feasible(space.decode(found))
