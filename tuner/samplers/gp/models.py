"""All that the models believe about a study, and the proposal that follows from it."""

from __future__ import annotations

from functools import partial

import numpy as np

from tuner.samplers.goal import Deadline, undominated
from tuner.samplers.gp import acquisition
from tuner.samplers.gp.costs import cost_penalty
from tuner.samplers.gp.failures import chance_of_success
from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import FULL, WARM_START, Observations
from tuner.samplers.gp.optimiser import Optimiser
from tuner.samplers.gp.outcome import MAX_POINTS, Fits, OutcomeModel, located, thinned
from tuner.samplers.gp.posterior import Acquisition, chance_below
from tuner.samplers.gp.schedule import Step
from tuner.space import Space
from tuner.space.parameters import Array


class Models:
    """A model of each objective and of each limited metric.

    Attributes:
        observed: The observations modelled, which are not all of a long study's.
        expected: (n, k) the warped objectives that a full trial of each would truly score.
        incumbents: The rows of `observed` from best to worst.
        cost: The term for a trial's expected time, if that matters.
    """

    def __init__(
        self,
        space: Space,
        observed: Observations,
        fits: Fits,
        noisy: bool,
        deadline: Deadline | None = None,
    ) -> None:
        self.space, self.noisy, self.fits = space, noisy, fits
        self.features = features = features_of(space)
        # From all trials, or the kernel's terms would change with the rows that are modelled.
        stated = bool(observed.errors.all())
        borrowed = bool(observed.own.any() and (observed.source == WARM_START).any())
        model = partial(OutcomeModel, noisy=noisy, borrowed=borrowed)
        self.observed = observed = thinned(observed, _incumbents(observed))
        points, count = located(features, observed), observed.objectives
        none = np.zeros(len(points))
        self.objectives = [
            model(
                f"{'noisy ' * noisy}objective {k}", fits, features, points, observed.outcomes[:, k],
                observed.errors if noisy and not k else none, bend=count == 1,
                stated=stated and not k,
            )
            for k in range(count)
        ]  # fmt: skip
        self.limited = [
            model(f"limit {k}", fits, features, points, column, none, include=ceiling)
            for k, (column, ceiling) in enumerate(
                zip(observed.outcomes.T[count:], observed.ceilings, strict=True)
            )
        ]
        self.cost = deadline and cost_penalty(features, fits, observed, deadline)
        self.points = features(observed.codes)
        self.expected = np.stack([outcome.values for outcome in self.objectives], axis=1)
        self.incumbents = observed.ranking
        unsure = (observed.source != FULL) | noisy
        if unsure.any():
            self.expected[unsure] = self.means(self.points[unsure])
            if observed.feasible.any():
                self.incumbents = np.lexsort((self.expected[:, 0], ~observed.feasible))

    def means(self, points: Array) -> Array:
        """The (m, k) warped objectives expected at points."""
        return np.stack([outcome.mean(points) for outcome in self.objectives], axis=1)

    def acquisition_function(self, kind: str, step: Step, rng: np.random.Generator) -> Acquisition:
        """The sum of the gain and of terms for limits, failures, running trials and cost."""
        features, observed = self.features, self.observed
        pending = features(observed.pending[-MAX_POINTS:])
        failed = features(observed.failed[-MAX_POINTS // 2 :])
        terms = [self.cost] if self.cost else []
        hopeful = np.ones(len(pending), dtype=bool)
        for outcome, ceiling in zip(self.limited, observed.ceilings, strict=True):
            level = float(outcome.warped(ceiling))
            terms.append(chance_below(outcome.believer(pending), level))
            if len(pending):
                hopeful &= outcome.mean(pending) <= level
        if len(failed):
            terms.append(chance_of_success(features, self.fits, observed, self.incumbents))
        if len(pending):
            terms.append(acquisition.distance_from(pending))
        if observed.feasible.any():  # Until then, the only gain is to keep the limits.
            others = np.vstack([pending[~hopeful], failed])
            terms.append(self._gain(kind, step, pending[hopeful], others, rng))
        return lambda points: np.sum([term(points) for term in terms], axis=0)

    def _gain(
        self, kind: str, step: Step, hopeful: Array, others: Array, rng: np.random.Generator
    ) -> Acquisition:
        """The gain over the feasible trials and the `hopeful` pending ones."""
        feasible, first = self.observed.feasible, self.objectives[0]
        reached = self.expected[feasible]
        if len(hopeful):
            reached = np.vstack([reached, self.means(hopeful)])
        believed = np.vstack([hopeful, others])
        if len(self.objectives) > 1:
            front, reference = acquisition.front_to_beat(reached, rng)
            return acquisition.hypervolume_gain(self.objectives, front, reference, believed)
        if self.noisy:
            rivals = np.vstack([self.points[feasible], hopeful])
            others = np.vstack([self.points[~feasible], others])
            return acquisition.noisy_gain(first, rivals, others, kind, rng)
        if step.optimism:
            return acquisition.confidence_bound(first, step.optimism, believed)
        best = reached.min() if step.branch is None else self.expected[step.branch].min()
        return acquisition.expected_gain(first, best - step.margin, believed, kind)

    def candidates(self, kind: str, step: Step, rng: np.random.Generator) -> tuple[Array, Array]:
        """(m, d) codes that the step allows, and their (m,) acquisition values, best first."""
        incumbents = self.incumbents
        if len(self.objectives) > 1:
            incumbents = _incumbents(self.observed, rng)
        if step.branch is not None:
            incumbents = incumbents[np.isin(incumbents, step.branch)]
        search = Optimiser(self.space, self.features, self.observed.codes[incumbents], rng)
        return search.run(self.acquisition_function(kind, step, rng), self._reach(step))

    def _reach(self, step: Step) -> Array:
        """(d,) how far each parameter may move from the incumbent."""
        reach = np.ones(len(self.space.names))
        if step.radius is not None and self.features.ranges:
            reach[self.features.ranges] = step.radius
            reach[self.features.choices] = not step.keep_choices
        return reach


def _incumbents(observed: Observations, rng: np.random.Generator | None = None) -> np.ndarray:
    """Rows from best to worst, the whole Pareto front leading, shuffled if `rng` is given."""
    ranking = observed.ranking
    feasible = np.flatnonzero(observed.feasible)
    if observed.objectives == 1 or not len(feasible):
        return ranking
    front = feasible[undominated(observed.outcomes[feasible, : observed.objectives])]
    front = (rng or np.random.default_rng(len(ranking))).permutation(front)
    return np.concatenate([front, ranking[~np.isin(ranking, front)]])
