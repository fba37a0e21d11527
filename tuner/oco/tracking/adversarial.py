"""The worst case of a controller over signals that are built to mislead lookahead."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oco_core.predictors import History
from oco_core.smoothed import adversarial_signals
from tuner.findings import Chart, Interval, Series
from tuner.oco.task import HeldOut, Simulation
from tuner.oco.tracking.base import SmoothedTask
from tuner.oco.tracking.episode import Costs, Episode
from tuner.oco.tracking.keys import AdversarialKeys
from tuner.studyfile.document import StudyFile
from tuner.trial import Params, Result

HELD_OUT_SIZES = (0.7, 1.4)
"""The verdict's traps are the tuning ones, made smaller and larger."""


class AdversarialTask(SmoothedTask):
    """Tunes the worst competitive ratio, or the worst regret, over the family."""

    units = "scenarios"
    metrics = ("regret", "competitive_ratio")

    def __init__(self, file: StudyFile, keys: AdversarialKeys) -> None:
        super().__init__(file)
        file.refuse("noise", "forecast", because="with adversarial signals")
        self.keys = keys
        self.loss_label = f"worst {keys.worst.replace('_', ' ')}"
        zero = torch.zeros(1, 1, len(keys.K or [0]), dtype=torch.float64, device=self.device)
        origin = Episode.of(keys, zero)
        self.names, signals = adversarial_signals(origin.problem, keys.rounds, origin.start[0])
        self.tuning = replace(origin, signal=signals, start=origin.start.expand(len(signals), -1))
        self.read_parts(origin.problem, History(), ["perfect"])

    @cached_property
    def held_out(self) -> Episode:
        centre = self.problem.supply(self.tuning.start[0])
        signal = torch.cat([centre + s * (self.tuning.signal - centre) for s in HELD_OUT_SIZES])
        return replace(
            self.tuning, signal=signal, start=self.tuning.start[0].expand(len(signal), -1)
        )

    def score(self, params: Params, share: float) -> Result:
        traps = self.tuning.until(max(round(self.keys.rounds * share), 2))
        worst = self._worst(traps, self._costs(traps, params))
        return Result(worst.loss, worst.metrics)

    def hold_out(self, params: Mapping[str, Any]) -> HeldOut:
        return self._worst(self.held_out, self._costs(self.held_out, params))

    def saving(self, other: HeldOut, ours: HeldOut) -> Interval:
        """Nothing here is random, so the difference is exact."""
        difference = other.loss - ours.loss
        return Interval(mean=difference, low=difference, high=difference)

    @property
    def judged_on(self) -> str:
        return f"{self.held_out.scenarios} traps of other sizes, {self.keys.rounds:,} rounds each"

    def simulate(self, params: Mapping[str, Any]) -> Simulation:
        decisions = self.roll(self.tuning, params).decisions
        costs = self.tuning.costs(decisions)
        at = int(_measures(self.tuning, costs)[self.keys.worst].argmax())
        metrics = {
            **self._worst(self.tuning, costs).metrics,
            "worst_signal": self.names[at],
            "cost": float(costs.totals[at]),
            "optimal_cost": float(self.tuning.optimum.totals[at]),
            "static_cost": float(self.tuning.static.totals[at]),
        }
        return Simulation(metrics, decisions[at].numpy(force=True))

    def controller(self, params: Mapping[str, Any]) -> None:
        return None

    def charts(self, contenders: Mapping[str, Params]) -> list[Chart]:
        """For each shape of trap, its worst member."""
        shapes = np.array([name.split()[0] for name in self.names] * len(HELD_OUT_SIZES))
        labels, series = list(dict.fromkeys(shapes.tolist())), []
        for key, params in contenders.items():
            measures = _measures(self.held_out, self._costs(self.held_out, params))
            values = measures[self.keys.worst].numpy(force=True)
            series.append(Series.of(key, labels, [values[shapes == s].max() for s in labels]))
        return [
            Chart(
                key="traps",
                title="The worst case of each trap",
                x_label="shape of the signal",
                y_label=self.loss_label,
                kind="bars",
                series=series,
            )
        ]

    def _costs(self, traps: Episode, params: Mapping[str, Any]) -> Costs:
        return traps.costs(self.roll(traps, params).decisions)

    def _worst(self, traps: Episode, costs: Costs) -> HeldOut:
        worst = {name: float(values.max()) for name, values in _measures(traps, costs).items()}
        return HeldOut(np.array([worst[self.keys.worst]]), worst)


def _measures(traps: Episode, costs: Costs) -> dict[str, Tensor]:
    """For each signal. Where even the optimum pays nothing, paying nothing is a ratio of one."""
    ratio = (costs.totals / traps.optimum.totals).nan_to_num(nan=1.0, posinf=torch.inf)
    return {"regret": costs.totals - traps.static.totals, "competitive_ratio": ratio}
