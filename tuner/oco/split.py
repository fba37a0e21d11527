"""Dividing a study's data into what the search sees and what the verdict is judged on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from oco_core.errors import SettingError, SolverError
from oco_core.predictors import Outside
from oco_core.predictors.expanding_window import ExpandingWindow
from oco_core.screen import Screened
from oco_core.subclasses import has_user_code
from tuner.oco.forecast_sources import OfRoundsBefore, OfScenarios, OfStretches

if TYPE_CHECKING:
    from tuner.oco.traces import Trace

MIN_READINGS = 8
"""The fewest scored readings to tune on, and again to judge on."""
FOLD_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class Episode:
    """Scenarios that are played from round one, and scored from round `first` on.

    Attributes:
        signal: (scenarios, rounds, n). A trace is one scenario.
        outside: The exogenous forecasts or hints, if there are any.
        screened: What `oco_core.screen` made of the readings, if they were screened.
    """

    signal: Tensor
    outside: Outside | None = field(default=None, repr=False)
    first: int = 0
    screened: Screened | None = None

    @property
    def shown(self) -> Tensor:
        """What a built-in controller is shown, which may lack readings that it is scored on."""
        return self.signal if self.screened is None else self.screened.seen

    def shown_to(self, *parts: Any) -> Tensor:
        """What is shown to a controller with this algorithm and predictor."""
        if self.screened is None or not any(map(_is_users, parts)):
            return self.shown
        return self.screened.held

    @property
    def scenarios(self) -> int:
        return len(self.signal)

    @property
    def rounds(self) -> int:
        return self.signal.shape[-2]

    @property
    def first_readings(self) -> Tensor:
        """The first reading shown of each series, (scenarios, n); zero if it has none."""
        first = (~self.shown.isnan()).byte().argmax(-2, keepdim=True)
        return self.shown.gather(-2, first)[..., 0, :].nan_to_num()

    @property
    def scored(self) -> Tensor:
        return self.signal[:, self.first :]

    @property
    def scored_rounds(self) -> int:
        return max(self.rounds - self.first, 0)

    def until(self, stop: int) -> Episode:
        """The rounds before `stop`, with nothing of the later ones, not even forecasts of them."""
        if stop >= self.rounds:
            return self
        outside = self.outside and OfRoundsBefore(self.outside, stop)
        return self._cut((slice(None), slice(stop)), outside)

    def prefix(self, share: float) -> Episode:
        """The warm-up and the first `share` of the scored rounds."""
        return self.until(self.first + max(round(share * self.scored_rounds), 1))

    def stretches(self, count: int, scored: int, warm_up: int) -> Episode:
        """Evenly spaced stretches of a trace, as scenarios. The last one ends with the trace.

        Each has `scored` of the scored rounds, and up to `warm_up` unscored rounds before those.
        """
        gap = self.scored_rounds // count
        scored = min(scored, gap)
        firsts = [self.rounds - scored - gap * later for later in reversed(range(count))]
        warm_up = min(warm_up, firsts[0])
        begins = tuple(first - warm_up for first in firsts)
        rounds = torch.tensor(begins)[:, None] + torch.arange(warm_up + scored)
        outside = self.outside and OfStretches(self.outside, begins)
        return replace(self._cut((0, rounds), outside), first=warm_up)

    def select(self, scenarios: int | slice) -> Episode:
        """Some of the scenarios. An integer drops their dimension, as a live controller does."""
        outside = self.outside and OfScenarios(self.outside, scenarios)
        return self._cut(scenarios, outside)

    def _cut(self, index: Any, outside: Outside | None) -> Episode:
        screened = self.screened and Screened(*(each[index] for each in self.screened))
        return Episode(self.signal[index], outside, self.first, screened)


def _is_users(part: Any) -> bool:
    return has_user_code(part.predictors[0] if isinstance(part, ExpandingWindow) else part)


class Split:
    """The tuning data and the held-out data, which share no scored round.

    A trace is tuned on its earlier rounds and judged on the later ones. Generated data is tuned on
    one set of scenarios and judged on a fresh one. Either way a controller is played from round
    one, as it would be in service.

    Args:
        seen: The trace, or the tuning scenarios.
        trace: The user's trace, if its later rounds are to be held out.
        held_out: The share of a trace that is held out.
        warm_up: How many leading rounds are not scored, or a function of the tuning data that says.
        folds: The stretches of a trace that count equally in a trial's value.
        fresh: Draws the verdict's scenarios, or for a trace its forecasts afresh.
        screen: Sets the bad readings of an episode aside.

    Attributes:
        whole: All that `tuner simulate` plays.
    """

    def __init__(
        self,
        seen: Episode,
        *,
        trace: Trace | None = None,
        held_out: float = 0.0,
        warm_up: int | Callable[[Episode], int] = 0,
        folds: int = 1,
        fresh: Callable[[], Episode] | None = None,
        screen: Callable[[Episode], Episode] = lambda episode: episode,
    ) -> None:
        self.trace, self._fresh = trace, fresh or (lambda: self.whole)
        self._folds = folds if trace else 1
        self._border = seen.rounds
        if trace:
            self._border = max(seen.rounds - round(seen.rounds * held_out), 1)
        first = warm_up(seen.until(self._border)) if callable(warm_up) else warm_up
        if first >= seen.rounds:
            raise SettingError(
                f"warm_up = {first} leaves none of the {seen.rounds} rounds to score. Lower it."
            )
        seen = replace(seen, first=first)
        self.whole: Episode = screen(seen)
        # Whether a reading is scored may depend on the next one, which tuning must not see.
        self.tuning = screen(seen.until(self._border)) if trace else self.whole

    @cached_property
    def held_out(self) -> Episode:
        return replace(self._fresh(), first=self._border if self.trace else self.whole.first)

    @property
    def judged_on(self) -> str:
        """The held-out data in words."""
        episode = self.held_out
        if self.trace is None:
            scored = f"{episode.scenarios:,} fresh scenarios of {episode.scored_rounds:,} rounds"
            return scored + f" after a warm-up of {episode.first:,}" * bool(episode.first)
        times = self.trace.times
        since = "" if times is None else f", from {times[episode.first]:%Y-%m-%d %H:%M}"
        return f"the last {episode.scored_rounds:,} rounds of the trace{since}"

    def check_tunable(self) -> None:
        """Refuse a trace that has too few readings to tune on and to judge on."""
        if not self.trace:
            return
        present = ~self.whole.signal[0].isnan().all(-1)
        tuning = int(present[self.whole.first : self._border].sum())
        held_out = int(present[self._border :].sum())
        if min(tuning, held_out) >= MIN_READINGS:
            return
        rounds, gaps = len(present), int((~present).sum())
        if gaps == rounds:
            raise SettingError(
                f"the trace has no readings: all {rounds:,} of its values are missing. Export it "
                "again, or leave it out."
            )
        left = (
            f"{tuning:,} readings to tune on, after a warm-up of {self.whole.first:,}, and "
            f"{held_out:,} to judge on; each needs at least {MIN_READINGS}"
        )
        if min(self._border - self.whole.first, rounds - self._border) >= MIN_READINGS:
            raise SettingError(
                f"the trace has too many gaps. No reading in {gaps:,} of {rounds:,} rounds leaves "
                f"{left}. Choose a period that has readings, with `since` and `until`."
            )
        raise SettingError(
            f"the trace is too short to split. Its {rounds:,} rounds leave {left}. Give a longer "
            "trace, or change held_out or warm_up. `tuner simulate` takes any length."
        )

    def fold_means(self, losses: Tensor) -> list[float]:
        """The mean of `losses` (scenarios, rounds) in each fold that has any."""
        folds = losses.tensor_split(min(self._folds, losses.shape[1]), 1)
        means = [float(mean) for fold in folds if not (mean := fold.nanmean()).isnan()]
        if not means:
            raise SolverError("no round could be scored.")
        return means

    def value(self, losses: Tensor) -> float:
        """A trial's value: the geometric mean of the folds, so that no wild one picks the winner.

        Each is first raised by a hundredth of their mean, or else one fold of no cost would.
        """
        folds = losses.new_tensor(self.fold_means(losses))
        floor = FOLD_FLOOR * folds.mean()
        if len(folds) == 1 or floor == 0:
            return float(folds.mean())
        return float((folds + floor).log().mean().exp() - floor)


def describe_trace(source: Any, trace: Trace) -> dict[str, Any]:
    """A data set's "name", "hash" and "rows", by which a study knows it."""
    name = Path(source).name if isinstance(source, str | Path) else "trace"
    name = trace.columns[0] if source is trace else name
    return {"name": name, "hash": trace.digest, "rows": len(trace.values)}
