"""Fitted models of a study's outcomes, and the hyperparameters that trials carry forward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import OFFSET, Hyperparameters
from tuner.samplers.gp.likelihood import Hyperprior, MarginalLikelihood, hyperprior_for
from tuner.samplers.gp.observations import LOOK, WARM_START, Observations
from tuner.samplers.gp.posterior import Posterior
from tuner.samplers.gp.warp import Gaps, OutputWarp
from tuner.space.parameters import Array
from tuner.trial import Trial

MAX_POINTS = 200
"""The most observations that one model sees, which is why the time per suggestion levels off."""

_FIRST_STEPS, _LATER_STEPS = 40, 12
_LONGEST_WAIT = 40
_LOOK_BACK = 400


class Fits:
    """Hyperparameters by the name of their model, from the latest trial that carries each.

    A fit is kept until the data has grown by a tenth, and then refined from where it was. So a
    suggestion depends on earlier fits, and these travel in the journal.
    """

    def __init__(self, trials: Sequence[Trial], observed: Observations) -> None:
        self.fresh: dict[str, Any] = {}
        self._trials, self._observed = trials, len(observed.trials) + len(observed.failed)

    def vector(
        self,
        name: str,
        prior: Hyperprior,
        log_unit: float,
        evidence: Callable[[], MarginalLikelihood],
    ) -> Array:
        """The logarithms of the named model's hyperparameters, refitted if that is due."""
        stored = self._stored(name)
        # The warp's offset is stored as a loss, since the unit of the gaps moves with each trial.
        shift = np.where(np.arange(len(prior.mean)) == OFFSET, log_unit, 0.0)
        if stored is None or not prior.admits(np.array(stored["logs"])):
            logs = evidence().fit(prior.mean, _FIRST_STEPS)
        elif self._observed < stored["at"] + min(stored["at"] / 10, _LONGEST_WAIT):
            return np.asarray((stored["logs"] - shift).clip(prior.low, prior.high))
        else:
            # Starting a little towards the prior lets the new fit leave a local optimum.
            logs = evidence().fit(0.9 * (stored["logs"] - shift) + 0.1 * prior.mean, _LATER_STEPS)
        self.fresh[name] = {"at": self._observed, "logs": (logs + shift).round(3).tolist()}
        return np.asarray((self.fresh[name]["logs"] - shift).clip(prior.low, prior.high))

    def _stored(self, name: str) -> Any:
        for trial in reversed(self._trials[-_LOOK_BACK:]):
            if isinstance(trial.carry, dict) and name in trial.carry.get("fits", ()):
                return trial.carry["fits"][name]
        return None


class OutcomeModel:
    """The model of one column of outcomes, in warped units where lower is better.

    Args:
        include: A value that the warp must reach, such as a limit that no trial has kept.
        bend: Whether the warp may spread out the best values strongly.
        stated: Whether every observation has a known error.
        borrowed: Whether the study's own observations are mixed with another's.
    """

    def __init__(
        self,
        name: str,
        fits: Fits,
        features: Features,
        points: Array,
        losses: Array,
        errors: Array,
        noisy: bool,
        bend: bool = True,
        include: float = np.inf,
        stated: bool = False,
        borrowed: bool = False,
    ) -> None:
        self.features, self.points = features, points
        self._gaps = Gaps(np.append(losses, min(include, losses.min())))
        gaps = self._gaps.of(losses)
        errors = self._gaps.of(losses + errors) - gaps if errors.any() else errors
        prior = hyperprior_for(
            features, len(points), noisy and not stated, bend and not noisy, borrowed
        )
        vector = fits.vector(
            name,
            prior,
            self._gaps.log_unit,
            lambda: MarginalLikelihood(features, points, gaps, errors, prior),
        )
        self.hypers = Hyperparameters.of(vector, features)
        self._warp = OutputWarp(gaps, self.hypers.log_offset, prior.pessimism)
        self.values = self._warp.values
        self.noise = self.hypers.noise + (self._warp.slope(gaps) * errors) ** 2
        self.model = Posterior(features, self.hypers, points, self.values[:, None], self.noise)

    def warped(self, losses: Array | float) -> Array:
        return self._warp.of(self._gaps.of(np.asarray(losses)))

    def losses(self, values: Array | float) -> Array:
        return self._gaps.losses(self._warp.gaps(np.asarray(values)))

    def mean(self, points: Array) -> Array:
        return self.model.predict(points)[0][:, 0]

    def believer(self, points: Array) -> Posterior:
        """The model once it has seen, at `points`, just what it expects: surer, but unmoved."""
        if not len(points):
            return self.model
        values = np.append(self.values, self.mean(points))[:, None]
        noise = np.append(self.noise, np.full(len(points), self.noise.min()))
        return Posterior(
            self.features, self.hypers, np.vstack([self.points, points]), values, noise
        )


def located(features: Features, observed: Observations) -> Array:
    """The (n, D) points of the observations, each marked with its source."""
    points = features(observed.codes)
    if (own := observed.own).any():
        points[:, -2], points[:, -1] = (
            (observed.source == LOOK) & ~own,
            observed.source == WARM_START,
        )
    return points


def thinned(observed: Observations, incumbents: np.ndarray) -> Observations:
    """At most MAX_POINTS observations: `incumbents` (rows), the latest, and some of every rank."""
    count = len(observed.trials)
    if count <= MAX_POINTS:
        return observed
    latest = np.arange(count - MAX_POINTS // 4, count)
    kept = np.union1d(incumbents[: MAX_POINTS // 4], latest)
    ranking = observed.ranking
    rest = ranking[~np.isin(ranking, kept)]
    # The power favours the poor ranks, which tell where not to go again.
    spread = 1 - np.linspace(0, 1, MAX_POINTS - len(kept)) ** 1.5
    return observed.take(np.union1d(kept, rest[(spread * (len(rest) - 1)).astype(int)]))
