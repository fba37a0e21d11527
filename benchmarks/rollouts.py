"""Smoothed control against parametrised CVXPY with Clarabel, on one thread.

The peers are timed on a sample of consecutive windows, already compiled and on data scaled for
them, and that time is multiplied by the number of windows. The first rows are on the taxi trace,
or on generated demand where that file is absent.

Each form is run on a small input (300 rounds, lookahead 4) and a large one (5,000 rounds,
lookahead 48; for a coupled K, 600 rounds and 12), and the figure is the large one's. The peer
solves one window a round, or one a plan for `fhc` and `open`. Every algorithm runs on every form
that it takes; of those besides `mpc` and `afhc`, the table has the best and the worst form. For the
offline optimum the peer solves 1,000 rounds once, compilation included. Memory is the growth of a
fresh process's peak.

No installed solver takes integers with a quadratic cost. So for the offline optimum in whole units
the peer gets the equivalent linear programme, with only the chords that our answer shows it needs;
its time without the integers is given too. In the windows of a rollout it is spared the integers.
"""

import math
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor

from benchmarks._memory import peak_memory
from benchmarks._windows import window_time, with_chords, with_cvxpy, with_osqp
from benchmarks.harness import SHARED_DATA, Figure, best_time, duration, rounded
from oco_core.errors import SettingError
from oco_core.hyper import build, hypers
from oco_core.predictors import PREDICTORS, future
from oco_core.smoothed import AFHC, ALGORITHMS, MPC, Tracking, offline_optimum, simulate

LOOKAHEAD, TAXI_COST, TAXI_UNIT = 24, 2000.0, 1000.0
PERFECT = PREDICTORS["perfect"]()
COUPLED = np.random.default_rng(0).normal(size=(8, 4))
UNEQUAL = {"switching_cost_down": 0.5, "under_weight": 4.0, "lower": -3.0, "upper": 3.0}
PLANNERS = ("mpc", "afhc")
FORMS = {
    "Plain": Tracking(2.0),
    "Diagonal K": Tracking(2.0, np.diag([1.0, 2.0, -0.5])),
    "Bounds, up ≠ down": Tracking(2.0, switching_cost_down=0.5, lower=-3, upper=3),
    "Over ≠ under": Tracking(2.0, under_weight=4.0),
    "Whole units": Tracking(2.0, whole_units=True),
    "Quadratic": Tracking(2.0, switching="quadratic"),
    "Quadratic, unequal, bounds": Tracking(2.0, switching="quadratic", **UNEQUAL),
    "Quadratic, whole units": Tracking(2.0, switching="quadratic", whole_units=True),
    "Coupled K": Tracking(2.0, COUPLED),
    "Coupled K, quadratic": Tracking(2.0, COUPLED, switching="quadratic"),
    "Coupled K, unequal, bounds": Tracking(2.0, COUPLED, **UNEQUAL),
}


def demand(*shape: int) -> Tensor:
    """A cycle of 48 rounds with autoregressive noise, (..., rounds, n)."""
    rng = np.random.default_rng(1)
    cycle = 3 * np.sin(np.arange(shape[-2])[:, None] * np.pi / 24 + np.arange(shape[-1]))
    return torch.from_numpy(cycle + lfilter([1], [1, -0.8], rng.normal(size=shape), axis=-2))


def taxi() -> Tensor:
    path = SHARED_DATA / "nab_nyc_taxi.csv"
    if not path.is_file():
        return (15 + 2 * demand(10_320, 1)) * TAXI_UNIT
    return torch.from_numpy(np.loadtxt(path, delimiter=",", skiprows=1, usecols=1))[:, None]


def main_job() -> Iterable[Figure]:
    signal, problem, algorithm = taxi(), Tracking(TAXI_COST), AFHC(lookahead=LOOKAHEAD)
    rounds, start, scaled = len(signal), signal[0], signal.numpy() / TAXI_UNIT
    clarabel = with_cvxpy(problem.with_caution(1 / TAXI_UNIT), LOOKAHEAD, 1)
    cvxpy = window_time(clarabel, scaled, LOOKAHEAD, 1, 48)
    osqp = window_time(with_osqp(TAXI_COST / TAXI_UNIT, LOOKAHEAD), scaled, LOOKAHEAD, 1, 480)

    ours = best_time(lambda: simulate(problem, algorithm, PERFECT, signal, start), 20)
    name = f"AFHC rollout, lookahead {LOOKAHEAD}, {rounds:,} rounds"
    yield Figure.speed_up(name, ours, "CVXPY", cvxpy * rounds, 500)
    yield Figure.speed_up("The same, against OSQP", ours, "OSQP", osqp * rounds, 30)

    live, forecasts = MPC(lookahead=LOOKAHEAD), future(signal)(0, 200, LOOKAHEAD)
    state = live.init(problem, start)
    ours = best_time(lambda: [live.decide(problem, state, window) for window in forecasts]) / 200
    yield Figure.speed_up("One live decision of MPC", ours, "CVXPY", cvxpy, 3)


def coupled_scenarios() -> Iterable[Figure]:
    problem, signals = FORMS["Coupled K"], demand(64, 96, 8)
    theirs = window_time(with_cvxpy(problem, 12, 8), signals[0].numpy(), 12, 4, 48)
    for algorithm in (MPC(lookahead=12), AFHC(lookahead=12)):
        rollout = partial(simulate, problem, algorithm, PERFECT, signals, signals.new_zeros(4))
        name = f"Coupled K (8 × 4), 64 scenarios, a window of `{algorithm.kind}` at lookahead 12"
        yield Figure.speed_up(name, best_time(rollout, 3) / (64 * 96), "CVXPY", theirs, 30)
    for rounds in (600, 5_000, 20_000):
        trace = demand(rounds, 8)
        rollout = partial(simulate, problem, MPC(lookahead=12), PERFECT, trace, trace.new_zeros(4))
        name = f"The same K, one trace of {rounds:,} rounds, a window of `mpc`"
        yield Figure.speed_up(name, best_time(rollout, 3) / rounds, "CVXPY", theirs, 30)


def takes(kind: str, problem: Tracking) -> bool:
    try:
        build(ALGORITHMS[kind], problem).check(problem)
    except SettingError:
        return False
    return True


def one_form(name: str, problem: Tracking) -> Iterable[tuple[str | None, Figure]]:
    """A figure for each kind of algorithm, and for the offline optimum, whose kind is None."""
    entries = 1 if problem.K is None else len(problem.K)
    signal, size = demand(5000, entries), problem.action_size(entries)
    start = signal.new_zeros(size)

    @cache
    def peer(slots: int) -> float:
        return window_time(with_cvxpy(problem, slots, entries), signal.numpy(), slots, size, 8)

    def times(kind: str, rounds: int, slots: int) -> tuple[float, float]:
        cls, slots = ALGORITHMS[kind], 1 if kind == "r-obd" else slots
        window = {key: slots for key in ("lookahead", "horizon") if key in hypers(cls)}
        rollout = partial(simulate, problem, build(cls, problem, **window), PERFECT)
        windows = math.ceil(rounds / slots) if kind in ("fhc", "open") else rounds
        return best_time(lambda: rollout(signal[:rounds], start), 2, 0.4), windows * peer(slots)

    for kind in (kind for kind in ALGORITHMS if takes(kind, problem)):
        small = times(kind, 300, 4)
        ours, theirs = times(kind, *((5000, 48) if problem.separable else (600, 12)))
        more = f"; small {rounded(small[1] / small[0])}×"
        yield kind, Figure.speed_up(f"{name}: `{kind}`", ours, "CVXPY", theirs, more=more)

    yield None, optimum(f"{name}: offline optimum", problem, signal[:1000], start)


def optimum(name: str, problem: Tracking, signal: Tensor, start: Tensor) -> Figure:
    ours = best_time(lambda: offline_optimum(problem, signal, start), 5, 0.3)
    solve = with_cvxpy(problem, *signal.shape, once=True)
    smooth = best_time(lambda: solve(signal.numpy(), start.numpy()), 5, 0.1)
    if not problem.whole_units:
        return Figure.speed_up(name, ours, "CVXPY", smooth)
    plan = offline_optimum(problem, signal, start)
    reach = math.ceil(torch.cat([plan - signal, plan.diff(dim=0)]).abs().max())
    whole = partial(with_chords, problem, signal[:, 0].numpy(), reach)
    if not np.array_equal(whole(), plan[:, 0]):
        raise RuntimeError("The peer found another plan, so its time is not for the same job.")
    more = f", or {duration(smooth)} without the integers"
    return Figure.speed_up(name, ours, "CVXPY", best_time(whole, 5, 0.1), more=more)


def rollout_job(signal: Tensor) -> None:
    simulate(Tracking(2.0), AFHC(lookahead=LOOKAHEAD), PERFECT, signal, signal[0])


def optimum_job(signal: Tensor) -> None:
    offline_optimum(Tracking(2.0), signal, signal[0])


def footprints(job: Callable[[Tensor], None]) -> list[tuple[float, float]]:
    """Seconds and bytes for 100,000 rounds, and then for a million."""
    job(demand(1000, 1))
    before = peak_memory()
    return [
        (best_time(partial(job, demand(rounds, 1)), 3), peak_memory() - before)
        for rounds in (100_000, 1_000_000)
    ]


def growth() -> Iterable[Figure]:
    for name, job in (("AFHC", rollout_job), ("The offline optimum", optimum_job)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            few, many = fresh.submit(footprints, job).result()
        for index, (what, show) in enumerate((("time", duration), ("memory", megabytes))):
            title = f"{name} on ten times the rounds: {what}"
            detail = f"{show(few[index])} for 100,000; {show(many[index])} for a million"
            yield Figure(title, many[index] / few[index], target=12, at_most=True, detail=detail)


def megabytes(count: float) -> str:
    return f"{rounded(count / 1e6)} MB"


def run() -> Iterable[Figure]:
    yield from main_job()
    yield from coupled_scenarios()
    yield from growth()
    others = defaultdict(list)
    for name, problem in FORMS.items():
        for kind, figure in one_form(name, problem):
            if kind is None or kind in PLANNERS:
                yield figure
            else:
                others[kind].append(figure)
    for figures in others.values():
        yield from (pick(figures, key=lambda figure: figure.value) for pick in (max, min))
