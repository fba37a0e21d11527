"""Weighing the time that a trial is expected to take, when time is what runs out."""

from __future__ import annotations

import numpy as np

from tuner.samplers.goal import Deadline
from tuner.samplers.gp.acquisition import BARRED
from tuner.samplers.gp.features import Features
from tuner.samplers.gp.observations import Observations
from tuner.samplers.gp.outcome import Fits, OutcomeModel
from tuner.samplers.gp.posterior import Acquisition
from tuner.space.parameters import Array

_OVERHEAD = 0.02
"""The seconds that any trial costs. Differences far below this are not worth a model."""
_RESOLUTION = 0.25
"""Log durations are rounded to this, so that the model does not chase the timer's noise."""


def cost_penalty(
    features: Features, fits: Fits, observed: Observations, deadline: Deadline
) -> Acquisition | None:
    """What to add to a log acquisition value; None if time is ample or all trials cost alike.

    The gain is divided by the expected seconds (Snoek et al. 2012), raised to the share of the time
    that is left (Lee et al. 2020). So cheap trials come first, and dear ones once they are all that
    can still gain. A trial that would outlast the time is barred.
    """
    seconds = np.array([(trial.duration or 0.0) / trial.share for trial in observed.trials])
    timed = seconds > 0
    logs = np.round(np.log(seconds[timed] + _OVERHEAD) / _RESOLUTION) * _RESOLUTION
    if len(logs) < 2 or np.ptp(logs) < np.log(2):
        return None
    if deadline.trials_left * seconds.max() < deadline.seconds_left:
        return None
    points = features(observed.codes[timed])
    model = OutcomeModel("cost", fits, features, points, logs, 0 * logs, noisy=True)
    left = np.log(max(deadline.seconds_left, 0) + _OVERHEAD)

    def score(points: Array) -> Array:
        # A mistake on the dear side costs far more, so the estimate errs by one deviation.
        cost = np.maximum(model.losses(np.add(*model.model.predict(points))[:, 0]), logs.min())
        overrun = np.where(cost > left, BARRED * (2 + cost - left), 0)
        return np.asarray(overrun - deadline.share_left * cost)

    return score
