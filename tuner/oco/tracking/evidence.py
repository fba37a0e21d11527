"""The remarks, figures and charts of a tracking study's verdict."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from oco_core.errors import OcoError
from oco_core.smoothed.theory import spread
from tuner.findings import MAX_POINTS, Chart, Series, SeriesRow, standing
from tuner.intervals import mean_interval, within
from tuner.oco.evidence import Evidence, HeldOut
from tuner.oco.tracking import theory
from tuner.oco.tracking.family import LOOKAHEAD, LOOKAHEADS, TrackingFamily
from tuner.oco.tracking.scoring import Costs
from tuner.trial import Params

FEW_LACKING = 0.2
NEARLY_ALWAYS = 0.9
FEWEST_SHOWN = 120
SEASONS_SHOWN = 4


class TrackingEvidence(Evidence[TrackingFamily]):
    def __init__(self, family: TrackingFamily) -> None:
        super().__init__(family)
        self._scorer = family.scorer(self.episode)
        self._sample = family.scorer(family.sampled(self.episode))
        self._noise = family.signals.noise
        self._sweeps: dict[str, dict[int, Costs]] = {}

    def hold_out(self, params: Mapping[str, Any]) -> HeldOut:
        """Add the forecast error, if the study is tuned on it or says over which leads."""
        outcome, keys = super().hold_out(params), self.family.keys
        if keys.tune_on != "forecast-error" and not keys.forecast_leads:
            return outcome
        error = float(self.family.forecast_errors(params, self.episode).nanmean())
        return replace(outcome, metrics=outcome.metrics | {"forecast_error": error})

    def remarks(self, chosen: Params) -> list[str]:
        lookahead, losses = chosen.get(LOOKAHEAD, 1), self.score(chosen).losses
        bounds = theory.bounds(self.family.problem, self._noise, lookahead)
        cost, excess = float(losses.mean()), float(self._excess(losses).mean())
        found = [
            self.family.signals.set_aside,
            self._forecast_coverage(),
            self._binding_bound(chosen),
            self._tied_lookaheads(chosen),
            self._folds_won(chosen),
            theory.in_words(bounds, lookahead, cost, excess),
        ]
        if self.family.predictors.build(chosen).outside == "future":
            found.append("The predictor reads the future: live, it must be given the true values.")
        if self.family.keys.tune_on == "forecast-error":
            found.append("The search minimised forecast error; the verdict is on control cost.")
        return [remark for remark in found if remark]

    def figures(self, chosen: Params) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        if self.episode.scenarios > 1:
            excess = self._excess(self.score(chosen).losses).mean(1)
            figures["excess_per_round"] = spread(excess)._asdict()
        if bounds := theory.bounds(self.family.problem, self._noise, chosen.get(LOOKAHEAD, 1)):
            figures["theory"] = bounds
        if self._noise is not None and self._noise.diagnostics:
            figures["noise"] = self._noise.diagnostics
        return figures

    def by_series(self, ours: Params, rival: Params | None) -> list[SeriesRow]:
        problem, trace, episode = self.family.problem, self.family.split.trace, self.episode
        if rival is None or trace is None or len(trace.columns) < 2 or problem.K is not None:
            return []

        def costs(params: Params) -> np.ndarray:
            """Those of each series by round, with the series as lanes of a scalar problem."""
            decisions = self.decisions(params)[:, episode.first - 1 :].mT.unsqueeze(-1)
            signal = episode.scored.mT.unsqueeze(-1)
            hitting, switching = problem.round_costs(
                decisions[:, :, 1:], signal, decisions[:, :, 0]
            )
            return (hitting + switching).mean(0).numpy(force=True)

        return [
            SeriesRow(
                name=name,
                loss=own.mean(),
                rival_loss=other.mean(),
                saving=within(mean_interval(other - own, serial=True), -own.mean(), other.mean()),
            )
            for name, own, other in zip(trace.columns, costs(ours), costs(rival), strict=True)
        ]

    def charts(self, contenders: Mapping[str, Params]) -> list[Chart]:
        chosen = next(iter(contenders.values()))
        excess = {key: self._excess(self.score(p).losses) for key, p in contenders.items()}
        title = "Cumulative cost above the offline optimum"
        return [
            self._decisions_chart(chosen),
            self.cumulative("cumulative_excess", title, "extra cost so far", excess),
            *([self._lookahead_chart(chosen)] if self._by_lookahead(chosen) else []),
            *self.spread("spread", "cost per round above the optimum", excess),
        ]

    def _excess(self, losses: Tensor) -> Tensor:
        """The cost of each round above the offline optimum's."""
        return losses - self._scorer.optimum.rounds

    def _by_lookahead(self, chosen: Params) -> dict[int, Costs]:
        """The held-out costs of the winner with other lookaheads; none if it has no lookahead."""
        if LOOKAHEAD in chosen and repr(chosen) not in self._sweeps:
            lookaheads = sorted({*LOOKAHEADS, chosen[LOOKAHEAD]})
            episode = self._sample.episode
            self._sweeps[repr(chosen)] = self.family.by_lookahead(episode, chosen, lookaheads)
        return self._sweeps.get(repr(chosen), {})

    def _forecast_coverage(self) -> str:
        """Whether the user's forecasts reach the rounds on which they are judged."""
        episode = self.episode
        if self._noise or episode.outside is None:
            return ""
        lacking = episode.outside(episode.first, episode.rounds, 1).isnan().flatten(2).all(2)
        if (share := float(lacking.double().mean())) < FEW_LACKING:
            return ""
        return (
            f"Your forecasts cover only {1 - share:.0%} of the held-out rounds, so the verdict "
            "says little about them. Set `until` in [problem] to where they end."
        )

    def _binding_bound(self, chosen: Params) -> str:
        """Whether a bound leaves the settings nothing to decide, as one in the wrong units does."""
        actions = self.decisions(chosen)[:, self.episode.first :]
        for key in ("lower", "upper"):
            if (bound := getattr(self.family.keys, key)) is None:
                continue
            share = float((actions == actions.new_tensor(bound)).all(-1).double().mean())
            if share >= NEARLY_ALWAYS:
                return (
                    f"The action sits at {key} = {bound} in {share:.0%} of the held-out rounds, so "
                    "no setting matters much. Check the bound against the size of the signal."
                )
        return ""

    def _tied_lookaheads(self, chosen: Params) -> str:
        """The unbroken run of lookaheads about the winner's that it cannot be told from."""
        costs = self._by_lookahead(chosen)
        swept = {w: self.summarised(self._sample.score(each)) for w, each in costs.items()}
        if not swept:
            return ""
        ours, lookaheads = swept[chosen[LOOKAHEAD]], list(swept)
        ties = [standing(self.saving(swept[w], ours), ours.loss) == "tied" for w in lookaheads]
        low = high = lookaheads.index(chosen[LOOKAHEAD])
        while low > 0 and ties[low - 1]:
            low -= 1
        while high + 1 < len(ties) and ties[high + 1]:
            high += 1
        if low == high:
            return ""
        tie = f"With the rest unchanged, lookaheads {lookaheads[low]} to {lookaheads[high]} tie"
        return f"{tie}." if self._sample is self._scorer else f"{tie} on {self._sampled_rounds}."

    @property
    def _sampled_rounds(self) -> str:
        if self._sample is self._scorer:
            return "the held-out data"
        sample = self._sample.episode
        return f"a sample of {sample.scenarios * sample.scored_rounds:,} held-out rounds"

    def _folds_won(self, chosen: Params) -> str:
        split, folds = self.family.split, []
        with suppress(OcoError):
            settings = (chosen, {}) if split.trace else ()
            folds = [split.fold_means(self.on_tuning_data.score(p).losses) for p in settings]
        if not folds or len(folds[0]) < 2 or folds[0] == folds[1]:
            return ""
        ahead = sum(ours < theirs for ours, theirs in zip(*folds, strict=True))
        return f"It beat the default in {ahead} of {len(folds[0])} stretches of the tuning rounds."

    def _decisions_chart(self, chosen: Params) -> Chart:
        """A few seasons, round by round, since thinning would hide what the controller does."""
        family, episode = self.family, self.episode
        length = max(SEASONS_SHOWN * family.signals.history.short_season, FEWEST_SHOWN)
        shown = slice(episode.first, min(episode.first + min(length, MAX_POINTS), episode.rounds))
        opening = family.scorer(episode.until(shown.stop).select(0))
        actions = family.problem.in_effect(self.decisions(chosen), self._scorer.start)
        is_scaled = family.problem.K is not None
        curves = {
            "signal": episode.signal[0, shown],
            "forecast, a round ahead": opening.forecasts(family.build(chosen)[1], 1)[shown, 0],
            "supply" if is_scaled else "decision": family.problem.supply(actions[0, shown]),
        }
        places, x_label = self.places(range(shown.start, shown.stop))
        name = family.trace.columns[0] if family.trace else "value"
        first = " of the first coordinate" if episode.signal.shape[-1] > 1 else ""
        scaled = " Supply is the decision in the signal's units." * is_scaled
        return Chart(
            key="decisions",
            title="Signal, forecast and decisions",
            x_label=x_label,
            y_label=name,
            series=[
                Series.of(label, places, y[:, 0].numpy(force=True)) for label, y in curves.items()
            ],
            caption=f"The first {len(places)} held-out rounds{first}.{scaled}",
        )

    def _lookahead_chart(self, chosen: Params) -> Chart:
        swept, least = self._by_lookahead(chosen), self._sample.optimum.rounds
        excess = [float((costs.rounds - least).mean()) for costs in swept.values()]
        series = [Series.of(f"{chosen['algorithm.kind']}, measured", list(swept), excess)]
        marks = {"recommended": float(chosen[LOOKAHEAD])}
        if (bound := theory.afhc_bounds(self.family.problem, self._noise, max(swept))) is not None:
            series.append(
                Series.of("theory's bound for AFHC", np.arange(len(bound)) + 1, bound.tolist())
            )
            if (best := int(bound.argmin()) + 1) < len(bound):
                marks["theory's best"] = float(best)
        return Chart(
            key="lookahead",
            title="Cost against lookahead",
            x_label="lookahead (rounds)",
            y_label="cost per round above the optimum",
            series=series,
            caption=f"On {self._sampled_rounds}, with the rest of the setting unchanged.",
            log_x=True,
            marks=marks,
        )
