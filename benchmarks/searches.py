"""Real hyperparameter searches: 24 tasks of YAHPO Gym, beside Optuna's GP and TPE samplers.

A task's mark is the better sampler's median error after 60 trials, over ten seeds. Its figure is
the trial at which our median over twenty seeds reaches the mark, counted as 120 if it never does.
A search is stuck if it ends worse than the median of 200 random searches. Intervals are 95%, by
resampling seeds. The sampler was tuned on other seeds, and not at all on the third of the tasks
that is set aside. The peers' curves are kept in `benchmarks/trials/recorded/`.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy import stats

from benchmarks.harness import Figure
from benchmarks.trials.curves import TRIALS, peer_curve
from benchmarks.trials.figures import NEVER, SEEDS, groups, interval, needed, ours
from benchmarks.trials.tasks import Task
from benchmarks.yahpo import YahpoTask, yahpo_tasks
from tuner.space.parameters import Array

OUR_SEEDS = 20
RANDOM_SEARCHES = 200


def optuna_curves(task: Task) -> dict[str, Array]:
    """The (seeds, TRIALS) curves of each of Optuna's two samplers."""
    return {
        peer: np.array([peer_curve(task, peer, seed) for seed in range(SEEDS)])
        for peer in ("Optuna GP", "Optuna TPE")
    }


def random_median(task: YahpoTask) -> float:
    """The median error with which a random search ends."""
    space = task.space
    uniform = np.random.default_rng(5).random((RANDOM_SEARCHES * TRIALS, len(space.names)))
    measured = task.scenario.measure(task.data_set, map(space.decode, space.draw(uniform)))
    return float(np.median((1 - measured.accuracy).reshape(-1, TRIALS).min(axis=1)))


def run() -> Iterable[Figure]:
    if not (tasks := yahpo_tasks()):
        return
    curves = [ours(task, None, OUR_SEEDS) for task in tasks]
    peers, marks = [optuna_curves(task) for task in tasks], map(random_median, tasks)
    counts = np.array([needed(*pair)[0] for pair in zip(curves, peers, strict=True)])
    shares = [
        {name: (c[:, -1] > mark).mean() for name, c in {"ours": own, **others}.items()}
        for own, others, mark in zip(curves, peers, marks, strict=True)
    ]
    stuck = {name: 100 * np.array([share[name] for share in shares]) for name in shares[0]}
    for group, members in groups(tasks).items():
        mean, judged = stats.gmean(counts[members]), group == "all"
        never = (counts[members, 0] == NEVER).sum()
        name = f"Trials to the better Optuna sampler's 60, on {members.sum()} tasks, {group}"
        detail = f"{interval(mean)}; the mark is never reached on {never}"
        yield Figure(name, mean[0], "trials", 35 if judged else None, True, detail)
        worst = np.flatnonzero(members)[stuck["ours"][members].argmax()]
        others = ", ".join(f"{peer} {stuck[peer][members].mean():.1f}%" for peer in peers[0])
        detail = f"{others}; our worst task is {tasks[worst].name}, at {stuck['ours'][worst]:.0f}%"
        share = stuck["ours"][members].mean()
        yield Figure(f"Stuck searches, {group}", share, "%", 1 if judged else None, True, detail)
