"""A live step is `Controller.step` for MPC with lookahead 24, Holt-Winters included. The peer is
only the solve of the same window, by parametrised CVXPY with Clarabel.

Reading is `read_trace` on a CSV file of five million one-minute rows, against pandas' `read_csv`
with date parsing, both in CPU time over all threads. The untidy file lacks one row in a thousand,
and as many values are empty. Memory is the peak of a fresh process that reads the file and
simulates MPC on it.
"""

import multiprocessing
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from benchmarks._memory import peak_memory
from benchmarks._windows import window_time, with_cvxpy
from benchmarks.harness import Figure, best_time, duration
from oco_core import Controller
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History
from oco_core.smoothed import MPC, Tracking, simulate
from tuner.oco.traces import read_trace

ROWS, LOOKAHEAD, SEASON, SWITCHING_COST = 5_000_000, 24, 48, 2000.0


def demand(rounds: int) -> np.ndarray:
    noise = np.random.default_rng(0).normal(0, 1000, rounds)
    return (15_000 + 7000 * np.sin(np.arange(rounds) * 2 * np.pi / SEASON) + noise).round(1)


def controller_after(values: np.ndarray) -> Controller:
    """MPC on Holt-Winters forecasts, ready for the round after `values`."""
    signal = torch.from_numpy(values).view(-1, 1)
    problem, algorithm = Tracking(SWITCHING_COST), MPC(lookahead=LOOKAHEAD)
    predictor = build(PREDICTORS["holt-winters"], History(signal[:2000]), season=SEASON)
    _, *states = simulate(problem, algorithm, predictor, signal, signal[0])
    return Controller(problem, algorithm, predictor, *states)


def live_step() -> Figure:
    values = demand(2000)
    controller, stream = controller_after(values), values[:200].tolist()
    ours = best_time(lambda: [controller.step(value) for value in stream], repeats=2) / len(stream)
    solve = with_cvxpy(controller.problem, LOOKAHEAD, 1)
    theirs = window_time(solve, values[:, None], LOOKAHEAD, 1, sample=SEASON)
    return Figure.speed_up("A live step", ours, "CVXPY", theirs, target=3)


def write_trace(path: Path, *, untidy: bool) -> None:
    times, values = pd.date_range("2015", periods=ROWS, freq="min", unit="s"), demand(ROWS)
    fate = np.random.default_rng(1).random(ROWS) if untidy else np.full(ROWS, 0.5)
    table = pa.table({"time": times, "load": pa.array(values, mask=fate > 0.999)})
    pyarrow.csv.write_csv(table.filter(fate > 0.001), path)


def cpu_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=3))


def reading(name: str, path: Path) -> Figure:
    ours = cpu_time(lambda: read_trace(path))
    theirs = cpu_time(lambda: pd.read_csv(path, parse_dates=["time"]))
    detail = f"{duration(ours)}; pandas {duration(theirs)}"
    return Figure(name, ours / theirs, "× pandas' time", target=2, at_most=True, detail=detail)


def peak_gigabytes(path: Path) -> float:
    controller_after(read_trace(path).values)
    return peak_memory() / 1e9


def run() -> Iterable[Figure]:
    yield live_step()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.csv")
        for name, untidy in (("Reading 5 million rows", False), ("The same, untidy", True)):
            write_trace(path, untidy=untidy)
            yield reading(name, path)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_gigabytes, path).result()
    yield Figure("Memory to read and simulate them", peak, "GB", target=2, at_most=True)
