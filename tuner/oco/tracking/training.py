"""Training a study's neural predictors, so that no score rests on a round that they learnt from."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from oco_core.predictors import History, Predictor
from oco_core.predictors.expanding_window import ExpandingWindow
from oco_core.smoothed import Algorithm, train
from tuner.oco.split import Episode
from tuner.oco.tracking.data import Signals
from tuner.oco.tracking.smoothed import SmoothedFamily

STAGES = 4
_REMEMBERED = 8


class Trainer:
    """Trains on scenarios drawn for the purpose, or on ever more of a trace's tuning rounds.

    On a trace, a network is trained afresh after each quarter of the tuning rounds, and forecasts
    until the next. The last has seen them all, and serves the held-out rounds and the controller.
    """

    def __init__(self, signals: Signals, on_cost: bool) -> None:
        self._signals, self._on_cost = signals, on_cost
        self._trained: dict[str, ExpandingWindow] = {}

    def trained(
        self, family: SmoothedFamily, algorithm: Algorithm, params: Mapping[str, Any]
    ) -> ExpandingWindow:
        """The trained predictor of a setting. The latest few are remembered."""
        key = repr((family.problem, family.setting(params)))
        if key not in self._trained:
            self._trained = dict(list(self._trained.items())[-_REMEMBERED:])
            self._trained[key] = self._train(family, algorithm, params)
        return self._trained[key]

    def _train(
        self, family: SmoothedFamily, algorithm: Algorithm, params: Mapping[str, Any]
    ) -> ExpandingWindow:
        def fitted(episode: Episode, history: History, share: float) -> Predictor:
            fresh: Any = family.predictors.given(history).build(params)
            fresh = replace(fresh, training_steps=max(round(share * fresh.training_steps), 1))
            data = episode.shown, family.scorer(episode).start, episode.outside
            return train(family.problem, algorithm, fresh, *data, on_cost=self._on_cost)

        if family.split.trace is None:
            return ExpandingWindow(predictors=(fitted(self._drawn, self._signals.history, 1.0),))
        untrained, rounds = (
            family.predictors.given(History()).build(params),
            family.split.tuning.rounds,
        )
        later = (fitted(seen, history, seen.rounds / rounds) for seen, history in self._stages)
        refits = tuple(seen.rounds for seen, _ in self._stages)
        return ExpandingWindow(predictors=(untrained, *later), refit_rounds=refits)

    @cached_property
    def _drawn(self) -> Episode:
        return self._signals.for_training()

    @cached_property
    def _stages(self) -> list[tuple[Episode, History]]:
        tuning, history = self._signals.split.tuning, self._signals.history
        assert history.observed is not None
        ends = sorted({max(tuning.rounds * stage // STAGES, 1) for stage in range(1, STAGES + 1)})
        pasts = (replace(history, observed=history.observed[..., :end, :]) for end in ends)
        return [(tuning.until(end), past) for end, past in zip(ends, pasts, strict=True)]
