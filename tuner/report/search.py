"""Pictures of the search as a whole: its progress, and the trade between objectives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from tuner.report.canvas import (
    BLUE,
    GREY,
    MUTED,
    ORANGE,
    PINK,
    RED,
    Picture,
    dots,
    finish,
    listed,
    new_axes,
)
from tuner.report.scales import Scale
from tuner.trial import Trial

if TYPE_CHECKING:
    from tuner.results import Results

MAX_FRONTS = 6
BEST: dict[str, Any] = {"marker": "*", "markersize": 13, "color": ORANGE, "zorder": 5}
FAILED: dict[str, Any] = {"marker": "x", "markeredgewidth": 1.3, "markersize": 5, "color": RED}
HOLLOW: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 0.8}


def values_of(trials: Sequence[Trial]) -> np.ndarray:
    return np.array([trial.value for trial in trials], dtype=float)


def results(
    axes: Axes, scale: Scale, x: Any, y: np.ndarray, label: str | None, **look: Any
) -> None:
    """Trials as dots; those beyond the scale as arrowheads on its edge."""
    x, inside = np.asarray(x), scale.holds(y)
    dots(axes, x[inside], y[inside], label, **look)
    for beyond, edge, marker in ((y > scale.high, 1, "^"), (y < scale.low, 0, "v")):
        on_edge(axes, x[beyond], edge, "off the scale", marker=marker, markersize=6, color=MUTED)


def on_edge(axes: Axes, x: Any, edge: float, label: str, **look: Any) -> None:
    """Markers along the bottom (0) or the top (1) of a plot, for trials with no height in it."""
    across = axes.get_xaxis_transform()
    dots(axes, x, np.full(len(x), edge), label, transform=across, clip_on=False, **look)


def progress(study: Results, scale: Scale, label: str) -> Picture:
    """Each trial's value in order, and the best so far."""
    axes, goal, trials = new_axes(), study.goal, study.trials
    scored = [trial for trial in trials if trial.scored]
    within = [trial for trial in scored if goal.feasible(trial)]
    groups: list[tuple[str, list[Trial], dict[str, Any]]] = [
        ("trial", within, {}),
        ("outside the limits", [t for t in scored if not goal.feasible(t)], HOLLOW),
        ("pruned", [t for t in trials if t.state == "pruned"], {**HOLLOW, "color": PINK}),
        (
            "cheap look",
            [trial for trial in trials if trial.state == "complete" and not trial.scored],
            {"markersize": 2.5, "color": PINK},
        ),
    ]
    for name, group, look in groups:
        results(axes, scale, [trial.number for trial in group], values_of(group), name, **look)
    failed = [trial.number for trial in trials if trial.state == "failed"]
    on_edge(axes, failed, 1.0 if goal.sign > 0 else 0.0, "failed", **FAILED)
    if len(within) > 1:
        record = goal.sign * np.minimum.accumulate(goal.sign * values_of(within))
        record = np.append(record, record[-1]).clip(*scale.padded(1))
        numbers = [*(trial.number for trial in within), trials[-1].number]
        axes.step(numbers, record, where="post", color=BLUE, **listed("best so far"))
    best = study.best
    dots(axes, [best.number], [best.value], f"chosen: trial {best.number}", **BEST)
    Scale(0, max(len(trials) - 1, 1)).apply(axes.xaxis, 6, margin=0.03, whole=True)
    scale.apply(axes.yaxis)
    caption = f"As the search measured them; {'lower' if goal.sign > 0 else 'higher'} is better."
    if study.recommendation and study.recommendation.estimated:
        caption += " Results are noisy, so the star is an estimate, not the luckiest draw."
    return finish(axes, "best_so_far", "Best so far", ("trial", label), caption)


def fronts(study: Results, label: str) -> list[Picture]:
    """The Pareto front for each pair of objectives, or the objective against each limit."""
    goal = study.goal
    if len(goal.objectives) > 1:
        pairs = list(islice(combinations(goal.objectives, 2), MAX_FRONTS))
        return [
            _front(study, x, y, f"pareto.{at}" if at else "pareto")
            for at, (x, y) in enumerate(pairs)
        ]
    return [_limit(study, name, label) for name in islice(goal.limits, MAX_FRONTS)]


def _front(study: Results, first: str, second: str, key: str) -> Picture:
    axes, goal = new_axes(), study.goal
    scored, front = [trial for trial in study.trials if trial.scored], study.pareto

    def measured(trials: Sequence[Trial], name: str) -> np.ndarray:
        return np.array([goal.measured(trial, name) for trial in trials])

    inside = np.ones(len(scored), dtype=bool)
    for axis, name in ((axes.xaxis, first), (axes.yaxis, second)):
        values, on_front = measured(scored, name), measured(front, name)
        sign = 1 if goal.objectives[name] == "minimize" else -1
        # A diverged trial can be on the front, by being best at the other objective.
        near = on_front[Scale.of_results(on_front, sign).holds(on_front)]
        scale = Scale.of_results(values, sign).including(*near)
        scale.apply(axis)
        inside &= scale.holds(values)
    shown = [trial for trial, on in zip(scored, inside, strict=True) if on]
    for feasible, name, look in ((True, "trial", {}), (False, "outside the limits", HOLLOW)):
        group = [trial for trial in shown if goal.feasible(trial) == feasible]
        dots(axes, measured(group, first), measured(group, second), name, **look)
    x, y = measured(front, first), measured(front, second)
    if len(goal.objectives) == 2:
        axes.step(x, y, where="post", color=BLUE, linewidth=1)
    dots(axes, x, y, "on the front", color=BLUE, markersize=6)
    caption = "No trial beats one on the front in every objective."
    if hidden := len(scored) - len(shown):
        caption += f" Off the scale: {hidden:,} of {len(scored):,} trials."
    labels = [f"{name} ({goal.objectives[name]})" for name in (first, second)]
    return finish(axes, key, "The Pareto front", (labels[0], labels[1]), caption)


def _limit(study: Results, name: str, label: str) -> Picture:
    axes, goal = new_axes(), study.goal
    scored = [trial for trial in study.trials if trial.scored]
    x, y = np.array([goal.measured(trial, name) for trial in scored]), values_of(scored)
    ends = [end for end in goal.limits[name] if np.isfinite(end)]
    usual = Scale.of_results(x, 1 if np.isfinite(goal.limits[name].high) else -1)
    best = goal.measured(study.best, name)
    across = usual.including(best, *ends)
    scale = Scale.of_results(y, goal.sign).including(study.best.value)
    within = np.array([goal.feasible(trial) for trial in scored])
    x = x.clip(*across.padded())
    results(axes, scale, x[within], y[within], "trial")
    results(axes, scale, x[~within], y[~within], "outside the limits", **HOLLOW)
    dots(axes, [best], [study.best.value], "chosen", **BEST)
    for end in ends:
        axes.axvline(end, color=GREY, linestyle="--", linewidth=1, **listed("limit"))
    across.apply(axes.xaxis)
    scale.apply(axes.yaxis)
    caption = "What would be gained or lost by moving the limit."
    return finish(axes, f"limit.{name}", f"The limit on {name}", (name, label), caption)
