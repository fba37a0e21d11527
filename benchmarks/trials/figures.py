"""From curves to figures: trials needed on OCO tasks, and ranks on the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy import stats

from benchmarks.harness import Figure
from benchmarks.trials.curves import (
    CHECKPOINTS,
    TRIALS,
    curve_with_looks,
    our_curve,
    our_curves,
    peer_curve,
)
from benchmarks.trials.oco import OcoTask, oco_tasks
from benchmarks.trials.peers import PEERS
from benchmarks.trials.tasks import Task, general_tasks
from tuner.execution.proposals import Looks
from tuner.space.parameters import Array

SEEDS = 10
OUR_OCO_SEEDS = 40
"""When a median first crosses a mark is noisy, and our searches are cheap."""
LOOKS = Looks(16, 0.25)
NEVER = 2 * TRIALS
RESAMPLES = 1000


@cache
def ours(task: Task, looks: Looks | None = None, seeds: int = SEEDS) -> Array:
    if looks:
        return np.array([curve_with_looks(task, seed, looks) for seed in range(seeds)])
    if isinstance(task, OcoTask):
        return our_curves(task, ["gp"] * seeds)
    return np.array([our_curve(task, seed) for seed in range(seeds)])


def peers(task: Task, from_defaults: bool = False) -> dict[str, Array]:
    """Each peer's (seeds, TRIALS) curves."""
    return {
        peer: np.array([peer_curve(task, peer, seed, from_defaults) for seed in range(SEEDS)])
        for peer in PEERS
    }


def medians(curves: Array, rng: np.random.Generator) -> Array:
    """The median curve, followed by those of RESAMPLES resamplings of the seeds."""
    rows = rng.integers(len(curves), size=(RESAMPLES + 1, len(curves)))
    rows[0] = np.arange(len(curves))
    return np.median(curves[rows], axis=1)


def interval(values: Array, digits: int = 3) -> str:
    """The interval from the resampled values that follow the first."""
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{low:.{digits}g} to {high:.{digits}g}"


def groups(tasks: Sequence[Task]) -> dict[str, np.ndarray]:
    aside = np.array([task.aside for task in tasks])
    return {"all": aside | True, "tuned on": ~aside, "set aside": aside}


def needed(our_curves: Array, rivals: dict[str, Array]) -> tuple[Array, str]:
    """The trials we need to reach the best peer's last median, resampled too; and that peer."""
    rng = np.random.default_rng(0)
    marks = {peer: medians(curves[:, -1:], rng) for peer, curves in rivals.items()}
    leader = min(marks, key=lambda peer: marks[peer][0, 0])
    mark = np.min(list(marks.values()), axis=0)
    reached = medians(our_curves, rng) <= mark
    return np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, NEVER), leader


def oco_figures() -> Iterator[Figure]:
    tasks = oco_tasks()
    modes = {
        "sampler alone": (None, False),
        "sampler alone, peers from our defaults": (None, True),
        "with looks": (LOOKS, False),
        "with looks, peers from our defaults": (LOOKS, True),
    }
    pairs = {
        mode: [(ours(task, looks, OUR_OCO_SEEDS), peers(task, from_defaults)) for task in tasks]
        for mode, (looks, from_defaults) in modes.items()
    }
    found = {mode: [needed(*pair) for pair in pairs[mode]] for mode in modes}
    for mode, rows in found.items():
        counts = np.array([count for count, _ in rows])
        fewer = np.array([needed(own[:SEEDS], rivals)[0][0] for own, rivals in pairs[mode]])
        for group, members in groups(tasks).items():
            mean = stats.gmean(counts[members])
            name = f"OCO, {mode}: geometric mean of {members.sum()} tasks, {group}"
            never = (counts[members, 0] == NEVER).sum()
            detail = (
                f"{interval(mean)}; the mark is never reached on {never}; "
                f"{stats.gmean(fewer[members]):.3g} by our first {SEEDS} seeds"
            )
            yield Figure(name, mean[0], "trials", 30 if group == "all" else None, True, detail)
    for task, (alone, leader), (started, rival), (looked, _), (both, _) in zip(
        tasks, *found.values(), strict=True
    ):
        detail = (
            f"{interval(alone)}, against {leader}; with looks {looked[0]}. From our defaults, "
            f"against {rival}: {started[0]} ({interval(started)}); with looks {both[0]}"
        )
        yield Figure(_title(task), alone[0], "trials", detail=detail)


def general_figures() -> Iterator[Figure]:
    tasks, rng = general_tasks(), np.random.default_rng(0)
    curves = [{"ours": ours(task), **peers(task)} for task in tasks]
    at = np.array(CHECKPOINTS) - 1
    # (task, searcher, resampling, checkpoint)
    losses = np.array([[medians(c[:, at], rng) for c in by_name.values()] for by_name in curves])
    ranks = stats.rankdata(losses, axis=1)
    for column, trials in enumerate(CHECKPOINTS):
        for group, members in groups(tasks).items():
            mean = ranks[members, ..., column].mean(axis=0)
            others = ", ".join(
                f"{peer} {rank:.2f}" for peer, rank in zip(PEERS, mean[1:, 0], strict=True)
            )
            name = f"Mean rank at {trials} trials on {members.sum()} other tasks, {group}"
            target = mean[1:, 0].min() if group == "all" else None
            yield Figure(name, mean[0, 0], "", target, True, f"{interval(mean[0])}; {others}")
    behind = [
        task.name
        for task, by_name in zip(tasks, curves, strict=True)
        if stats.mannwhitneyu(
            by_name["ours"][:, -1], by_name["Optuna GP"][:, -1], alternative="greater"
        ).pvalue
        < 0.05
    ]
    name = "Tasks where we are clearly behind Optuna's GP at 60 trials"
    yield Figure(name, len(behind), "", 0, True, ", ".join(behind))
    for task, loss, rank in zip(tasks, losses, ranks, strict=True):
        finals = (
            f"{name} {last[0]:.4g} ({interval(last, 4)})"
            for name, last in zip(curves[0], loss[..., -1], strict=True)
        )
        early = f"Rank {rank[0, 0, 0]:g} at 15 and {rank[0, 0, 1]:g} at 30"
        detail = f"{early}. Loss at 60: {'; '.join(finals)}"
        yield Figure(f"{_title(task)}: rank at 60 trials", rank[0, 0, -1], "", detail=detail)


def _title(task: Task) -> str:
    return task.name + " (set aside)" * task.aside
