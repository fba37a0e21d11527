"""What the tracking and adversarial problems share: smoothed OCO's algorithms and rollout."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Self

from torch import Tensor

from oco_core.errors import SettingError
from oco_core.hyper import build
from oco_core.predictors import History, Predictor
from oco_core.smoothed import ALGORITHMS, Algorithm, Rollout, Tracking
from tuner.oco.family import Family
from tuner.oco.search import Component, read_predictors
from tuner.oco.split import Episode
from tuner.oco.tracking.keys import CostKeys
from tuner.oco.tracking.scoring import ROUNDING, Scorer
from tuner.studyfile.document import StudyFile

USUAL_ALGORITHMS = ("mpc", "afhc", "chc")


class SmoothedFamily(Family):
    """A subclass sets `split`, calls `read_components`, and says how decisions are scored."""

    problem: Tracking

    def __init__(self, file: StudyFile, keys: CostKeys) -> None:
        super().__init__(file, keys)
        self.problem, self.initial = keys.problem(file.folder), keys.initial
        self._scorers: dict[Episode, Scorer] = {}

    def read_components(
        self, history: History, usual: Sequence[str], tune_on: str = "cost"
    ) -> None:
        """Read `[algorithm]` and `[predictor]`; `usual` are the predictors if none is named."""
        self.scorer(self.split.tuning)  # This refuses a signal or a start that does not fit.
        because = f"with tune_on = {tune_on!r}"
        blind = tune_on == "forecast-error"  # No algorithm has any bearing on that.
        self.algorithms = Component(
            self.file,
            "algorithm",
            ALGORITHMS,
            self.problem,
            _suitable(self.problem, self.usual_algorithms)[: 1 if blind else None],
            lambda algorithm: algorithm.check(self.problem),
            because if blind else "",
        )
        if blind and len(self.algorithms.classes) > 1:
            raise SettingError(f"[algorithm] kind cannot be searched {because}. Name one kind.")
        validated = because if tune_on == "cross-validation" else ""
        self.predictors = read_predictors(self.file, history, usual, validated)

    @property
    def usual_algorithms(self) -> Sequence[str]:
        """The kinds to search if the study names none."""
        return USUAL_ALGORITHMS

    @property
    def users_files(self) -> list[Path]:
        hitting = self.keys.hitting.rpartition(":")[0]
        return super().users_files + ([self.file.folder / hitting] if hitting else [])

    def scorer(self, episode: Episode) -> Scorer:
        if episode not in self._scorers:
            self._scorers[episode] = Scorer(self.problem, episode, self.initial)
        return self._scorers[episode]

    def planning_for(self, problem: Tracking) -> Self:
        if problem == self.problem:
            return self
        other = copy(self)
        other.problem, other.initial, other._scorers = problem, None, {}
        return other

    def allows(self, decisions: Tensor) -> bool:
        size = self.scorer(self.split.tuning).start.shape[-1]
        if decisions.shape[-1] != size or not self.problem.project(decisions).equal(decisions):
            return False
        (up, down), moves = self.problem.step_limits(decisions), decisions.diff(dim=-2)
        rounding = ROUNDING * decisions.abs().max()
        return bool(((moves <= up + rounding) & (-moves <= down + rounding)).all())

    def rollout(self, algorithm: Algorithm, predictor: Predictor, episode: Episode) -> Rollout:
        return self.scorer(episode).run(algorithm, predictor)


def _suitable(problem: Tracking, usual: Sequence[str]) -> list[str]:
    """The usual algorithms that can take this form of problem."""
    kinds = []
    for kind in usual:
        with suppress(SettingError):
            build(ALGORITHMS[kind], problem).check(problem)
            kinds.append(kind)
    return kinds
