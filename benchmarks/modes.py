"""Each mode of the sampler, through each interface, beside a peer that has the mode.

A figure is the wall time of a whole search of an instant objective, kept in memory, with imports
already paid for. The objective is a bowl of 3 parameters (small) or 12 (large), and a search is
40 trials. Optuna's first ten trials are random, which costs it nothing. Against TPE, which fits no
Gaussian process, a figure shows what the model costs.
"""

import random
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import hyperopt
import numpy as np
import optuna

import tuner
from benchmarks.harness import Figure

TRIALS, BATCH = 40, 4
MODES: dict[str, dict[str, Any]] = {
    "plain": {},
    "probability of improvement": {"sampler": "gp-pi"},
    "noisy": {"noisy": True},
    "a limit": {"limits": {"size": 0.0}},
    "two objectives": {"objectives": ["loss", "size"]},
    "batches of four": {},
    "integers and choices": {},
}


def measure(params: dict[str, Any], noise: float, draws: random.Random) -> dict[str, float]:
    x = np.array([len(v) / 3 if isinstance(v, str) else v for v in params.values()])
    return {"loss": float(((x - 0.3) ** 2).sum()) + draws.gauss(0, noise), "size": x.mean() - 0.2}


def space_of(mode: str, size: int) -> dict[str, Any]:
    mixed = [tuner.Real(0, 1), tuner.Int(-4, 4), tuner.Choice(["a", "bb", "ccc"])]
    kinds = mixed if mode == "integers and choices" else mixed[:1]
    return {f"x{at}": kinds[at % len(kinds)] for at in range(size)}


def ours(mode: str, size: int, trials: int = TRIALS) -> None:
    study, draws = tuner.Study(space_of(mode, size), store=None, **MODES[mode]), random.Random(0)
    while len(study.trials) < trials:
        for trial in study.ask_many(BATCH if mode == "batches of four" else 1):
            study.tell(trial, measure(trial.params, 0.1 * (mode == "noisy"), draws))


def optunas(mode: str, size: int, trials: int = TRIALS) -> None:
    limit = (lambda trial: [trial.user_attrs["size"]]) if mode == "a limit" else None
    names, draws = MODES[mode].get("objectives", ["loss"]), random.Random(0)
    sampler = optuna.samplers.GPSampler(seed=0, constraints_func=limit)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(names))
    ranges = {name: distribution(parameter) for name, parameter in space_of(mode, size).items()}
    while len(study.trials) < trials:
        for trial in [study.ask(ranges) for _ in range(BATCH if mode == "batches of four" else 1)]:
            metrics = measure(trial.params, 0.1 * (mode == "noisy"), draws)
            trial.set_user_attr("size", metrics["size"])
            study.tell(trial, [metrics[name] for name in names])


def distribution(parameter: Any) -> Any:
    if isinstance(parameter, tuner.Choice):
        return optuna.distributions.CategoricalDistribution(parameter.options)
    whole = isinstance(parameter, tuner.Int)
    kind = optuna.distributions.IntDistribution if whole else optuna.distributions.FloatDistribution
    return kind(parameter.low, parameter.high)


def fmin(algo: Any, size: int) -> None:
    space, draws = (
        {f"x{at}": hyperopt.hp.uniform(f"x{at}", 0, 1) for at in range(size)},
        random.Random(0),
    )
    hyperopt.fmin(
        lambda params: measure(params, 0.0, draws)["loss"],
        space,
        algo=algo,
        max_evals=TRIALS,
        rstate=np.random.default_rng(0),
        show_progressbar=False,
    )


def seconds(work: Callable[..., None], *arguments: Any) -> float:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # Optuna calls these modes experimental.
        work(*arguments)
    return time.perf_counter() - began


def run() -> Iterable[Figure]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for search in (ours, optunas):
        seconds(search, "two objectives", 2, 12)
    for label, size in (("small", 3), ("large", 12)):
        for mode in MODES:
            times = seconds(ours, mode, size), seconds(optunas, mode, size)
            yield Figure.speed_up(f"Python, {mode}, {label}", times[0], "Optuna GP", times[1])
        times = seconds(fmin, tuner.suggest, size), seconds(fmin, hyperopt.tpe.suggest, size)
        yield Figure.speed_up(f"`hyperopt.fmin`, {label}", times[0], "hyperopt's TPE", times[1])
