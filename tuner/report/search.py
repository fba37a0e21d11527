"""Pictures of the search as a whole: its progress, and the trade between objectives."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any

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
    new_axes,
)
from tuner.report.scales import Scale
from tuner.results import Results
from tuner.trial import Trial

MAX_FRONTS = 6
BEST: dict[str, Any] = {"marker": "*", "markersize": 13, "color": ORANGE, "zorder": 5}
FAILED: dict[str, Any] = {"marker": "x", "markeredgewidth": 1.3, "markersize": 5, "color": RED}
HOLLOW: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 0.8}


def values_of(trials: Sequence[Trial]) -> np.ndarray:
    return np.array([trial.value for trial in trials], dtype=float)


def plot_trials(axes: Axes, scale: Scale, x: Any, y: np.ndarray, label: str, **look: Any) -> None:
    """Draw trials as dots, and those beyond the scale as arrowheads on its edge."""
    x, inside = np.asarray(x), scale.holds(y)
    dots(axes, x[inside], y[inside], label, **look)
    for beyond, edge, marker in ((y > scale.high, 1, "^"), (y < scale.low, 0, "v")):
        _on_edge(axes, x[beyond], edge, "off the scale", marker=marker, markersize=6, color=MUTED)


def _on_edge(axes: Axes, x: Any, edge: float, label: str, **look: Any) -> None:
    """Draw markers along the bottom (0) or the top (1) of a plot."""
    look |= {"transform": axes.get_xaxis_transform(), "clip_on": False, "in_layout": False}
    dots(axes, x, np.full(len(x), edge), label, **look)


def progress(study: Results, scale: Scale, label: str) -> Picture:
    """Draw each trial's value in order, and the best so far."""
    axes, goal, trials, best = new_axes("trial", label), study.goal, study.trials, study.best
    within = [trial for trial in trials if trial.scored and goal.feasible(trial)]
    partial = [trial for trial in trials if trial.state == "complete" and not trial.scored]
    groups: list[tuple[str, list[Trial], dict[str, Any]]] = [
        ("trial", within, {}),
        ("infeasible", [t for t in trials if t.scored and not goal.feasible(t)], HOLLOW),
        ("pruned", [t for t in trials if t.state == "pruned"], {**HOLLOW, "color": PINK}),
        ("cheap look", partial, {"markersize": 2.5, "color": PINK}),
    ]
    for name, group, look in groups:
        plot_trials(axes, scale, [trial.number for trial in group], values_of(group), name, **look)
    failed = [trial.number for trial in trials if trial.state == "failed"]
    _on_edge(axes, failed, 1.0 if goal.sign > 0 else 0.0, "failed", **FAILED)
    if len(within) > 1:
        record = goal.sign * np.minimum.accumulate(goal.sign * values_of(within))
        record = np.append(record, record[-1]).clip(*scale.padded(1))
        numbers = [*(trial.number for trial in within), trials[-1].number]
        axes.step(numbers, record, where="post", color=BLUE, label="best so far")
    dots(axes, [best.number], [best.value], f"best: trial {best.number}", **BEST)
    Scale(0, max(len(trials) - 1, 1)).apply(axes.xaxis, 6, margin=0.03, whole=True)
    scale.apply(axes.yaxis)
    caption = f"As the search measured them; {'lower' if goal.sign > 0 else 'higher'} is better."
    if study.recommendation and study.recommendation.estimated:
        caption += " Results are noisy, so the star is an estimate, not the luckiest draw."
    return finish(axes, "best_so_far", "Best so far", caption)


def fronts(study: Results, label: str) -> list[Picture]:
    """Draw the Pareto front for each pair of objectives, or the objective against each limit."""
    pairs = enumerate(islice(combinations(study.goal.objectives, 2), MAX_FRONTS))
    pictures = [_front(study, x, y, f"pareto.{at}" if at else "pareto") for at, (x, y) in pairs]
    return pictures or [
        _limit(study, name, label) for name in islice(study.goal.limits, MAX_FRONTS)
    ]


def _front(study: Results, first: str, second: str, key: str) -> Picture:
    goal, scored = study.goal, [trial for trial in study.trials if trial.scored]
    axes = new_axes(f"{first} ({goal.objectives[first]})", f"{second} ({goal.objectives[second]})")
    points, front = (
        np.array([[goal.measured(trial, name) for trial in trials] for name in (first, second)])
        for trials in (scored, study.pareto)
    )
    shown, within = np.ones(len(scored), bool), np.array(list(map(goal.feasible, scored)))
    for at, (axis, name) in enumerate(((axes.xaxis, first), (axes.yaxis, second))):
        sign = 1 if goal.objectives[name] == "minimize" else -1
        # A diverged trial can be on the front, by being best at the other objective.
        near = front[at][Scale.of_results(front[at], sign).holds(front[at])]
        scale = Scale.of_results(points[at], sign).including(*near)
        scale.apply(axis)
        shown &= scale.holds(points[at])
    dots(axes, points[0, shown & within], points[1, shown & within], "trial")
    dots(axes, points[0, shown & ~within], points[1, shown & ~within], "infeasible", **HOLLOW)
    if len(goal.objectives) == 2:
        axes.step(front[0], front[1], where="post", color=BLUE, linewidth=1)
    dots(axes, front[0], front[1], "on the front", color=BLUE, markersize=6)
    caption = "No trial beats one on the front in every objective."
    if not shown.all():
        caption += f" Off the scale: {(~shown).sum():,} of {len(scored):,} trials."
    return finish(axes, key, "The Pareto front", caption)


def _limit(study: Results, name: str, label: str) -> Picture:
    axes, goal = new_axes(name, label), study.goal
    scored = [trial for trial in study.trials if trial.scored]
    x, y = np.array([goal.measured(trial, name) for trial in scored]), values_of(scored)
    ends = [end for end in goal.limits[name] if np.isfinite(end)]
    best, sign = goal.measured(study.best, name), 1 if np.isfinite(goal.limits[name].high) else -1
    across = Scale.of_results(x, sign).including(best, *ends)
    scale = Scale.of_results(y, goal.sign).including(study.best.value)
    x, within = x.clip(*across.padded()), np.array(list(map(goal.feasible, scored)))
    plot_trials(axes, scale, x[within], y[within], "trial")
    plot_trials(axes, scale, x[~within], y[~within], "infeasible", **HOLLOW)
    dots(axes, [best], [study.best.value], "best", **BEST)
    for end in ends:
        axes.axvline(end, color=GREY, linestyle="--", linewidth=1, label="limit")
    across.apply(axes.xaxis)
    scale.apply(axes.yaxis)
    caption = "What would be gained or lost by moving the limit."
    return finish(axes, f"limit.{name}", f"The limit on {name}", caption)
