"""The pictures of a tracking study's held-out data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from tuner.findings import MAX_POINTS, Chart, Series
from tuner.oco.tracking.evidence import LOOKAHEAD
from tuner.trial import Params

if TYPE_CHECKING:
    from tuner.oco.tracking.task import TrackingTask

FEWEST_SHOWN = 120
SEASONS_SHOWN = 4


def charts(task: TrackingTask, contenders: Mapping[str, Params]) -> list[Chart]:
    tuned = contenders["tuned"]
    found = [_decisions(task, tuned), _cumulative_regret(task, contenders)]
    if task.evidence.by_lookahead(tuned):
        found.append(_lookahead(task, tuned))
    if task.evidence.episode.scenarios > 1:
        found.append(_spread(task, contenders))
    return found


def _decisions(task: TrackingTask, tuned: Params) -> Chart:
    """A few seasons, round by round: thinning would hide what the controller does."""
    episode, trace = task.evidence.episode, task.signals.trace
    length = min(max(SEASONS_SHOWN * task.signals.history.short_season, FEWEST_SHOWN), MAX_POINTS)
    shown = slice(episode.first, min(episode.first + length, episode.rounds))
    opening = replace(episode, signal=episode.signal[:, : shown.stop]).alone()
    curves = {
        "signal": opening.signal[shown],
        "forecast, a round ahead": opening.forecasts(task.predictor.build(tuned), 1)[shown, 0],
        "supply": task.problem.supply(task.evidence.decisions(tuned)[0, shown]),
    }
    rounds = np.arange(shown.start, shown.stop) + 1
    name = trace.columns[0] if trace else "value"
    first = " of the first coordinate" if episode.signal.shape[-1] > 1 else ""
    return Chart(
        key="decisions",
        title="Signal, forecast and decisions",
        x_label=_round(task),
        y_label=f"{name} (in the data's units)",
        series=[Series.of(label, rounds, _array(curve[:, 0])) for label, curve in curves.items()],
        caption=f"The first {len(rounds)} held-out rounds{first}. Supply is K times the decision.",
    )


def _cumulative_regret(task: TrackingTask, contenders: Mapping[str, Params]) -> Chart:
    episode = task.evidence.episode
    rounds = np.arange(episode.first, episode.rounds) + 1
    excess = {
        key: (task.evidence.costs(params).rounds - episode.optimum.rounds).mean(0).cumsum(0)
        for key, params in contenders.items()
    }
    return Chart(
        key="cumulative_excess",
        title="Cumulative cost above the offline optimum",
        x_label=_round(task),
        y_label="dynamic regret (cost)",
        series=[Series.of(_label(key), rounds, _array(curve)) for key, curve in excess.items()],
        stepped=True,
    )


def _lookahead(task: TrackingTask, tuned: Params) -> Chart:
    swept = task.evidence.by_lookahead(tuned)
    excess = [float(task.evidence.excess(costs).mean()) for costs in swept.values()]
    series = [Series.of(f"{tuned['algorithm.kind']}, measured", list(swept), excess)]
    marks = {"tuned": float(tuned[LOOKAHEAD])}
    if (bound := task.evidence.bound(max(swept))) is not None:
        series.append(Series.of("AFHC's bound V(w)", np.arange(len(bound)) + 1, _array(bound)))
        if (best := int(bound.argmin()) + 1) < len(bound):
            marks["theory's best"] = float(best)
    return Chart(
        key="lookahead",
        title="Cost against lookahead",
        x_label="lookahead w (rounds)",
        y_label="cost per round above the optimum",
        series=series,
        caption="On the held-out data, with the rest of the setting as tuned.",
        log_x=True,
        marks=marks,
    )


def _spread(task: TrackingTask, contenders: Mapping[str, Params]) -> Chart:
    evidence = task.evidence
    return Chart(
        key="spread",
        title="Cost across scenarios",
        x_label="controller",
        y_label="cost per round above the optimum",
        kind="spread",
        series=[
            Series.of(
                _label(key), [], _array(evidence.excess(evidence.costs(params)).sort().values)
            )
            for key, params in contenders.items()
        ],
    )


def _round(task: TrackingTask) -> str:
    step = task.signals.trace and task.signals.trace.step
    if not step:
        return "round"
    seconds = step.total_seconds()
    units = (("d", 86_400), ("h", 3_600), ("min", 60))
    unit, size = next((pair for pair in units if seconds % pair[1] == 0), ("s", 1))
    return f"round (each {seconds / size:g} {unit})"


def _label(key: str) -> str:
    return key.replace("_", " ")


def _array(values: Tensor) -> np.ndarray:
    return values.numpy(force=True)
