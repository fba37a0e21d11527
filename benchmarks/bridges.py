"""What the bridges to Optuna and scikit-learn cost.

Trials: the marks are our own search's median losses after 15, 30 and 45 trials, over ten seeds.
The figure is the trials that `OptunaSampler` needs to reach them over those that we need, as a
geometric mean. The bridge is not told the space, and infers it from a define-by-run objective.

A suggestion is timed as in `thinking`, with all of Optuna's own work included.

`SearchCV` tunes a support vector regressor on the diabetes data, with 30 candidates and five
folds, beside `RandomizedSearchCV` and Optuna's TPE over `cross_val_score`. A search's own time is
its CPU time, less that of `GridSearchCV` on the same candidates. Figures are medians of five seeds.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats

import tuner
from benchmarks import thinking
from benchmarks.harness import Figure, duration
from benchmarks.trials.curves import TRIALS, Recorder, our_curve
from benchmarks.trials.peers import optuna_setting, optuna_study
from benchmarks.trials.tasks import Task, general_tasks
from benchmarks.yahpo import yahpo_tasks
from tuner.space import Space
from tuner.trial import Params

SEEDS = range(10)
MARKS = [15, 30, 45]
CANDIDATES = 30
SVR = {
    "C": tuner.Real(1e-1, 1e4, log=True),
    "gamma": tuner.Real(1e-3, 1e2, log=True),
    "epsilon": tuner.Real(1e-2, 1e2, log=True),
}


def run() -> Iterable[Figure]:
    for count, suggestions, theirs in ((50, 24, 24), (200, 44, 12), (500, 80, 6)):
        ours = thinking.optunas(count, suggestions, bridged_study(0))
        peer = thinking.optunas(count, theirs)
        name = f"A suggestion through OptunaSampler at {count} observations"
        yield Figure.speed_up(name, ours, "Optuna GP", peer, 5)
    yield from _search_cv()
    yield trials_needed("test functions and models", [t for t in general_tasks() if not t.noise])
    if aside := [task for task in yahpo_tasks() if task.aside]:
        yield trials_needed("YAHPO tasks, set aside", aside)


def bridged_study(seed: int) -> Any:
    study = optuna_study("RandomSampler", seed)
    study.sampler = tuner.OptunaSampler(seed)
    return study


def _bridged_curve(task: Task, seed: int) -> list[float]:
    loss = Recorder(task, seed)
    bridged_study(seed).optimize(lambda trial: loss(optuna_setting(task.space, trial)), TRIALS)
    return loss.curve()


def trials_needed(kind: str, tasks: Sequence[Task]) -> Figure:
    ratios, same = [], 0
    for task in tasks:
        curves = [[curve(task, seed) for seed in SEEDS] for curve in (our_curve, _bridged_curve)]
        own, bridged = np.median(curves, axis=1)
        same += np.array_equal(*curves)
        for mark in own[np.array(MARKS) - 1]:
            needed = [next(iter(np.flatnonzero(c <= mark) + 1), 2 * TRIALS) for c in (bridged, own)]
            ratios.append(needed[0] / needed[1])
    name = f"Trials through OptunaSampler over our own, on {len(tasks)} {kind}"
    detail = f"every curve is the same on {same}"
    return Figure(name, stats.gmean(ratios), target=1.1, at_most=True, detail=detail)


def _search_cv() -> Iterator[Figure]:
    from sklearn import datasets, model_selection, svm

    data = datasets.load_diabetes(return_X_y=True)

    def ours(seed: int) -> list[Params]:
        search = tuner.SearchCV(svm.SVR(), SVR, CANDIDATES, refit=False, random_state=seed)
        return list(search.fit(*data).cv_results_["params"])

    def random(seed: int) -> list[Params]:
        ranges = {name: stats.loguniform(one.low, one.high) for name, one in SVR.items()}
        options = {"n_iter": CANDIDATES, "refit": False, "random_state": seed}
        search = model_selection.RandomizedSearchCV(svm.SVR(), ranges, **options)
        return list(search.fit(*data).cv_results_["params"])

    def tpe(seed: int) -> list[Params]:
        def loss(trial: Any) -> float:
            model = svm.SVR(**optuna_setting(Space(SVR), trial))
            return float(-model_selection.cross_val_score(model, *data).mean())

        (study := optuna_study("TPESampler", seed)).optimize(loss, CANDIDATES)
        return [trial.params for trial in study.trials]

    def measure(search: Callable[[int], list[Params]], seed: int) -> tuple[float, float, float]:
        began = time.process_time()
        grid = [{name: [value] for name, value in params.items()} for params in search(seed)]
        between = time.process_time()
        best = model_selection.GridSearchCV(svm.SVR(), grid, refit=False).fit(*data).best_score_
        return between - began, (between - began) - (time.process_time() - between), best

    ours(0)
    for name, search in {"SearchCV": ours, "RandomizedSearchCV": random, "Optuna": tpe}.items():
        total, own, best = np.median([measure(search, seed) for seed in range(5)], axis=0)
        detail = f"{duration(max(own, 0))} of it its own; the best R² is {best:.4f}"
        yield Figure(f"A search by {name}", total, "s", detail=detail)
