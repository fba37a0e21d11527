"""A family of problems: how a controller is rolled out on it, scored, and compared.

A new family subclasses `Family`, and gets a line in `families.py`. The search, the data split,
the verdict, the report and the live controller then work for it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from torch import Tensor

from oco_core.errors import OcoError, SettingError, SolverError
from oco_core.predictors import Predictor
from oco_core.predictors.expanding_window import ExpandingWindow, refit_on_expanding_window
from tuner.execution.outcomes import describe
from tuner.oco.devices import device_of
from tuner.oco.search import Component
from tuner.oco.split import Episode, Split
from tuner.studyfile.document import StudyFile
from tuner.trial import Params, Result

if TYPE_CHECKING:
    from tuner.oco.traces import Trace


class Rollout(Protocol):
    """The decisions (..., rounds, d) of a run, and the states that are ready for the next round."""

    @property
    def decisions(self) -> Tensor: ...
    @property
    def algorithm_state(self) -> Any: ...
    @property
    def predictor_state(self) -> Any: ...


@dataclass(frozen=True)
class Score:
    """What some decisions cost on an episode.

    Attributes:
        losses: (scenarios, scored rounds), in the units of a trial's value.
        metrics: Sums over the scored rounds, averaged over scenarios, such as "cost" and "regret".
        resolution: Losses no larger than this are rounding errors, and put no contender ahead.
        flaw: Why the decisions will not do whatever their loss, such as a broken service level.
    """

    losses: Tensor
    metrics: dict[str, float] = field(default_factory=dict)
    resolution: float = 0.0
    flaw: str = ""


@dataclass(frozen=True)
class Simulation:
    """One setting over the whole trace, or over the tuning scenarios.

    Attributes:
        metrics: Sums over the scored rounds, averaged over scenarios.
        decisions: (rounds, d), of the first scenario.
        times: When each round was, if the trace says.
        notes: What the user should hear of it.
    """

    metrics: dict[str, Any]
    decisions: np.ndarray
    times: Any = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Contender:
    """A setting that a verdict judges.

    Attributes:
        deployable: Whether it is recommended when it beats the tuned setting on the tuning data.
        is_yardstick: Whether the headline may compare with it. Earlier ones are preferred.
        is_current: Whether it is what the user runs today.
        runs_live: Whether it can be saved as a controller.
        family: The family that it plans for, if that has other costs or limits than the study.
    """

    label: str
    params: Params
    deployable: bool = False
    is_yardstick: bool = False
    is_current: bool = False
    runs_live: bool = True
    family: Family | None = None


class Family(ABC):
    """One study's problem and data. A subclass sets the first four attributes when it is made.

    Attributes:
        problem: What the algorithms are handed, and what a controller saves.
        split: The tuning data and the held-out data.
        algorithms, predictors: The study file's `[algorithm]` and `[predictor]`.
        data: The data set's "name", "hash" and "rows"; empty for generated data.
        identity: Anything else that tells the study from another of the same tables and data.
        trace: The user's trace, which a live controller continues; None for generated data.
        notes: What the user should hear before the first trial.
        metrics: The names of what a trial measures beside its value.
        loss_label: What a held-out loss measures, and so a trial's value but for `goal_label`.
        default_label: What the verdict calls the untuned setting.
        proportional: Whether a share of a loss means something, as it does not of a regret.
        random: Whether the held-out data is a sample, so that differences have intervals.
        deployable: Whether a setting can be saved as a controller.
        lanes: How many settings are best measured together.
    """

    problem: Any
    split: Split
    algorithms: Component[Any]
    predictors: Component[Predictor]
    trace: Trace | None = None
    metrics: Sequence[str] = ()
    loss_label = "cost per round"
    goal_label = ""
    default_label = "default"
    proportional = True
    random = True
    deployable = True
    lanes = 1

    def __init__(self, file: StudyFile, keys: Any) -> None:
        self.file, self.keys = file, keys
        self.data: dict[str, Any] = {}
        self.identity: dict[str, Any] = {}
        self.notes: list[str] = []
        self._looks: dict[float, Episode] = {}
        self.device = device_of(file)

    @abstractmethod
    def rollout(self, algorithm: Any, predictor: Predictor, episode: Episode) -> Rollout:
        """Play every round. Raises SolverError if the controller diverges."""

    @abstractmethod
    def score(self, episode: Episode, decisions: Tensor) -> Score:
        """What `decisions` (scenarios, rounds, d) cost in the scored rounds."""

    def baselines(self, tuned: Params, trials: int) -> dict[str, Contender]:
        """Settings to judge beside the winner and the default, by key.

        They must be chosen on the tuning data alone, and in no more `trials` than the study had.
        """
        return {}

    def hindsight(self, episode: Episode) -> dict[str, tuple[str, Score]]:
        """What could be achieved with all the data known: a label and a score, by key.

        No contender can do better than one whose key is "optimum".
        """
        return {}

    def safeguards(self, held_out: Tensor | None) -> dict[str, Any]:
        """The keywords of `Controller` that guard it in service, given its held-out losses."""
        return {}

    def planning_for(self, problem: Any) -> Self:
        """The family that a controller of `problem` plays on this data."""
        return self

    def allows(self, decisions: Tensor) -> bool:
        """Whether decisions that were planned for another problem keep this one's limits."""
        return True

    @property
    def is_prescribed(self) -> bool:
        """Whether the user has stated kinds, values or goals, which only the search honours."""
        file = self.file
        stated = (file.table("algorithm"), file.table("predictor"), self.goal_label)
        return any((*stated, file.head.objectives, file.head.limits, file.head.constraints))

    def value(self, score: Score) -> float:
        """A trial's value, for a score on the tuning data."""
        return self.split.value(score.losses)

    def measure(self, settings: Sequence[Params], share: float = 1.0) -> list[Result | Exception]:
        """Score settings on `share` of the tuning data. One failure spares the rest."""
        outcomes: list[Result | Exception] = []
        for params in settings:
            try:
                outcomes.append(self.result(params, self.look(share)))
            except OcoError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def result(self, params: Params, episode: Episode) -> Result:
        """A trial's result on some of the tuning data."""
        score = self.score(episode, self.decisions(params, episode))
        return self.result_of(score)

    def result_of(self, score: Score) -> Result:
        """The result for a score on the tuning data, with the mean of each fold."""
        folds = self.split.fold_means(score.losses)
        each = {f"fold_{at}": mean for at, mean in enumerate(folds, 1) if len(folds) > 1}
        return Result(self.value(score), score.metrics | each)

    def look(self, share: float) -> Episode:
        """The tuning data of a cheap look, or all of it."""
        if share not in self._looks:
            self._looks[share] = self.split.tuning if share == 1 else self.shortened(share)
        return self._looks[share]

    def shortened(self, share: float) -> Episode:
        """Tuning data that takes about `share` of the work."""
        return self.split.tuning.prefix(share)

    @property
    def look_share(self) -> float | None:
        """The share of cheap looks, if the tuning data is so long that they pay by default."""
        return None

    @property
    def served(self) -> Episode:
        """What a controller has seen when it goes live."""
        return self.split.whole

    def summary(self, decisions: Tensor) -> Simulation:
        """What `tuner simulate` shows of decisions on the whole data."""
        whole, trace = self.split.whole, self.split.trace
        times = None if trace is None or trace.times is None else trace.times[: whole.rounds]
        metrics = self.score(whole, decisions).metrics
        counts = {"rounds": whole.rounds, "warm_up": whole.first}
        return Simulation(metrics | counts, decisions[0].numpy(force=True), times)

    def check_tunable(self) -> None:
        """Refuse data that can be simulated, but not tuned on and judged."""
        self.split.check_tunable()

    def check_trainable(self) -> None:
        """Refuse a neural predictor, unless this family's `build` can train one."""
        raise SettingError(
            'a neural predictor is trained only under kind = "tracking". Choose another predictor.'
        )

    @property
    def components(self) -> tuple[Component[Any], ...]:
        return self.algorithms, self.predictors

    def setting(self, params: Mapping[str, Any]) -> Params:
        """`params` with the kinds, fixed values and defaults that it leaves out."""
        return {name: v for part in self.components for name, v in part.setting(params).items()}

    def build(self, params: Mapping[str, Any]) -> tuple[Any, Predictor]:
        """The algorithm and the predictor of a setting."""
        return self.algorithms.build(params), self.predictors.build(params)

    def build_causally(self, params: Mapping[str, Any]) -> tuple[Any, ExpandingWindow]:
        """The same, but on a trace the predictor's defaults are refitted as the past grows."""
        algorithm, predictor = self.build(params)
        if isinstance(predictor, ExpandingWindow):  # It was trained on the past alone.
            return algorithm, predictor
        if self.split.trace is None or predictor != self.predictors.build(params):
            return algorithm, ExpandingWindow(predictors=(predictor,))
        return algorithm, refit_on_expanding_window(
            lambda past: self.predictors.given(past).build(params), self.predictors.context
        )

    def decisions(self, params: Mapping[str, Any], episode: Episode) -> Tensor:
        """What a setting decides on an episode."""
        with self.users_errors():
            return self.rollout(*self.build(params), episode).decisions

    @property
    def users_files(self) -> list[Path]:
        """The files of the user's own classes."""
        problem = str(self.file.table("problem").get("kind", "")).rpartition(":")[0]
        own = [self.file.folder / problem] if problem else []
        return own + [file for part in self.components for file in part.users_files]

    @contextmanager
    def users_errors(self) -> Iterator[None]:
        """Whatever a user's own class raises inside fails one rollout, and not the verdict."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OcoError) or not self.users_files:
                raise
            raise SolverError(describe(error)) from None
