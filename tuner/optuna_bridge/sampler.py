"""Optuna's trials as a history for our sampler, and its proposals as Optuna's values."""

from __future__ import annotations

import math
import secrets
import threading
import zlib
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.execution.options import check_whole
from tuner.optuna_bridge.spaces import Dimension, InferredSpace, is_alike
from tuner.samplers import Goal, Proposal, Sampler, make_sampler
from tuner.samplers.draws import generator
from tuner.study import MAX_SEED
from tuner.trial import Trial

MAX_UNSEEN = 8
"""The most trials of other processes, as yet without parameters, that a proposal makes way for."""

_planning = threading.Lock()


class Plan(NamedTuple):
    """The whole setting that was proposed for a trial, and the space as it was known then."""

    proposal: Proposal
    inferred: InferredSpace


class OptunaSampler(optuna.samplers.BaseSampler):
    """Our search, as the sampler of an Optuna study. Optuna keeps the trials and prunes them.

    When a trial asks for its first value, a whole setting is proposed, in the space that the
    earlier trials have revealed. A parameter that is new starts in the middle of its range.

    Args:
        seed: Makes the search repeatable. None picks one at random.
        sampler, noisy: As for `Study`.
    """

    def __init__(
        self, seed: int | None = None, *, sampler: str | Sampler = "gp", noisy: bool | None = None
    ) -> None:
        self._seed = (
            secrets.randbits(32) if seed is None else check_whole("seed", seed, 0, MAX_SEED)
        )
        self._sampler = make_sampler(sampler)
        self._noisy = Goal(noisy=noisy).noisy
        self._histories: dict[Any, _History] = {}

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {}  # Only `sample_independent` is told the range that the trial asks for.

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        with _planning:
            history = self._histories.get(study.study_name)
            plan = history and history.plan_for(trial)
            plan = plan or self._plan(study, trial)
        if param_name in plan.proposal.params:
            dimension, ours = plan.inferred.dimensions[param_name], plan.proposal.params[param_name]
            latest = plan.inferred.latest[param_name]
            if is_alike(param_distribution, latest, dimension.theirs(ours, latest)):
                return dimension.theirs(ours, param_distribution)
        dimension = Dimension(param_distribution)
        value = dimension.parameter.usual()
        if plan.proposal.origin == "random":
            draw = generator(self._seed ^ zlib.crc32(param_name.encode()), trial.number).random(1)
            value = dimension.parameter.decode(dimension.parameter.draw(draw)[0])
        return dimension.theirs(value, param_distribution)

    def _plan(self, study: optuna.Study, trial: FrozenTrial) -> Plan:
        # Under the Hyperband pruner, `study.get_trials` would give only one bracket's trials.
        theirs = optuna.Study.get_trials(study, deepcopy=False)
        history = self._histories.get(study.study_name)
        if history is None or not history.belongs_to(theirs):
            history = self._histories[study.study_name] = _History()
        trials, unseen = history.read(theirs, trial.number)
        names = [f"objective {at}" for at in range(len(study.directions))]
        ways = dict(zip(names, (way.name.lower() for way in study.directions), strict=True))
        goal = Goal(objectives=ways, limits=history.limits, noisy=self._noisy)
        # Trials are random while no other has finished, or once every setting has been tried.
        proposals = [Proposal({}, "random" if trial.number else "centre")]
        if history.inferred.dimensions:
            # Another process would propose the first of these for a trial that it has just begun.
            count = 1 + min(unseen, MAX_UNSEEN)
            space = history.inferred.space
            found = self._sampler.suggest(space, goal, trials, count, self._seed)
            proposals += found if len(found) == count else []
        plan = Plan(proposals[-1], history.inferred)
        history.plans[trial.number] = trial.datetime_start, plan
        return plan


class _History:
    """One Optuna study in our terms. Trials are read anew if its space or limits change."""

    def __init__(self) -> None:
        self.inferred = InferredSpace({}, {}, {})
        self.limits: dict[str, float] = {}
        self.plans: dict[int, tuple[Any, Plan]] = {}
        self._finished: dict[int, Trial] = {}

    def plan_for(self, trial: FrozenTrial) -> Plan | None:
        started, plan = self.plans.get(trial.number, (None, None))
        return plan if started == trial.datetime_start else None

    def belongs_to(self, theirs: list[FrozenTrial]) -> bool:
        """Whether these are the trials that were read, and not those of a namesake study."""
        first = next(iter(self.plans), None)
        return first is None or (first < len(theirs) and bool(self.plan_for(theirs[first])))

    def read(self, theirs: list[FrozenTrial], number: int) -> tuple[list[Trial], int]:
        """The trials other than `number`, and how many before it have shown no parameter yet."""
        finished = [trial for trial in theirs if trial.state.is_finished() and trial.params]
        new = [trial for trial in finished if trial.number not in self._finished]
        complete = (trial for trial in new if trial.state == TrialState.COMPLETE)
        limits = {f"constraint {name}": 0.0 for trial in complete for name in trial.constraints}
        if not limits.keys() <= self.limits.keys():
            self.limits, self._finished = self.limits | limits, {}
        if not all(map(self.inferred.explains, new)):
            inferred = InferredSpace.of(finished)
            if inferred != self.inferred:
                self.inferred, self._finished = inferred, {}
        trials: list[Trial] = []
        unseen = 0
        for trial in theirs:
            if own := self._finished.get(trial.number):
                own.number = len(trials)
                trials.append(own)
            elif trial.number == number or not self.inferred.can_read(trial):
                continue
            elif trial.params or trial.number in self.plans:
                trials.append(own := self._translate(trial, len(trials)))
                if trial.state.is_finished():
                    self._finished[trial.number] = own
            else:
                unseen += trial.state == TrialState.RUNNING and trial.number < number
        return trials, unseen

    def _translate(self, trial: FrozenTrial, number: int) -> Trial:
        plan = self.plan_for(trial)
        same = plan and plan.inferred.dimensions == self.inferred.dimensions
        own = Trial(
            number, self.inferred.setting(trial, plan.proposal.params if plan and same else {})
        )
        if plan:
            own.origin, own.carry = plan.proposal.origin, plan.proposal.carry if same else None
        curve = sorted(trial.intermediate_values.items())
        own.steps = [step for step, value in curve if math.isfinite(value)]
        own.intermediate = [value for _, value in curve if math.isfinite(value)]
        if trial.state == TrialState.PRUNED:
            own.state, own.value = "pruned", own.intermediate[-1] if own.intermediate else None
        elif trial.state == TrialState.COMPLETE and all(map(math.isfinite, trial.values)):
            own.state, own.value = "complete", trial.values[0]
            own.metrics = {f"objective {at}": value for at, value in enumerate(trial.values)}
            # To Optuna, a trial keeps any constraint that it has not set.
            given = {f"constraint {name}": value for name, value in trial.constraints.items()}
            own.metrics |= self.limits | given
        elif trial.state.is_finished():
            own.state = "failed"
        return own
