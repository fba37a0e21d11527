"""What a tracking verdict rests on, beyond the winner and the default."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from oco_core.errors import OcoError
from oco_core.smoothed import theory
from tuner.findings import number, standing
from tuner.oco.tracking.episode import Costs, Episode
from tuner.trial import Params

if TYPE_CHECKING:
    from tuner.oco.tracking.task import TrackingTask

LOOKAHEAD, ALGORITHM, PREDICTOR = "algorithm.lookahead", "algorithm.kind", "predictor.kind"
LOOKAHEADS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
THEORY_LEADS = 256
FEW_LACKING = 0.2
NEARLY_ALWAYS = 0.9


class Evidence:
    """Held-out rollouts, each made once, and the baselines and remarks that follow from them."""

    def __init__(self, task: TrackingTask) -> None:
        self.task = task
        self._decisions: dict[str, Tensor] = {}
        self._sweeps: dict[str, dict[int, Costs]] = {}

    @property
    def episode(self) -> Episode:
        return self.task.signals.held_out

    def decisions(self, params: Mapping[str, Any]) -> Tensor:
        key = repr(self.task.setting(params))
        if key not in self._decisions:
            self._decisions[key] = self.task.roll(self.episode, params).decisions
        return self._decisions[key]

    def costs(self, params: Mapping[str, Any]) -> Costs:
        return self.episode.costs(self.decisions(params))

    def by_lookahead(self, tuned: Params) -> dict[int, Costs]:
        """The held-out costs of the winner with other lookaheads; none if it has no lookahead."""
        if LOOKAHEAD in tuned and repr(tuned) not in self._sweeps:
            lookaheads = sorted({*LOOKAHEADS, tuned[LOOKAHEAD]})
            self._sweeps[repr(tuned)] = self._sweep(self.episode, tuned, lookaheads)
        return self._sweeps.get(repr(tuned), {})

    def baselines(self, tuned: Params) -> dict[str, tuple[str, Params]]:
        """Each is chosen on the tuning data alone, as the winner was."""
        found = {}
        if LOOKAHEAD in tuned:
            found["lookahead_1"] = ("lookahead 1", {**tuned, LOOKAHEAD: 1})
        kinds = {"least_squares": ("least squares", "least-squares")}
        signals = self.task.signals
        if signals.supplied and (not signals.noise or "corrected" in self.task.predictor.classes):
            kinds["supplied"] = ("forecast as given", "supplied")
            kinds["corrected"] = ("forecast corrected", "corrected")
        for key, (label, kind) in kinds.items():
            plain = {ALGORITHM: "mpc", "algorithm.caution": 1.0, PREDICTOR: kind}
            if swept := self._sweep(signals.tuning, plain, LOOKAHEADS):
                best = min(swept, key=lambda w: self.task.loss(swept[w].rounds))
                setting = self.task.setting({**plain, LOOKAHEAD: best})
                found[key] = (f"{label}, lookahead {best}", setting)
        return found

    def remarks(self, tuned: Params) -> list[str]:
        found = [
            self._coverage(),
            self._bounds(tuned),
            self._ties(tuned),
            self._folds(tuned),
            self._theory_in_words(tuned),
        ]
        if self.task.predictor.build(tuned).outside == "future":
            found.append("The predictor reads the future: live, it must be given the true values.")
        if self.task.keys.tune_on == "forecast-error":
            found.append("The search minimised forecast error; the verdict is on control cost.")
        return [remark for remark in found if remark]

    def figures(self, tuned: Params) -> dict[str, Any]:
        noise, figures = self.task.signals.noise, dict[str, Any]()
        if self.episode.scenarios > 1:
            figures["excess_per_round"] = theory.spread(self.excess(self.costs(tuned)))._asdict()
        if numbers := self._theory(tuned):
            figures["theory"] = numbers
        if noise is not None and noise.diagnostics:
            figures["noise"] = noise.diagnostics
        return figures

    def excess(self, costs: Costs) -> Tensor:
        """The cost per round above the offline optimum's, (scenarios,)."""
        return (costs.rounds - self.episode.optimum.rounds).mean(1)

    def bound(self, leads: int) -> Tensor | None:
        """V(1), ..., V(leads) for the noise model's own forecasts, where that is proved."""
        noise = self.task.signals.noise
        if noise is None or not (noise.model.efficient and theory.has_bound(self.task.problem)):
            return None
        covariances = noise.model.error_covariances(min(leads, noise.model.leads or leads))
        return theory.afhc_bound(self.task.problem, covariances)

    def _sweep(
        self, episode: Episode, params: Params, lookaheads: Sequence[int]
    ) -> dict[int, Costs]:
        try:
            with self.task.own_code():
                algorithm: Any = self.task.algorithm.build(params)
                algorithms = [replace(algorithm, lookahead=w) for w in lookaheads]
                costs = episode.sweep(algorithms, self.task.predictor.build(params))
                return dict(zip(lookaheads, costs, strict=True))
        except OcoError:
            return {}

    def _coverage(self) -> str:
        """Whether the user's forecasts reach the rounds on which they are judged."""
        episode = self.episode
        if self.task.signals.noise or episode.outside is None:
            return ""
        lacking = episode.outside(episode.first, episode.rounds, 1).isnan().flatten(2).all(2)
        if (share := float(lacking.double().mean())) < FEW_LACKING:
            return ""
        return (
            f"Your forecasts cover only {1 - share:.0%} of the held-out rounds, so the verdict "
            "says little about them. Set `until` in [problem] to where they end."
        )

    def _bounds(self, tuned: Params) -> str:
        """Whether a bound leaves the settings nothing to decide, as one in the wrong units does."""
        actions = self.decisions(tuned)[:, self.episode.first :]
        for key in ("lower", "upper"):
            if (bound := getattr(self.task.keys, key)) is None:
                continue
            share = float((actions == actions.new_tensor(bound)).all(-1).double().mean())
            if share >= NEARLY_ALWAYS:
                return (
                    f"The action sits at {key} = {bound} in {share:.0%} of the held-out rounds, so "
                    "no setting matters much. Check the bound against the size of the signal."
                )
        return ""

    def _ties(self, tuned: Params) -> str:
        """The unbroken run of lookaheads about the winner's that it cannot be told from."""
        swept = {w: self.task.judged(costs) for w, costs in self.by_lookahead(tuned).items()}
        if not swept:
            return ""
        ours, lookaheads = swept[tuned[LOOKAHEAD]], list(swept)
        savings = [self.task.saving(swept[w], ours) for w in lookaheads]
        ties = [standing(saving, ours.loss) == "tied" for saving in savings]
        low = high = lookaheads.index(tuned[LOOKAHEAD])
        while low > 0 and ties[low - 1]:
            low -= 1
        while high + 1 < len(ties) and ties[high + 1]:
            high += 1
        if low == high:
            return ""
        return f"With the rest as tuned, lookaheads {lookaheads[low]} to {lookaheads[high]} tie."

    def _folds(self, tuned: Params) -> str:
        outcomes = self.task.measure([tuned, {}]) if self.task.signals.trace else []
        folds = [
            [value for name, value in outcome.metrics.items() if name.startswith("fold_")]
            for outcome in outcomes
            if not isinstance(outcome, Exception)
        ]
        if len(folds) < 2 or not folds[0] or folds[0] == folds[1]:
            return ""
        ahead = sum(ours < theirs for ours, theirs in zip(*folds, strict=True))
        return f"In tuning the winner beat the default in {ahead} of {len(folds[0])} time folds."

    def _theory(self, tuned: Params) -> dict[str, float]:
        noise, lookahead = self.task.signals.noise, tuned.get(LOOKAHEAD, 1)
        if noise is None or not noise.model.covariance.any():
            return {}
        numbers = {}
        # A shock that moves the signal is beyond any forecast. Jitter and bias could be undone,
        # and so could errors about a fixed truth, which its own past may foretell.
        if not noise.base_is_truth:
            shock = noise.model.covariance[None]
            numbers["lower_bound"] = theory.lower_bound(self.task.problem, shock)
        bound = self.bound(max(THEORY_LEADS, lookahead))
        if bound is not None and lookahead <= len(bound):
            numbers["afhc_bound"] = float(bound[lookahead - 1])
            numbers["best_lookahead"] = int(bound.argmin()) + 1
            numbers["least_afhc_bound"] = float(bound.min())
        return numbers

    def _theory_in_words(self, tuned: Params) -> str:
        numbers, sentences = self._theory(tuned), []
        if "lower_bound" in numbers:
            sentences.append(
                "Under this noise model no online algorithm can expect to pay less than "
                f"{number(numbers['lower_bound'])} a round in all; the winner pays "
                f"{number(float(self.costs(tuned).rounds.mean()))}."
            )
        if "afhc_bound" in numbers:
            best = numbers["best_lookahead"]
            least = "still falls at" if best >= THEORY_LEADS else "is least at"
            sentences.append(
                "The winner's excess over the offline optimum is "
                f"{number(float(self.excess(self.costs(tuned)).mean()))} a round. For AFHC on the "
                "model's own forecasts, with caution 1, the theory bounds the excess by "
                f"V({tuned.get(LOOKAHEAD, 1)}) = "
                f"{number(numbers['afhc_bound'])}; V {least} lookahead {best}."
            )
        return " ".join(sentences)
