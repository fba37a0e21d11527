"""The operator's job: the cheapest orders that serve a load, against the rules run today."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from oco_core import capacity
from oco_core.capacity import Algorithm, Capacity, Usage
from oco_core.capacity.algorithms.base import Workload
from oco_core.capacity.algorithms.rules import Rule
from oco_core.capacity.offline import shorts_allowed
from oco_core.errors import OcoError, SettingError
from oco_core.predictors import PREDICTORS, Predictor
from oco_core.smoothed import Rollout
from tuner.oco.capacity import rivals
from tuner.oco.capacity.keys import CapacityKeys
from tuner.oco.family import Contender, Family, Score
from tuner.oco.search import Component, read_predictors
from tuner.oco.split import Episode
from tuner.oco.tracking.data import Signals
from tuner.studyfile.document import StudyFile
from tuner.trial import Params

_DAY, _HOUR = 86_400, 3_600


class CapacityFamily(Family):
    """A trial's value is its cost, plus a penalty for any excess over the service level.

    Being short twice as often as is allowed adds at least the cost of a constant that keeps the
    level, so that ordering next to nothing cannot win.
    """

    problem: Capacity
    keys: CapacityKeys

    def __init__(self, file: StudyFile, keys: CapacityKeys) -> None:
        super().__init__(file, keys)
        self.problem = problem = keys.problem()
        if keys.current_column is not None and keys.column is None:
            keys = rivals.with_the_load_named(keys, file.folder)
        self.signals = signals = Signals(file, keys, self.device, rows=1, floor=False)
        self.split, self.data, self.notes = signals.split, signals.identity, signals.notes
        self.trace, self.identity = signals.trace, signals.study_marks
        problem.check_load(self.split.whole.signal)
        if keys.initial is not None and not problem.lower <= keys.initial <= problem.most:
            raise SettingError(f"initial = {keys.initial} must lie between lower and upper.")
        if problem.delay > (rounds := self.split.tuning.rounds) / 4:
            raise SettingError(
                f"delay = {problem.delay} is over a quarter of the {rounds:,} tuning rounds. It is "
                "counted in rounds, and not in seconds; correct it, or give a longer trace."
            )
        self._check_service_level()
        usual = "hedged-mpc" if problem.max_shortfall_rate is None else "mpc"
        self.workload = Workload(problem, self.split.tuning.scored)
        self.algorithms = Component(
            file,
            "algorithm",
            capacity.ALGORITHMS,
            self.workload,
            [usual],
            lambda a: a.check(problem),
        )
        forecasts = not all(issubclass(cls, Rule) for cls in self.algorithms.classes.values())
        hedge = "hedge" if self.split.whole.outside is None else "hedge-supplied"
        self.predictors = read_predictors(
            file, signals.history, [hedge if forecasts else "last-value"]
        )
        self._current: dict[str, Contender] = {}
        if keys.current_column is not None:
            self._recorded = rivals.recorded_orders(self, keys.current_column)
            self._current["as_run"] = Contender(
                "what you ran", rivals.AS_RUN, is_yardstick=True, is_current=True, runs_live=False
            )
        if keys.current_rule is not None:
            self._current["current"] = rivals.current_rule(self, keys.current_rule)
        self.metrics = tuple(self._metrics(Usage(*torch.zeros(4, 1, 1)), 1))

    @property
    def round_seconds(self) -> float | None:
        """The length of a round, if the trace is dated."""
        return self.trace.step.total_seconds() if self.trace and self.trace.step else None

    def start(self, episode: Episode) -> Tensor:
        """The units that serve before round one, (..., 1)."""
        units = self.problem.project(self.problem.needed(episode.first_readings))
        return units if self.keys.initial is None else torch.full_like(units, self.keys.initial)

    def build(self, params: Mapping[str, Any]) -> tuple[Algorithm, Predictor]:
        algorithm = self.algorithms.build(params)
        is_rule = isinstance(algorithm, Rule)
        return algorithm, PREDICTORS["last-value"]() if is_rule else self.predictors.build(params)

    def rollout(self, algorithm: Algorithm, predictor: Predictor, episode: Episode) -> Rollout:
        load, start = episode.shown_to(algorithm, predictor), self.start(episode)
        return capacity.simulate(self.problem, algorithm, predictor, load, start, episode.outside)

    def decisions(self, params: Mapping[str, Any], episode: Episode) -> Tensor:
        if params == rivals.AS_RUN:
            return self._recorded[None, : episode.rounds].expand(episode.scenarios, -1, -1)
        return super().decisions(params, episode)

    def score(self, episode: Episode, decisions: Tensor) -> Score:
        usage = self.problem.usage(decisions, episode.signal, self.start(episode))
        return self._scored(episode, Usage(*(each[:, episode.first :] for each in usage)))

    def value(self, score: Score) -> float:
        limit, rate = self.problem.max_shortfall_rate, score.metrics["shortfall_rate"]
        cost = super().value(score)
        if limit is None or rate <= limit:
            return cost
        return cost + max(cost, self._safe_cost) * (rate / limit - 1)

    @cached_property
    def _safe_cost(self) -> float:
        """What a round costs with the constant that keeps the service level on the tuning data."""
        units = capacity.best_constant(self.problem, self.split.tuning.scored)
        return self.problem.unit_cost * units

    @property
    def served(self) -> Episode:
        return self.signals.served

    def safeguards(self, held_out: Tensor | None) -> dict[str, Any]:
        return self.signals.safeguards(held_out)

    def baselines(self, tuned: Params, trials: int) -> dict[str, Contender]:
        return self._current | rivals.tuned_rules(self, trials)

    def hindsight(self, episode: Episode) -> dict[str, tuple[str, Score]]:
        problem, load = self.problem, episode.scored
        fixed = torch.full_like(load, capacity.best_constant(problem, load))
        plans = {"static": ("best constant in hindsight", fixed)}
        with suppress(OcoError):  # The service level may be out of reach, or the plan too large.
            plans["optimum"] = "offline optimum", capacity.offline_optimum(problem, load)
        return {
            key: (label, self._scored(episode, problem.usage(plan, load, plan[:, 0])))
            for key, (label, plan) in plans.items()
        }

    def planning_for(self, problem: Capacity) -> Self:
        if problem == self.problem:
            return self
        other = copy(self)
        other.problem = problem
        return other

    def allows(self, decisions: Tensor) -> bool:
        return self.problem.allows(decisions, decisions[:, 0])

    def _scored(self, episode: Episode, usage: Usage) -> Score:
        readings = float(episode.scored.isfinite().sum()) / episode.scenarios
        metrics, limit = self._metrics(usage, readings), self.problem.max_shortfall_rate
        breaks = limit is not None and metrics["shortfall_rate"] > limit + 1e-12
        return Score(usage.cost, metrics, flaw="short too often" if breaks else "")

    def _metrics(self, usage: Usage, readings: float) -> dict[str, float]:
        units, starts, unserved, cost = (float(each.sum(-1).mean()) for each in usage)
        short = float((usage.unserved > 0).sum(-1).double().mean())
        timed = {"unit_rounds": units}
        if seconds := self.round_seconds:
            days = usage.cost.shape[-1] * seconds / _DAY
            timed = {"cost_per_day": cost / days, "unit_hours": units * seconds / _HOUR}
        counts = {"rounds_short": short, "shortfall_rate": short / max(readings, 1)}
        return {"cost": cost, **timed, **counts, "unserved": unserved, "starts": starts}

    def _check_service_level(self) -> None:
        problem = self.problem
        if (problem.max_shortfall_rate or 0) > 0.5:
            raise SettingError(
                f"max_shortfall_rate = {problem.max_shortfall_rate:g} lets most rounds be short. "
                "For a service level of 99%, write 0.01."
            )
        if problem.max_shortfall_rate is None or problem.upper is None:
            return
        for episode in (self.split.whole, self.split.tuning):
            load = episode.scored[episode.scored.isfinite()].sort(descending=True).values
            beyond = int((load > problem.upper * problem.unit_capacity).sum())
            if beyond > (allowed := shorts_allowed(problem, len(load))):
                raise SettingError(
                    f"upper = {problem.upper} cannot meet max_shortfall_rate = "
                    f"{problem.max_shortfall_rate:g}: the load is above what so many units serve "
                    f"in {beyond / len(load):.1%} of the rounds. Raise upper to at least "
                    f"{int(problem.needed(load[allowed]))}, or allow more rounds to be short."
                )
