"""The worth of trying a point: a gain in the objectives, times the chances of its counting.

Everything is a logarithm, so the factors add, and none underflows far from the best.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from tuner.samplers.goal import undominated
from tuner.samplers.gp.outcome import OutcomeModel
from tuner.samplers.gp.posterior import Acquisition, Posterior, chance_below, log_ei
from tuner.space.parameters import Array

_MARGIN = 0.1
_FANTASIES = 16
_FRONT_SIZES = {2: 48, 3: 16, 4: 10}
_MAX_BOXES = 64
_APART = 0.03
"""How far from pending trials a new one stays, in units of a whole range."""
BARRED = -1e9
"""An acquisition value below this marks a point to be tried only if there is no other."""


def expected_gain(outcome: OutcomeModel, best: float, believed: Array, kind: str) -> Acquisition:
    """Log expected improvement on the warped value `best`, or the log of its probability."""
    model = outcome.believer(believed)
    if kind == "pi":  # Without a margin, the surest improvement is a vanishing step downhill.
        return chance_below(model, best - _MARGIN)
    return lambda points: log_ei(*model.predict(points), best)[:, 0]


def confidence_bound(outcome: OutcomeModel, deviations: float, believed: Array) -> Acquisition:
    """The lower confidence bound, negated: so many standard deviations less the mean."""
    model = outcome.believer(believed)

    def score(points: Array) -> Array:
        mean, sd = model.predict(points)
        return np.asarray((deviations * sd - mean)[:, 0])

    return score


def noisy_gain(
    outcome: OutcomeModel, rivals: Array, others: Array, kind: str, rng: np.random.Generator
) -> Acquisition:
    """Improvement on the unknown true best of `rivals`, averaged over draws of their true values.

    Each draw also fixes the values at `others`, and leaves a model without noise.
    """
    points = np.vstack([rivals, others])
    mean, root = outcome.model.joint(points)
    shocks = root @ rng.standard_normal((len(points), _FANTASIES // 2))
    draws = mean[:, None] + np.hstack([shocks, -shocks])
    exact = np.full(len(points), 1e-6)
    model = Posterior(outcome.features, outcome.hypers, points, draws, exact)
    best = draws[: len(rivals)].min(axis=0)

    def score(points: Array) -> Array:
        mean, sd = model.predict(points)
        each = log_ei(mean, sd, best) if kind == "ei" else log_ndtr((best - mean) / sd)
        return _log_sum(each) - np.log(_FANTASIES)

    return score


def front_to_beat(reached: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The front of (n, k) warped objectives, thinned if it is large, and a reference point."""
    front = reached[undominated(reached)]
    spread = np.maximum(np.ptp(front, axis=0), 0.1 * np.ptp(reached, axis=0) + 1e-3)
    # A reference near the front fills its middle in, and one beyond all trials extends its ends.
    reference = (reached if rng.random() < 0.5 else front).max(axis=0) + 0.2 * spread
    # Boxes multiply quickly with the size of the front and the number of objectives.
    return rng.permutation(front)[: _FRONT_SIZES.get(len(reference), 6)], reference


def hypervolume_gain(
    outcomes: list[OutcomeModel], front: Array, reference: Array, believed: Array
) -> Acquisition:
    """Log expected gain in the volume that an (n, k) front dominates, up to `reference`.

    With the open region tiled by boxes [l, u] and independent objectives, it is exactly
    sum over boxes of prod over objectives of (EI(u) - EI(l)).
    """
    from tuner.samplers.botorch.boxes import open_boxes

    low, high = open_boxes(front, reference)
    volume = (high - np.maximum(low, 2 * front.min(axis=0) - reference)).prod(axis=1)
    largest = np.argsort(-volume, kind="stable")[:_MAX_BOXES]
    corners = np.stack([np.maximum(low[largest], -1e3), high[largest]])  # (2, b, k)
    models = [outcome.believer(believed) for outcome in outcomes]
    edges = [np.unique(corners[..., k], return_inverse=True) for k in range(len(models))]

    def score(points: Array) -> Array:
        total = np.zeros((len(points), len(largest)))
        for model, (levels, (lower, upper)) in zip(models, edges, strict=True):
            below = log_ei(*model.predict(points), levels)
            ratio = np.minimum(below[:, lower] - below[:, upper], -1e-12)
            total += below[:, upper] + np.log(-np.expm1(ratio))
        return _log_sum(total)

    return score


def distance_from(pending: Array) -> Acquisition:
    """A steep penalty near any pending point, so that a batch spreads out."""

    def score(points: Array) -> Array:
        nearest = cdist(points, pending).min(axis=1, initial=np.inf)
        return np.asarray(1e3 * BARRED * np.maximum(1 - nearest / _APART, 0))

    return score


def _log_sum(logs: Array) -> Array:
    top = logs.max(axis=1)
    return np.asarray(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))
