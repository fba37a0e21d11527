"""What the tasks of the smoothed family share: their two parts, and one rollout for a setting."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from oco_core.errors import OcoError, SettingError
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History, Predictor
from oco_core.smoothed import ALGORITHMS, Algorithm, Rollout, Tracking
from tuner.oco.search import Part
from tuner.oco.task import OcoTask
from tuner.oco.tracking.episode import Episode
from tuner.trial import Params, Result

USUAL_ALGORITHMS = ("mpc", "afhc", "chc")


class SmoothedTask(OcoTask):
    """A subclass calls `read_parts`, and says what a setting scores."""

    problem: Tracking
    algorithm: Part[Algorithm]
    predictor: Part[Predictor]

    def read_parts(
        self, problem: Tracking, history: History, usual: Sequence[str], tune_on: str = "cost"
    ) -> None:
        """Read `[algorithm]` and `[predictor]`; `usual` are the predictors if none is named."""

        def check(predictor: Predictor) -> None:
            if predictor.outside == "supplied" and history.outside is None:
                raise SettingError(
                    f"the predictor {predictor.kind!r} works on forecasts from elsewhere, and the "
                    "study has none. Add a [forecast] or a [noise] table."
                )

        self.problem = problem
        because = f"with tune_on = {tune_on!r}"
        blind = tune_on == "forecast-error"  # which no algorithm has any bearing on
        self.algorithm = Part(
            self.file,
            "algorithm",
            ALGORITHMS,
            problem,
            _fitting(problem)[: 1 if blind else None],
            lambda algorithm: algorithm.check(problem),
            because if blind else "",
        )
        if blind and len(self.algorithm.classes) > 1:
            raise SettingError(f"[algorithm] kind cannot be searched {because}. Name one kind.")
        validated = because if tune_on == "cross-validation" else ""
        self.predictor = Part(self.file, "predictor", PREDICTORS, history, usual, check, validated)
        self.parts = (self.algorithm, self.predictor)

    @abstractmethod
    def score(self, params: Params, share: float) -> Result:
        """One setting on `share` of the tuning data."""

    def measure(self, settings: Sequence[Params], share: float = 1.0) -> list[Result | Exception]:
        outcomes: list[Result | Exception] = []
        for params in settings:
            try:
                outcomes.append(self.score(params, share))
            except OcoError as error:
                outcomes.append(error.with_traceback(None))
        return outcomes

    def roll(self, episode: Episode, params: Mapping[str, Any]) -> Rollout:
        with self.own_code():
            return episode.run(self.algorithm.build(params), self.predictor.build(params))


def _fitting(problem: Tracking) -> list[str]:
    """The usual algorithms that can take this form of problem."""
    kinds = []
    for kind in USUAL_ALGORITHMS:
        with suppress(SettingError):
            build(ALGORITHMS[kind], problem).check(problem)
            kinds.append(kind)
    return kinds
