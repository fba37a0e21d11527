"""A capacity study's verdict, in the operator's own units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oco_core.capacity import best_constant
from oco_core.capacity.algorithms.planning import MPC
from oco_core.errors import OcoError
from oco_core.hyper import hypers
from tuner.findings import MAX_POINTS, Chart, Series, number
from tuner.oco.capacity.family import CapacityFamily
from tuner.oco.evidence import Evidence
from tuner.oco.headlines import Comparison, name_of
from tuner.trial import Params

RATES = (0.1, 0.03, 0.01, 0.003, 0.001, 0.0001)
FEWEST_SHORTS = 2
"""A service level is shown only if it allows this many short rounds in the tuning data."""


class CapacityEvidence(Evidence[CapacityFamily]):
    def __init__(self, family: CapacityFamily) -> None:
        super().__init__(family)
        self._levels: dict[str, list[dict[str, float]]] = {}
        seconds = family.round_seconds
        self._period, self._rounds = ("day", 86_400 / seconds) if seconds else ("round", 1.0)

    def argument(self, comparison: Comparison) -> str:
        ours, rival = self.hold_out(comparison.ours.params), name_of(comparison.other)
        text = f"On held-out data it costs {number(ours.loss * self._rounds)} a {self._period}"
        text += f" and is short in {ours.metrics['shortfall_rate']:.2%} of rounds"
        if limit := self.family.problem.max_shortfall_rate:
            text += f", {'above' if ours.flaw else 'within'} the limit of {100 * limit:.4g}%"
        if (saving := comparison.saving) is None:
            return f"{text}."
        sign, way = (1, "less") if saving.mean >= 0 else (-1, "more")
        mean, *ends = (sign * self._rounds * v for v in (saving.mean, saving.low, saving.high))
        low, high = map(number, sorted(ends))
        theirs = self.hold_out(comparison.other.params).metrics["shortfall_rate"]
        share = f", or {abs(saving.mean) / comparison.loss:.1%}," if comparison.loss else ""
        return (
            f"{text}. That is {number(mean)} a {self._period} {way} (95% interval {low} to {high})"
            f"{share} than {rival}, which is short in {theirs:.2%}."
        )

    def remarks(self, chosen: Params) -> list[str]:
        found = [self.family.signals.set_aside]
        limit, outcome = self.family.problem.max_shortfall_rate, self.hold_out(chosen)
        if limit and limit * self.family.split.tuning.scored[..., 0].numel() < FEWEST_SHORTS:
            found.append("The trace is too short to test so strict a service level. Add rounds.")
        elif limit and outcome.flaw:
            allowed = limit * outcome.metrics["rounds_short"] / outcome.metrics["shortfall_rate"]
            found.append(
                f"{number(outcome.metrics['rounds_short'])} held-out rounds were short, where the "
                f"limit allows {number(allowed)}. A service level holds only in the long run; for "
                "a wider margin, lower max_shortfall_rate."
            )
        return [remark for remark in found if remark]

    def figures(self, chosen: Params) -> dict[str, Any]:
        levels = self._by_service_level(chosen)
        name = f"cost_per_{self._period}_by_max_shortfall_rate"
        return {name: {f"{row['rate']:g}": row["cost"] for row in levels}} if levels else {}

    def charts(self, contenders: Mapping[str, Params]) -> list[Chart]:
        chosen = next(iter(contenders.values()))
        costs = {key: self.score(params).losses for key, params in contenders.items()}
        return [
            self._load_chart(contenders),
            *self._service_chart(chosen),
            self.cumulative("cumulative_cost", "Cumulative cost", "cost so far", costs),
        ]

    def _load_chart(self, contenders: Mapping[str, Params]) -> Chart:
        """Round by round, since thinning would hide the short ones."""
        family, episode = self.family, self.episode
        length = min(max(4 * family.signals.history.short_season, 200), MAX_POINTS)
        shown = range(episode.first, min(episode.first + length, episode.rounds))
        curves = {"load": episode.signal[0]}
        rivals = [key for key in list(contenders)[1:] if key not in ("tuned", "default")]
        for key in (next(iter(contenders)), *rivals[:1]):
            serving = family.problem.serving(self.decisions(contenders[key]), family.start(episode))
            curves[self.label(key)] = family.problem.unit_capacity * serving[0]
        places, x_label = self.places(shown)
        return Chart(
            key="capacity",
            title="Load against capacity",
            x_label=x_label,
            y_label=f"{family.trace.columns[0] if family.trace else 'load'}",
            series=[
                Series.of(name, places, y[shown, 0].numpy(force=True)) for name, y in curves.items()
            ],
            caption=f"The first {len(shown)} held-out rounds. Units that are booting do not count.",
        )

    def _service_chart(self, chosen: Params) -> list[Chart]:
        if len(levels := self._by_service_level(chosen)) < 2:
            return []
        places, limit = (
            [100 * row["rate"] for row in levels],
            self.family.problem.max_shortfall_rate,
        )
        measured = ", ".join(f"{row['short']:.2%}" for row in reversed(levels))
        chart = Chart(
            key="service_level",
            title="Cost against service level",
            x_label="rounds that may be short (%)",
            y_label=f"cost a {self._period}",
            series=[
                Series.of(label, places, [row[key] for row in levels])
                for label, key in (("mpc", "cost"), ("constant", "constant"))
            ],
            caption=f"On the held-out data. From the left, MPC was short in {measured} of rounds.",
            log_x=True,
            marks={"your limit": 100 * limit} if limit else {},
        )
        return [chart]

    def _by_service_level(self, chosen: Params) -> list[dict[str, float]]:
        """What MPC, with the chosen settings, and a constant cost under other service levels."""
        family, episode, tuning = self.family, self.episode, self.family.split.tuning.scored
        if repr(chosen) in self._levels:
            return self._levels[repr(chosen)]
        plans = isinstance(family.algorithms.build(chosen), MPC)
        own = {f"algorithm.{name}" for name in hypers(MPC)}
        params = {k: v for k, v in chosen.items() if plans and (k in own or "predictor." in k)}
        rates = {*RATES, family.problem.max_shortfall_rate or RATES[0]}
        rows = self._levels[repr(chosen)] = []
        for rate in sorted((r for r in rates if r * tuning.numel() >= FEWEST_SHORTS), reverse=True):
            other = family.planning_for(replace(family.problem, max_shortfall_rate=rate))
            constant = {
                "algorithm.kind": "constant",
                "algorithm.units": best_constant(other.problem, tuning),
            }
            try:
                planned, fixed = (
                    family.score(episode, other.decisions(setting, episode))
                    for setting in (params | {"algorithm.kind": "mpc"}, constant)
                )
            except OcoError:
                continue
            cost, constant_cost = (self._rounds * float(s.losses.mean()) for s in (planned, fixed))
            short = planned.metrics["shortfall_rate"]
            rows.append({"rate": rate, "cost": cost, "short": short, "constant": constant_cost})
        return rows
