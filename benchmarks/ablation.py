"""What each rule of the default sampler's schedule is worth, on the OCO tasks and on YAHPO Gym.

A search's score is the trial at which it reaches a good peer's result: the geometric mean over
three marks, which are the 30th, 50th and 70th percentiles of the better Optuna sampler's losses
after 60 trials. A mark that is never reached counts as 120. A figure is the trials needed without a
rule over those needed with it, so a rule that pays is above 1. Intervals are 95%.

The design is factorial: the seeds of a task take turns over all subsets of the rules, so that every
search tells of every rule. A task that is set aside has 64 seeds, and the others 32. Only
the OCO tasks have defaults. The rule `survey` acts on cheap looks alone, so it has 24 searches with
looks of each OCO task that is set aside, half of them without it.

`plateau` and `restart` guard against losses that these tasks rarely have: a flat best, and an
optimum behind a branch's poor defaults. `tests/samplers/test_gp.py` holds those cases.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, product

import numpy as np

from benchmarks.harness import Figure
from benchmarks.searches import optuna_curves
from benchmarks.trials.curves import curve_with_looks, our_curves
from benchmarks.trials.figures import LOOKS, NEVER
from benchmarks.trials.oco import oco_tasks
from benchmarks.trials.tasks import Task
from benchmarks.yahpo import yahpo_tasks
from tuner.samplers import GPSampler
from tuner.samplers.gp.schedule import RULES
from tuner.space.parameters import Array

FIRST_SEED = 500
SURVEYS = 24


def run() -> Iterable[Figure]:
    oco, yahpo = oco_tasks(), yahpo_tasks()
    for aside, (family, tasks) in product([True, False], [("OCO", oco), ("YAHPO", yahpo)]):
        if tasks := [task for task in tasks if task.aside == aside]:
            group = f"{len(tasks)} {family} tasks, {'set aside' if aside else 'tuned on'}"
            yield from _crossed(group, tasks, 64 if aside else 32)
    yield _survey([task for task in oco if task.aside])


def _crossed(group: str, tasks: Sequence[Task], seeds: int) -> Iterator[Figure]:
    idle = {"survey"} if tasks[0].space.defaults() else {"survey", "near_defaults"}
    rules = [rule for rule in RULES if rule not in idle]
    off = np.resize(list(product([False, True], repeat=len(rules))), (seeds, len(rules)))
    samplers = [GPSampler(without=compress(rules, row)) for row in off]
    scores = [
        _scores(task, our_curves(task, samplers, seed, _marks(task).min()))
        for task, seed in _seeded(tasks)
    ]
    for rule, column in zip(rules, off.T, strict=True):
        yield _effect(f"Without `{rule}`, on {group}", np.array(scores), column)


def _survey(tasks: Sequence[Task]) -> Figure:
    off = np.arange(SURVEYS) % 2 == 1
    samplers = [GPSampler(without="survey" if is_off else ()) for is_off in off]
    scores = [
        _scores(task, [curve_with_looks(task, at, LOOKS, s) for at, s in enumerate(samplers, seed)])
        for task, seed in _seeded(tasks)
    ]
    name = f"Without `survey`, on {len(tasks)} OCO tasks with looks, set aside"
    return _effect(name, np.array(scores), off)


def _seeded(tasks: Sequence[Task]) -> Iterator[tuple[Task, int]]:
    """Each task with its own first seed. Tasks with one space would else share their luck."""
    return zip(tasks, count(FIRST_SEED, 100), strict=False)


def _marks(task: Task) -> Array:
    finals = min((peer[:, -1] for peer in optuna_curves(task).values()), key=np.median)
    return np.asarray(np.quantile(finals, [0.3, 0.5, 0.7]))


def _scores(task: Task, curves: Sequence[Array] | Array) -> Array:
    """For each curve, the mean log of the trials that it needs to reach the three marks."""
    reached = np.asarray(curves) <= _marks(task)[:, None, None]
    return np.log(np.where(reached.any(axis=2), reached.argmax(axis=2) + 1, NEVER)).mean(axis=0)


def _effect(name: str, scores: Array, off: np.ndarray) -> Figure:
    """From (tasks, searches) scores, and which searches went without the rule."""
    without, having = scores[:, off], scores[:, ~off]
    variance = sum(part.var(axis=1, ddof=1).mean() / part.size for part in (without, having))
    ratio, spread = np.exp(without.mean() - having.mean()), np.exp(1.96 * np.sqrt(variance))
    return Figure(name, ratio, "", detail=f"{ratio / spread:.2f} to {ratio * spread:.2f}")
