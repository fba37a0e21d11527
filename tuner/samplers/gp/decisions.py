"""What is decided with the fitted models: the next trial, the best under noise, when to stop."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.spatial.distance import pdist

from tuner.samplers import noise
from tuner.samplers.draws import SAME, Tried, generator
from tuner.samplers.goal import Goal
from tuner.samplers.gp.acquisition import BARRED
from tuner.samplers.gp.design import GLOBAL, PLATEAU
from tuner.samplers.gp.models import Models
from tuner.samplers.gp.observations import FULL, Observations
from tuner.samplers.gp.outcome import Fits
from tuner.samplers.gp.plateaus import far_from
from tuner.samplers.gp.posterior import one_thread
from tuner.samplers.gp.schedule import OVERSURE, Situation, Step, next_step
from tuner.samplers.proposal import Proposal, Recommendation
from tuner.samplers.table import TrialTable
from tuner.space import Space
from tuner.space.parameters import Array
from tuner.trial import Params, Trial

_CLOSE = 1e-3
_SUSPECT = 0.01
"""The share of the variance, left unexplained by the model, that calls for a noise probe."""
_CONVINCED = 0.15
"""And the share that calls for an exact repeat."""
_STEEP = 8.0
"""The slope between good trials that calls for a probe, in early spans of loss over a range."""
_JUMP = 1e-3
"""The share of a usual early gap by which a probe must differ from its twin to prove noise."""


@one_thread()
def propose(
    table: TrialTable,
    goal: Goal,
    observed: Observations,
    tried: Tried,
    noisy: bool,
    kind: str,
    without: Collection[str],
    rng: np.random.Generator,
) -> Proposal | None:
    """The untried setting worth most, or any such under noise; None if all were tried."""
    space, trials = table.space, table.trials
    models = Models(space, observed, Fits(trials, observed), noisy, goal.deadline)
    if not noisy and noise.may_probe(table, goal):
        probe = _probe(models)
        if probe and probe.params not in tried:
            return probe
        if repeat := _repeat(models, len(trials)):
            return repeat
    now = Situation(space, observed, models.observed, len(trials), noisy, tried.looks)
    for step in next_step(now, without).widening():
        new = _candidates(models, observed, tried, kind, step, rng)
        params = next((params for params in new if noisy or params not in tried), None)
        if params is not None:
            break
    else:
        params = tried.fresh((), rng)
    if params is None:
        return None
    carry = {"fits": models.fits.fresh} if models.fits.fresh else None
    return Proposal(params, step.origin, carry)


def _candidates(
    models: Models,
    observed: Observations,
    tried: Tried,
    kind: str,
    step: Step,
    rng: np.random.Generator,
) -> Iterator[Params]:
    """The settings that a step allows, the most promising first."""
    if step.origin == PLATEAU:
        return far_from(models.space, observed, rng)
    ranked, values = models.candidates(kind, step, rng)
    if step.leaving and not models.cost and tried.distances(ranked[:1])[0] < OVERSURE:
        return far_from(models.space, observed, rng)
    if step.radius is not None:  # All of a box may be too near running trials, or too slow.
        ranked = ranked[values > BARRED]
    return map(models.space.decode, ranked if models.noisy else _informative(models, tried, ranked))


def _informative(models: Models, tried: Tried, ranked: Array) -> Iterator[Array]:
    """Those of the (m, d) codes that are not an earlier trial over again, in the same order.

    Beside an optimum at the end of a range, the expected improvement is highest a hair's breadth
    away. So then a setting close to an earlier trial must also be expected to beat the best.
    """
    best = models.expected[models.incumbents[0], 0]
    ranges = models.observed.codes[models.incumbents[0], models.features.ranges]
    at_end = (abs(ranges - 0.5) > 0.5 - SAME).any()
    for part in np.split(ranked, [1, 16, 128]):
        distances = tried.distances(part)
        new = distances > SAME
        if at_end and (close := new & (distances < _CLOSE)).any():
            new[close] = models.objectives[0].mean(models.features(part[close])) < best
        yield from part[new]


@one_thread()
def estimate_best(space: Space, goal: Goal, observed: Observations) -> Recommendation:
    """The trial whose true value the model expects to be best, with that value and its error."""
    models = Models(space, observed, Fits((), observed), noisy=True)
    row, outcome = models.incumbents[0], models.objectives[0]
    mean, sd = outcome.model.predict(models.points[[row]])
    low, value, high = outcome.losses(mean[0] + sd[0] * [-1, 0, 1]).tolist()
    return Recommendation(models.observed.trials[row], goal.sign * value, high / 2 - low / 2, True)


@one_thread()
def expects_nothing(
    space: Space, observed: Observations, trials: Sequence[Trial], noisy: bool, negligible: float
) -> bool:
    """Whether the largest expected improvement anywhere is below `negligible`, a loss."""
    models = Models(space, observed, Fits(trials, observed), noisy)
    gain = np.exp(models.candidates("ei", Step(GLOBAL), generator(0, len(trials)))[1][0])
    if observed.objectives > 1:  # The gain is a volume, in units of the objectives' spreads.
        return bool(gain < 1e-4)
    outcome, best = models.objectives[0], models.expected[models.incumbents[0], 0]
    if noisy and gain < 0.02 * np.sqrt(np.median(outcome.noise)):
        return True  # It would take thousands of trials to see.
    return bool(outcome.losses(best) - outcome.losses(best - gain) <= negligible)


def _probe(models: Models) -> Proposal | None:
    """A test for noise, if the model needs some, or good trials side by side score far apart."""
    outcome, observed = models.objectives[0], models.observed
    own = models.incumbents[observed.source[models.incumbents] == FULL]
    own = own[[observed.trials[row].scored for row in own]]
    if len(own) < 6:
        return None
    losses = observed.outcomes[:, 0] / 2
    early = np.sort(np.abs(losses[np.sort(own)[:8]] - losses[own[0]]))
    usual, span = early[len(early) // 2], early[-1]
    good = own[: min(len(own) * 3 // 4, 32)]
    steep = pdist(losses[good, None], "cityblock") / (0.002 + _STEEP * pdist(models.points[good]))
    unexplained = outcome.hypers.noise + outcome.hypers.rough
    if not usual or (unexplained < _SUSPECT and steep.max() < span):
        return None
    return noise.probe(models.space, (observed.trials[row] for row in own), float(_JUMP * usual))


def _repeat(models: Models, number: int) -> Proposal | None:
    """An exact repeat, to test for noise where no real range allows a near one.

    It is wasted on a loss without noise, so it takes a roomy space and strong evidence.
    """
    space, observed = models.space, models.observed
    best = observed.trials[models.incumbents[0]]
    if number < 10 or number % 5 or (space.size or np.inf) <= 2 * number or not best.scored:
        return None
    if any(space.parameters[name].size is None for name in best.params):
        return None
    as_noisy = Models(space, observed, Fits((), observed), noisy=True).objectives[0]
    return Proposal(dict(best.params), noise.PROBE) if as_noisy.hypers.noise > _CONVINCED else None
