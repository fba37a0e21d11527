"""Each mode of the sampler, through Python and hyperopt, beside a peer that has the mode.

A figure is the least wall time per trial of a whole search of an instant objective, kept in memory,
with imports already paid for. The objective is a bowl of 3 parameters (small) or 12 (large), and a
search is 40 trials. Optuna's first ten trials are random, which costs it nothing, and its GP draws
conditional parameters at random. A warm start has 30 trials, and pruning sees ten steps. Optuna has
no early stop to pay for. Against TPE, which fits no Gaussian process, a figure shows what the model
costs.
"""

import math
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import hyperopt
import numpy as np
import optuna
from hyperopt import hp

import tuner
from benchmarks.harness import Figure, best_time
from benchmarks.trials.peers import optuna_setting
from tuner.space import Space

TRIALS, BATCH, EARLIER, STEPS = 40, 4, 30, 10
MODES: dict[str, dict[str, Any]] = {
    "plain": {},
    "probability of improvement": {"sampler": "gp-pi"},
    "noisy": {"noisy": True},
    "a limit": {"limits": {"size": 0.0}},
    "two objectives": {"objectives": ["loss", "size"]},
    "batches of four": {},
    "integers and choices": {},
    "conditional": {},
    "a failing region": {},
    "pruning": {"prune": True},
    "a warm start": {},
    "an early stop": {"stop_early": True},
    "TPE": {"sampler": "tpe"},
    "Sobol": {"sampler": "sobol"},
    "random": {"sampler": "random"},
}
OPTUNAS = {"TPE": "TPE", "Sobol": "QMC", "random": "Random"}
"""Optuna's sampler for a mode, if it is not its GP."""


def measure(mode: str, draws: random.Random, params: dict[str, Any]) -> dict[str, float]:
    x = np.array([len(v) / 3 if isinstance(v, str) else v for v in params.values()])
    loss = float(((x - 0.3) ** 2).sum()) + draws.gauss(0, 0.1 * (mode == "noisy"))
    failed = mode == "a failing region" and params["x0"] < 0.35
    return {"loss": math.nan if failed else loss, "size": x.mean() - 0.2}


def learning_curve(params: dict[str, Any]) -> Iterator[float]:
    loss = measure("plain", random.Random(0), params)["loss"]
    yield from (loss + 1 / step for step in range(1, STEPS + 1))


def space_of(mode: str, size: int) -> Space:
    if mode == "conditional":
        ranges = {
            f"x{at}": tuner.Real(0, 1, when={"x0": "a" * (1 + at % 2)}) for at in range(1, size)
        }
        return Space({"x0": tuner.Choice(["a", "aa"]), **ranges})
    mixed = [tuner.Real(0, 1), tuner.Int(-4, 4), tuner.Choice(["a", "bb", "ccc"])]
    kinds = mixed if mode == "integers and choices" else mixed[:1]
    return Space({f"x{at}": kinds[at % len(kinds)] for at in range(size)})


def ours(mode: str, size: int) -> int:
    space, objective = space_of(mode, size), partial(measure, mode, random.Random(0))
    search = partial(tuner.minimize, space=space, store=None, progress=False)
    if mode == "batches of four":
        study = tuner.Study(space, store=None)
        while len(study.trials) < TRIALS:
            for trial in study.ask_many(BATCH):
                study.tell(trial, objective(trial.params))
        return TRIALS
    options = MODES[mode]
    if mode == "a warm start":
        options = {"warm_start": search(objective, trials=EARLIER, sampler="random")}
    return len(
        search(learning_curve if mode == "pruning" else objective, trials=TRIALS, **options).trials
    )


def optunas(mode: str, size: int) -> int:
    space, draws = space_of(mode, size), random.Random(0)
    names = MODES[mode].get("objectives", ["loss"])

    def finish(trial: Any, params: dict[str, Any]) -> None:
        for step, value in enumerate(learning_curve(params) if mode == "pruning" else ()):
            trial.report(value, step)
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                return
        metrics = measure(mode, draws, params)
        trial.set_user_attr("size", metrics["size"])
        study.tell(trial, [metrics[name] for name in names])

    def run_batches(count: int, size: int) -> None:
        for _ in range(count):
            asked = [(trial := study.ask(), optuna_setting(space, trial)) for _ in range(size)]
            for trial, params in asked:
                finish(trial, params)

    study = optuna.create_study(
        sampler=optuna.samplers.RandomSampler(0), directions=["minimize"] * len(names)
    )
    run_batches(EARLIER * (mode == "a warm start"), 1)
    limit = {"constraints_func": lambda t: [t.user_attrs["size"]]} if mode == "a limit" else {}
    study.sampler = getattr(optuna.samplers, f"{OPTUNAS.get(mode, 'GP')}Sampler")(seed=0, **limit)
    batch = BATCH if mode == "batches of four" else 1
    run_batches(TRIALS // batch, batch)
    return TRIALS


def hyperopt_space(mode: str, size: int) -> Any:
    ranges = [(f"x{at}", hp.uniform(f"x{at}", 0, 1)) for at in range(size)]
    if mode == "a nested choice":
        return hp.choice("branch", [dict(ranges[::2]), dict(ranges[1::2])])
    return dict(ranges)


def fmin(algo: Any, mode: str, size: int) -> int:
    objective, space = partial(measure, mode, random.Random(0)), hyperopt_space(mode, size)
    if mode == "its space in `minimize`" and algo is tuner.suggest:
        return len(tuner.minimize(objective, space, TRIALS, store=None, progress=False).trials)
    hyperopt.fmin(
        lambda params: objective(params)["loss"],
        space,
        algo=algo,
        max_evals=TRIALS,
        max_queue_len=BATCH if mode == "a queue of four" else 1,
        rstate=np.random.default_rng(0),
        show_progressbar=False,
    )
    return TRIALS


def per_trial(search: Callable[..., int], *arguments: Any) -> float:
    trials: list[int] = []
    with warnings.catch_warnings(action="ignore"):  # Optuna calls these modes experimental.
        return best_time(lambda: trials.append(search(*arguments)), 2, 1.0) / trials[0]


def run() -> Iterable[Figure]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for search in (ours, optunas):
        for mode in ("two objectives", *OPTUNAS):
            per_trial(search, mode, 2)
    for label, size in (("small", 3), ("large", 12)):
        for mode in MODES:
            our, their = (per_trial(search, mode, size) for search in (ours, optunas))
            peer = f"Optuna {OPTUNAS.get(mode, 'GP')}"
            yield Figure.speed_up(f"Python, {mode}, {label}", our, peer, their)
        for mode in ("`fmin`", "a nested choice", "a queue of four", "its space in `minimize`"):
            algos = (tuner.suggest, hyperopt.tpe.suggest)
            our, their = (per_trial(fmin, algo, mode, size) for algo in algos)
            yield Figure.speed_up(f"hyperopt, {mode}, {label}", our, "hyperopt's TPE", their)
