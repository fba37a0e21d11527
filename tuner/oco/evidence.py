"""Held-out rollouts, and what a verdict says and draws of them beside its table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from torch import Tensor

from oco_core.errors import OcoError, SolverError
from tuner.findings import Chart, Interval, Series, SeriesRow
from tuner.intervals import is_steady, mean_interval, within
from tuner.oco.family import Contender, Family, Score
from tuner.oco.headlines import Comparison, against_rival
from tuner.oco.split import Episode
from tuner.trial import Params

F = TypeVar("F", bound=Family)


@dataclass(frozen=True)
class HeldOut:
    """How one contender did on data that the search never saw.

    Attributes:
        losses: One for each round of a trace, or else for each scenario.
        earlier: Those of a trace's tuning rounds, which only help to size an interval.
    """

    losses: np.ndarray
    metrics: dict[str, float] = field(default_factory=dict)
    flaw: str = ""
    earlier: np.ndarray | None = None

    @property
    def loss(self) -> float:
        return float(self.losses.mean())


class Evidence(Generic[F]):
    """Runs settings on the held-out data, each once.

    A family needs no subclass. One adds remarks, named figures and charts of its own.
    """

    def __init__(self, family: F, episode: Episode | None = None) -> None:
        self.family = family
        self.episode = episode or family.split.held_out
        self._decisions: dict[str, Tensor] = {}

    def decisions(self, params: Mapping[str, Any]) -> Tensor:
        """What a setting decides. Raises SolverError if it diverges."""
        key = self._key(params)
        if key not in self._decisions:
            self._decisions[key] = self.family.decisions(params, self.episode)
        return self._decisions[key]

    @cached_property
    def on_tuning_data(self) -> Evidence[F]:
        """The same settings, on the data that the search saw."""
        return _TuningEvidence(self)

    def _key(self, params: Mapping[str, Any]) -> str:
        return repr((self.family.setting(params), params.get("problem")))

    def score(self, params: Mapping[str, Any]) -> Score:
        return self.family.score(self.episode, self.decisions(params))

    def hold_out(self, params: Mapping[str, Any]) -> HeldOut:
        outcome, split = self.summarised(self.score(params)), self.family.split
        if split.trace is None or self.episode is split.tuning:
            return outcome
        decisions = self.decisions(params)[:1, : split.tuning.rounds]
        earlier = self.summarised(self.family.score(self._earlier, decisions))
        return replace(outcome, earlier=earlier.losses)

    @cached_property
    def _earlier(self) -> Episode:
        tuning = self.family.split.tuning
        return tuning if tuning.scenarios == 1 else tuning.select(slice(1))

    def enter(self, contender: Contender) -> HeldOut:
        """`hold_out`, also for a contender that plans for other costs or limits."""
        if contender.family:
            decisions = contender.family.decisions(contender.params, self.episode)
            if not self.family.allows(decisions):
                raise SolverError("its decisions break a limit of this study.")
            self._decisions[self._key(contender.params)] = decisions
        return self.hold_out(contender.params)

    @cached_property
    def hindsight(self) -> dict[str, tuple[str, Score]]:
        return self.family.hindsight(self.episode)

    @property
    def least(self) -> float | None:
        """The loss that no contender can go below, if it is known."""
        optimum = self.hindsight.get("optimum")
        return float(optimum[1].losses.mean()) if optimum else None

    def summarised(self, score: Score) -> HeldOut:
        """A score by round for a trace, and by scenario otherwise."""
        losses = score.losses.mean(0 if self.family.split.trace else 1)
        losses = losses.where(losses.abs() > score.resolution, 0.0)
        return HeldOut(losses.numpy(force=True), score.metrics, score.flaw)

    def saving(self, other: HeldOut, ours: HeldOut) -> Interval:
        """How much lower `ours` is than `other`, with a paired 95% interval."""
        if not self.family.random:
            difference = other.loss - ours.loss
            return Interval(mean=difference, low=difference, high=difference)
        serial = self.family.split.trace is not None
        if other.earlier is None or ours.earlier is None:
            return mean_interval(other.losses - ours.losses, serial=serial)
        earlier = other.earlier - ours.earlier
        found = mean_interval(other.losses - ours.losses, serial=serial, earlier=earlier)
        # Where a few bursts make up the cost, these rounds' optimum does not bound the long run.
        both = np.append(other.earlier + ours.earlier, other.losses + ours.losses)
        if self.least is None or not is_steady(both):
            return found
        least = 0.0 if ours.flaw or other.flaw else self.least  # The optimum keeps every limit.
        return within(found, least - ours.loss, other.loss - least)

    def by_series(self, ours: Params, rival: Params | None) -> list[SeriesRow]:
        """How each series does, if there are several and each has a cost of its own."""
        return []

    @property
    def judged_on(self) -> str:
        """The held-out data in words, such as "64 fresh scenarios of 480 rounds"."""
        return self.family.split.judged_on

    def argument(self, comparison: Comparison) -> str:
        """Why to deploy the recommendation, given how it compares with its rival."""
        return against_rival(comparison)

    def remarks(self, chosen: Params) -> list[str]:
        """What else the verdict should say, given the setting to deploy."""
        return []

    def figures(self, chosen: Params) -> dict[str, Any]:
        """Other named results, such as shadow prices."""
        return {}

    def charts(self, contenders: Mapping[str, Params]) -> list[Chart]:
        """Pictures of the held-out data. The first of `contenders` is the one to deploy."""
        losses = {key: self.score(params).losses for key, params in contenders.items()}
        return [self.cumulative("cumulative_loss", "Cumulative loss", "loss so far", losses)]

    def cumulative(
        self, key: str, title: str, y_label: str, values: Mapping[str, Tensor], caption: str = ""
    ) -> Chart:
        """A chart of the running sums of each contender's values (scenarios, scored rounds)."""
        rounds = np.arange(self.episode.first, self.episode.rounds) + 1
        sums = {name: each.mean(0).cumsum(0).numpy(force=True) for name, each in values.items()}
        series = [Series.of(self.label(name), rounds, y) for name, y in sums.items()]
        places, _ = self.places([at - 1 for at in series[0].x])
        return Chart(
            key=key,
            title=title,
            x_label=self.round_label,
            y_label=y_label + (", mean of scenarios" if self.episode.scenarios > 1 else ""),
            series=series,
            times=[place for place in places if isinstance(place, str)],
            caption=caption,
            stepped=True,
        )

    def spread(self, key: str, y_label: str, values: Mapping[str, Tensor]) -> list[Chart]:
        """A chart of how the mean of each contender's values varies among the scenarios."""
        if self.episode.scenarios == 1:
            return []
        means = {
            name: each.mean(1).sort().values.numpy(force=True) for name, each in values.items()
        }
        series = [Series.of(self.label(name), [], y) for name, y in means.items()]
        title = "Spread across fresh scenarios"
        return [
            Chart(
                key=key,
                kind="spread",
                title=title,
                x_label="controller",
                y_label=y_label,
                series=series,
            )
        ]

    def label(self, key: str) -> str:
        """What a chart calls a contender."""
        return self.family.default_label if key == "default" else key.replace("_", " ")

    def places(self, rounds: Sequence[int]) -> tuple[list[Any], str]:
        """Where some rounds lie on a chart's axis, as dates if they have any, and its label."""
        trace = self.family.split.trace
        if trace is None or trace.times is None:
            return [at + 1 for at in rounds], self.round_label
        return [trace.times[at].isoformat() for at in rounds], "time"

    @property
    def round_label(self) -> str:
        """The label of an axis of rounds."""
        trace = self.family.split.trace
        if not (trace and trace.step):
            return "round"
        seconds = trace.step.total_seconds()
        units = (("d", 86_400), ("h", 3_600), ("min", 60))
        unit, size = next((pair for pair in units if seconds % pair[1] == 0), ("s", 1))
        return f"round (each {seconds / size:g} {unit})"


class _TuningEvidence(Evidence[F]):
    """A trace's held-out rollouts begin with its tuning rounds, so those are not played twice."""

    def __init__(self, held_out: Evidence[F]) -> None:
        super().__init__(held_out.family, held_out.family.split.tuning)
        self._held_out = held_out

    def decisions(self, params: Mapping[str, Any]) -> Tensor:
        family, whole = self.family, self._held_out.episode
        # Outside forecasts, or a user's own class, could bring a later round to bear on these.
        if whole.signal is family.split.whole.signal and family.split.trace:
            with suppress(OcoError):
                is_causal = whole.outside is None and family.build(params)[1].outside == "none"
                if is_causal and not family.users_files:
                    return self._held_out.decisions(params)[:, : self.episode.rounds]
        return super().decisions(params)
