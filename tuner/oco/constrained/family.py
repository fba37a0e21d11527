"""OCO with long-term constraints, where several settings share one rollout."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from oco_core.constrained import (
    Algorithm,
    Rollout,
    Setting,
    Tally,
    best_each_round,
    best_sequence,
    simulate,
    violation_prices,
)
from oco_core.constrained.algorithms.base import reads_hints
from oco_core.errors import OcoError, SettingError, SolverError
from oco_core.hyper import stack, structure
from oco_core.limits import MAX_LANES
from oco_core.predictors import PREDICTORS, Predictor
from oco_core.subclasses import is_batched
from tuner.oco.constrained.data import Observations
from tuner.oco.constrained.problem import ConstrainedProblem
from tuner.oco.constrained.scoring import METRICS, Scorer
from tuner.oco.constrained.setup import (
    fitted_setting,
    read_components,
    starting_point,
    usual_algorithms,
)
from tuner.oco.family import Family, Score, Simulation
from tuner.oco.problems import blaming
from tuner.oco.split import Episode
from tuner.studyfile.document import StudyFile
from tuner.trial import Params, Result

# A round costs about the same for any number of settings, and the search learns only between
# batches. Cheap rounds can afford small batches.
CHEAP_LANES, DEAR_LANES = 6, 12
FAILURE = (
    "the rollout diverged, left the domain, or had an inner step that could not be certified. "
    "A smaller step or penalty may help. An algorithm of your own must return actions that "
    "setting.domain.project leaves as they are, in float64."
)


class ConstrainedFamily(Family):
    """A `ConstrainedProblem` with its algorithms and predictors.

    Attributes:
        names: The constraints' names; none if the problem has no constraints.
        regret: What the goal's regret is called.
    """

    problem: Setting
    keys: ConstrainedProblem
    default_label = "theory's setting"
    proportional = False

    def __init__(self, file: StudyFile, keys: ConstrainedProblem) -> None:
        super().__init__(file, keys)
        data = Observations(file, keys, self.device)
        self.split, self.data, tuning = data.split, data.identity, data.split.tuning
        self.problem = fitted_setting(data)
        self.start = starting_point(keys, self.problem)
        if keys.initial is None and not self.start.equal(self.problem.domain.middle):
            self.identity["start"] = "nearest feasible"
        numbered = [f"constraint {at + 1}" for at in range(self.problem.constraints.count)]
        self.names = numbered if data.model.names is None else data.model.names
        if data.model.constraints is None:
            self.names = []
        dynamic = keys.path_length is not None
        self.regret = "dynamic regret" if dynamic else "regret"
        self.loss_label = f"{'charged ' * bool(self.names)}{self.regret} per round"
        self.metrics = (*METRICS, "dynamic_regret") if dynamic else METRICS
        if not dynamic and "dynamic_regret" in (
            *(file.head.objectives or ()),
            *(file.head.limits or ()),
        ):
            raise SettingError("dynamic_regret needs path_length, how far the comparator may move.")
        self._scorers: dict[Episode, Scorer] = {}
        # Finding the comparator refuses an infeasible problem.
        self._known = self.scorer(tuning if tuning.scored_rounds else self.split.whole)
        self.algorithms, self.predictors = read_components(
            file, self.problem, tuning, usual_algorithms(data.model)
        )
        cheap = self.problem.prox_solver.explicit is not None
        if any(map(is_batched, self.algorithms.classes.values())):
            self.lanes = min(CHEAP_LANES if cheap else DEAR_LANES, MAX_LANES // tuning.scenarios)
        if (trace := self.split.trace) is not None:
            self.notes, self.trace = list(trace.notes), trace

    @cached_property
    def prices(self) -> Tensor:
        """The charge for a unit of each constraint's violation, in every comparison."""
        if (chosen := self.keys.violation_price) is not None:
            return self.problem.constraints.zeros(self.start) + chosen
        return violation_prices(self.problem, self._known.statics, self._known.episode.scored)

    def scorer(self, episode: Episode) -> Scorer:
        if episode not in self._scorers:
            self._scorers[episode] = Scorer(self.problem, episode, self.keys.path_length)
        return self._scorers[episode]

    def check_tunable(self) -> None:
        super().check_tunable()
        # The later rounds may leave nothing feasible, or be too many for a moving comparator.
        if self.problem.varying != "nothing" or self.keys.path_length:
            self.scorer(self.split.held_out)

    def build(self, params: Mapping[str, Any]) -> tuple[Algorithm, Predictor]:
        algorithm = self.algorithms.build(params)
        algorithm.check(self.problem)
        if not reads_hints(type(algorithm)):
            return algorithm, PREDICTORS["last-value"]()
        return algorithm, self.predictors.build(params)

    def rollout(self, algorithm: Algorithm, predictor: Predictor, episode: Episode) -> Rollout:
        signal, outside = episode.signal, episode.outside
        rollout = simulate(self.problem, algorithm, predictor, signal, self.start, outside)
        if rollout.decisions.isnan().any():
            raise SolverError(FAILURE)
        return rollout

    def score(self, episode: Episode, decisions: Tensor) -> Score:
        scorer = self.scorer(episode)
        rounds = scorer.by_round(decisions)
        return Score(rounds.regret + rounds.excess @ self.prices, scorer.metrics(rounds.tally))

    def measure(self, settings: Sequence[Params], share: float = 1.0) -> list[Result | Exception]:
        """Settings that differ in real numbers alone are stacked, and run as one rollout."""
        episode = self.look(share)
        scorer = self.scorer(episode)
        outcomes: dict[int, Result | Exception] = {}
        groups = defaultdict(list)
        for at, params in enumerate(settings):
            try:
                algorithm, predictor = self.build(params)
                groups[structure(algorithm)].append((at, algorithm, predictor))
            except OcoError as error:
                outcomes[at] = error
        for group in groups.values():
            places, algorithms, predictors = zip(*group, strict=True)
            tally = simulate(
                self.problem,
                stack(algorithms, self.device),
                predictors,
                episode.signal,
                self.start.expand(len(group), episode.scenarios, -1),
                episode.outside,
                warm_up=episode.first,
                keep=False,
            ).tally
            for lane, at in enumerate(places):
                own = Tally(*(field[lane] for field in tally))
                value = float(scorer.losses(own, self.prices).mean())
                finite = math.isfinite(value)
                outcomes[at] = (
                    Result(value, scorer.metrics(own)) if finite else SolverError(FAILURE)
                )
        return [outcomes[at] for at in range(len(settings))]

    def hindsight(self, episode: Episode) -> dict[str, tuple[str, Score]]:
        scorer = self.scorer(episode)
        rows = {"static": ("best fixed action", self.score(episode, scorer.static_decisions))}
        if scorer.dynamic:
            rows["dynamic"] = "best moving action", self.score(episode, scorer.best_decisions)
        return rows

    def summary(self, decisions: Tensor) -> Simulation:
        whole = self.split.whole
        with blaming(self.file.where("problem")):
            scorer = self.scorer(whole)
        simulation = super().summary(decisions)
        try:
            if self.problem.switching_cost:
                least = best_sequence(self.problem, whole.scored, math.inf).cost
            else:
                least = best_each_round(self.problem, whole.scored).sum(-1)
            optimal, notes = float(least.mean()), []
        except OcoError as error:
            optimal, notes = None, [f"There is no optimal_cost: {error}"]
        cost = simulation.metrics["cost"]
        simulation.metrics.update(
            optimal_cost=optimal,
            static_cost=float(scorer.static_costs.mean()),
            # A ratio says nothing once costs can be zero or negative.
            competitive_ratio=cost / optimal if optimal and optimal > 1e-6 * abs(cost) else None,
            shadow_prices=scorer.shadow_prices.tolist()[: len(self.names)],
        )
        if scorer.dynamic:
            simulation.metrics["dynamic_cost"] = float(scorer.best_costs.mean())
        return replace(simulation, notes=notes)
