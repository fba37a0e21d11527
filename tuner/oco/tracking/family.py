"""The main job: the best controller for a trace, or for signals from a noise model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from oco_core.errors import OcoError
from oco_core.hyper import hypers
from oco_core.predictors import PREDICTORS, Predictor
from oco_core.predictors.neural import Network
from oco_core.smoothed import ALGORITHMS
from oco_core.smoothed.algorithms.constant import Constant
from oco_core.smoothed.training import trainable
from tuner.oco.family import Contender, Score, Simulation
from tuner.oco.split import Episode
from tuner.oco.tracking.data import Signals
from tuner.oco.tracking.keys import TrackingKeys
from tuner.oco.tracking.scoring import Costs
from tuner.oco.tracking.smoothed import USUAL_ALGORITHMS, SmoothedFamily
from tuner.oco.tracking.training import Trainer
from tuner.space import Choice
from tuner.studyfile.document import StudyFile
from tuner.trial import Params, Result

LOOKAHEAD, ALGORITHM, PREDICTOR = "algorithm.lookahead", "algorithm.kind", "predictor.kind"
LOOKAHEADS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
LEARNED = ("holt-winters", "ridge", "ewma", "kalman", "spline")
METRICS = ("cost", "hitting_cost", "switching_cost", "regret", "competitive_ratio")
LOOK_SHARE, MIN_LOOK_ROUNDS = 0.1, 15_000
"""The share of a long trace that a cheap look plays by default, and the fewest rounds that do."""
RUN_IN_SEASONS, RUN_IN_ROUNDS = 4, 2_000
MAX_STRETCHES = 4
NOISE_UNUSED = (
    "[noise] only makes forecasts of the trace, and this predictor makes its own. To add the "
    'noise to the trace itself, set trace_is = "base" there.'
)


class TrackingFamily(SmoothedFamily):
    """Follow a signal at the least cost of misses and moves."""

    keys: TrackingKeys

    def __init__(self, file: StudyFile, keys: TrackingKeys) -> None:
        super().__init__(file, keys)
        floor = keys.lower is None and np.min(keys.initial or 0.0) >= 0
        rows = len(keys.K) if keys.K else None
        self.signals = signals = Signals(file, keys, self.device, rows, bool(floor))
        self.split, self.data, self.notes = signals.split, signals.identity, signals.notes
        self.trace, self.identity = signals.trace, signals.study_marks
        self.read_components(signals.history, self._usual_predictors, keys.tune_on)
        self._trainer = Trainer(signals, on_cost=keys.tune_on == "cost")
        noise, predictors = signals.noise, self.predictors.classes.values()
        if noise and noise.base_is_truth and all(p.outside != "supplied" for p in predictors):
            self.notes.append(NOISE_UNUSED)
        self.metrics = METRICS
        if keys.tune_on == "forecast-error":
            self.metrics, self.goal_label = (*METRICS, "forecast_error"), "squared forecast error"

    def build(self, params: Mapping[str, Any]) -> tuple[Any, Predictor]:
        algorithm, predictor = super().build(params)
        if isinstance(predictor, Network):
            return algorithm, self._trainer.trained(self, algorithm, params)
        return algorithm, predictor

    def check_trainable(self) -> None:
        if self.keys.tune_on == "cost":
            trainable(self.problem, self.scorer(self.split.tuning).start.shape[-1])

    def score(self, episode: Episode, decisions: Tensor) -> Score:
        scorer = self.scorer(episode)
        return scorer.score(scorer.costs(decisions))

    def result(self, params: Params, episode: Episode) -> Result:
        result = super().result(params, episode)
        if self.keys.tune_on != "forecast-error":
            return result
        errors = self.forecast_errors(params, episode)
        return self.result_of(
            Score(errors, result.metrics | {"forecast_error": float(errors.nanmean())})
        )

    def forecast_errors(self, params: Mapping[str, Any], episode: Episode) -> Tensor:
        """The squared errors of a setting's forecasts, over the same leads for every setting."""
        lookahead = self.algorithms.build({}).leads(self.problem)
        leads = self.keys.forecast_leads or self.problem.delay + lookahead
        return self.scorer(episode).forecast_errors(self.build(params)[1], leads)

    def shortened(self, share: float) -> Episode:
        """Stretches of a long trace. Else fewer scenarios if there are several, or fewer rounds."""
        tuning = self.split.tuning
        if self.look_share:
            return self.sampled(tuning, share)
        count = max(round(tuning.scenarios * share), 1)
        return tuning.select(slice(count)).prefix(min(tuning.scenarios * share / count, 1.0))

    @property
    def look_share(self) -> float | None:
        # A user's own class may take any time to settle, and a network is trained for set rounds.
        trains = any(issubclass(cls, Network) for cls in self.predictors.classes.values())
        if self.signals.noise or self.users_files or trains:
            return None
        fewest = max(1.5 * self._run_in, MIN_LOOK_ROUNDS)
        return LOOK_SHARE if LOOK_SHARE * self.split.tuning.rounds >= fewest else None

    def sampled(self, episode: Episode, share: float = LOOK_SHARE) -> Episode:
        """Stretches from all over a long trace, which take `share` of a full trial's work.

        Several are needed since a load changes its ways, and long ones since the best predictor
        may learn slowly. Only the later half of each is scored, or less if it is short. A trace
        that is not long is given whole.
        """
        if not self.look_share:
            return episode
        played = round(share * self.split.tuning.rounds)
        count = max(min(played // (2 * self._run_in), MAX_STRETCHES, episode.scored_rounds), 1)
        length = played // count
        run_in = max(length // 2, self._run_in)
        return episode.stretches(count, max(length - run_in, length // 3, 1), run_in)

    @property
    def _run_in(self) -> int:
        """The rounds that a predictor needs to settle, if it starts in the middle of a trace."""
        seasons = [*self.signals.history.seasons, self.predictors.fixed.get("season", 1)]
        if searched := self.predictors.space.get("predictor.season"):
            seasons += searched.options if isinstance(searched, Choice) else [searched.high]
        return max(RUN_IN_SEASONS * int(max(seasons)), RUN_IN_ROUNDS)

    @property
    def served(self) -> Episode:
        return self.signals.served

    def safeguards(self, held_out: Tensor | None) -> dict[str, Any]:
        return self.signals.safeguards(held_out)

    def baselines(self, tuned: Params, trials: int) -> dict[str, Contender]:
        found = {}
        if LOOKAHEAD in tuned:
            found["lookahead_1"] = Contender("lookahead 1", {**tuned, LOOKAHEAD: 1})
        kinds = {"least_squares": ("least squares", "least-squares")}
        has_forecasts = self.split.whole.outside is not None
        if has_forecasts and (
            not self.signals.noise or {"corrected", "hedge-supplied"} & {*self.predictors.classes}
        ):
            kinds["supplied"] = ("forecast as given", "supplied")
            kinds["corrected"] = ("forecast corrected", "corrected")
        sample = self.sampled(self.split.tuning)
        for key, (label, kind) in kinds.items():
            plain = {ALGORITHM: "mpc", "algorithm.caution": 1.0, PREDICTOR: kind}
            if swept := self.by_lookahead(sample, plain, LOOKAHEADS):
                best = min(swept, key=lambda w: self.split.value(swept[w].rounds))
                setting = self.setting({**plain, LOOKAHEAD: best})
                found[key] = Contender(f"{label}, lookahead {best}", setting, deployable=True)
        with suppress(OcoError):
            level = Constant.best_for(self.problem, self.split.tuning.scored).level
            constant = {ALGORITHM: "constant", "algorithm.level": level, PREDICTOR: "last-value"}
            found["constant"] = Contender("constant", self.setting(constant), deployable=True)
        return found

    def hindsight(self, episode: Episode) -> dict[str, tuple[str, Score]]:
        scorer = self.scorer(episode)
        return {
            "static": ("best static action", scorer.score(scorer.static)),
            "optimum": ("offline optimum", scorer.score(scorer.optimum)),
        }

    def summary(self, decisions: Tensor) -> Simulation:
        simulation, whole = super().summary(decisions), self.split.whole
        simulation.metrics.update(
            optimal_cost=float(self.scorer(whole).optimum.totals.mean()),
            static_cost=float(self.scorer(whole).static.totals.mean()),
        )
        return simulation

    def by_lookahead(
        self, episode: Episode, params: Params, lookaheads: Sequence[int]
    ) -> dict[int, Costs]:
        """The costs of a setting with each of these lookaheads; none if any of them fails."""
        try:
            with self.users_errors():
                algorithm, predictor = self.build(params)
                algorithms = [replace(algorithm, lookahead=w) for w in lookaheads]
                costs = self.scorer(episode).sweep(algorithms, predictor)
                return dict(zip(lookaheads, costs, strict=True))
        except OcoError:
            return {}

    @property
    def usual_algorithms(self) -> Sequence[str]:
        """Under a noise model, averaging plans can pay, and no load drifts to be hedged against."""
        if self._hedges and self.signals.noise is None:
            return ("hedged-mpc",)
        if self.problem.needs_errors:
            return ("hedged-mpc", *USUAL_ALGORITHMS[1:])
        return USUAL_ALGORITHMS

    @property
    def _hedges(self) -> bool:
        """Whether the study names no kind, and no key that only another kind has."""
        keys = {*self.file.table("algorithm"), *self.file.table("predictor")}
        return keys <= {*hypers(ALGORITHMS["hedged-mpc"]), *hypers(PREDICTORS["hedge"])}

    @property
    def _usual_predictors(self) -> tuple[str, ...]:
        if self.split.whole.outside is None:
            return ("hedge",) if self._hedges else LEARNED
        noise = self.signals.noise
        if noise and noise.model.efficient and not noise.base_is_truth:
            return ("supplied",)  # No predictor can improve on these forecasts.
        return ("hedge-supplied",) if self._hedges else ("supplied", "corrected", *LEARNED[:2])
