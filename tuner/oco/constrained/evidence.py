"""The remarks, figures and charts of a verdict on long-term constraints."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from oco_core.constrained.algorithms.base import reads_hints
from tuner.findings import Chart, Series, number
from tuner.oco.constrained.family import ConstrainedFamily
from tuner.oco.evidence import Evidence, HeldOut
from tuner.oco.family import Score
from tuner.trial import Params

MAX_LISTED = 8  # The most constraints that one sentence names.


class ConstrainedEvidence(Evidence[ConstrainedFamily]):
    def summarised(self, score: Score) -> HeldOut:
        """Leave out the measures of violation that say nothing of this problem."""
        idle = {"violation", "worst_violation"} if self.family.problem.on_average else set()
        if not self.family.names:
            idle = {name for name in score.metrics if "violation" in name}
        metrics = {name: value for name, value in score.metrics.items() if name not in idle}
        return super().summarised(replace(score, metrics=metrics))

    def remarks(self, tuned: Params) -> list[str]:
        """What the goal charges, and what each budget is worth."""
        family, own = self.family, self._own(tuned)[0]
        prices, worth = family.prices, self._shadow_prices_per_round
        if not family.names:
            return own
        if self.family.keys.violation_price is not None:
            charge = f"{number(float(prices[0]))} a unit, as violation_price says"
        else:
            charge = f"a price high enough that cheating does not pay ({self._listed(prices)})"
        return [
            *own,
            f"Charged {family.regret} is {family.regret} plus {self._violation} at {charge}.",
            "One more unit of a limit would save the best fixed action, per round: "
            f"{self._listed(worth)}."
            if worth.any()
            else "No constraint binds the best fixed action, so more of any budget is worth "
            "nothing to it.",
        ]

    def figures(self, tuned: Params) -> dict[str, Any]:
        family = self.family
        shadow_prices = family.scorer(self.episode).shadow_prices
        figures = {
            "shadow_prices": dict(zip(family.names, shadow_prices.tolist(), strict=False)),
            "violation_prices": dict(zip(family.names, family.prices.tolist(), strict=False)),
        }
        a = family.problem.hint_quality
        if a is not None and reads_hints(type(family.algorithms.build(tuned))):
            figures["theory_exponents"] = {"regret": (1 - a) / 2, "violation": (1 + a) / 4}
        return figures | self._own(tuned)[1]

    def charts(self, contenders: Mapping[str, Params]) -> list[Chart]:
        """Cumulative regret and violation, the spread over scenarios, and the shadow prices."""
        scorer, names = self.family.scorer(self.episode), self.family.names
        played = {key: scorer.by_round(self.decisions(p)) for key, p in contenders.items()}
        losses = {key: self.score(params).losses for key, params in contenders.items()}
        regret = self.cumulative(
            "cumulative_regret",
            f"Cumulative {self.family.regret}",
            f"{self.family.regret} so far",
            {key: rounds.regret for key, rounds in played.items()},
            "Cost less that of the best feasible actions within the path length."
            if scorer.dynamic
            else "Below zero, it has so far cost less than the best fixed action.",
        )
        violation = self.cumulative(
            "cumulative_violation",
            "Cumulative violation",
            "violation so far",
            {key: rounds.excess.sum(-1) for key, rounds in played.items()},
            "Net: slack makes up for excess. A limit that holds on average is left out."
            if self.family.problem.on_average
            else "Clipped: slack in one round does not make up for excess in another.",
        )
        spread = self.spread("scenario_spread", self.family.loss_label, losses)
        worth = Chart(
            key="shadow_prices",
            kind="bars",
            title="Shadow prices",
            x_label="constraint",
            y_label="saving per round, per unit of the limit",
            series=[
                Series.of(
                    "best fixed action", names, self._shadow_prices_per_round.tolist()[: len(names)]
                )
            ],
            caption="What one more unit of a limit saves the best fixed action, if it binds.",
        )
        return [regret, violation, *spread, worth] if names else [regret, *spread]

    @property
    def _violation(self) -> str:
        return "net violation" if self.family.problem.on_average else "clipped violation"

    def _own(self, tuned: Params) -> tuple[list[str], dict[str, Any]]:
        """The remarks and figures of the kind of problem."""
        decisions = self.decisions(tuned)[:, self.episode.first :]
        return self.family.keys.findings(self.family.problem, self.episode.scored, decisions)

    @property
    def _shadow_prices_per_round(self) -> Tensor:
        return self.family.scorer(self.episode).shadow_prices / self.episode.scored_rounds

    def _listed(self, values: Tensor) -> str:
        pairs = sorted(zip(self.family.names, values.tolist(), strict=True), key=lambda p: -p[1])
        more = f", and {len(pairs) - MAX_LISTED} more" if len(pairs) > MAX_LISTED else ""
        return ", ".join(f"{name}: {number(value)}" for name, value in pairs[:MAX_LISTED]) + more
