"""Getting off a plateau, such as that of all the controllers that never move.

Where the best loss is the same over a wide region, a model sees a broad minimum and measures it
again and again. Nothing there tells which way to go, so the trials are better spread out.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import Observations
from tuner.space import Space
from tuner.trial import Params

_TIE = 1e-9
_WIDE = 0.1
"""The part of a range that ties must span, so that a minimum found exactly is no plateau."""
_CANDIDATES = 64
_RECENT = 500


def on_plateau(space: Space, observed: Observations) -> bool:
    """Whether settings far apart tie for the best loss, to within rounding."""
    if not observed.feasible.any():
        return False
    losses = np.where(observed.feasible, observed.outcomes[:, 0] / 2, np.inf)
    gaps = losses - losses.min()
    typical = np.quantile(gaps[gaps > 0], 0.5, method="lower") if gaps.any() else 0
    rounding = _TIE * min(abs(losses.min()), typical)
    features = features_of(space)
    tied = features(observed.codes[gaps <= rounding])[:, : len(features.ranges)]
    return bool(np.ptp(tied, axis=0).max(initial=0) > _WIDE)


def far_from(space: Space, observed: Observations, rng: np.random.Generator) -> Iterator[Params]:
    """Random settings, those farthest from every trial first; nearness to a failure counts more."""
    from scipy.spatial.distance import cdist

    features = features_of(space)
    parts = [part[-_RECENT:] for part in (observed.failed, observed.codes, observed.pending)]
    drawn = space.draw(rng.random((_CANDIDATES, len(space.names))))
    away = cdist(features(drawn), features(np.vstack(parts)))
    away[:, : len(parts[0])] /= 3
    room = away.min(axis=1)
    return map(space.decode, drawn[np.argsort(-room, kind="stable")])
