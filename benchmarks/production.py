"""A live step is `Controller.step` for MPC with lookahead 24, Holt-Winters included. The peer is
only the solve of the same window, by parametrised CVXPY with Clarabel.

Reading is `read_trace` on a CSV file of five million one-minute rows, against pandas' `read_csv`
with date parsing, both in CPU time over all threads. The untidy file lacks one row in a thousand,
and as many values are empty. Memory is the peak of a fresh process that reads the file and
simulates MPC on it. The long layout has 20 series down five million rows, which pandas must also
pivot to a column each. The wide file has 2,500 rounds of 2,000 series.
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
LONG_SERIES, WIDE_SERIES = 20, 2000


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


def minutes(count: int) -> pd.DatetimeIndex:
    return pd.date_range("2015", periods=count, freq="min", unit="s")


def one_series(*, untidy: bool) -> pa.Table:
    fate = np.random.default_rng(1).random(ROWS) if untidy else np.full(ROWS, 0.5)
    table = pa.table({"time": minutes(ROWS), "load": pa.array(demand(ROWS), mask=fate > 0.999)})
    return table.filter(fate > 0.001)


def long_layout() -> pa.Table:
    rounds = ROWS // LONG_SERIES
    sites = pa.array(f"site {number}" for number in range(LONG_SERIES))
    times, labels = minutes(rounds).repeat(LONG_SERIES), sites.take(np.arange(ROWS) % LONG_SERIES)
    return pa.table({"time": times, "site": labels, "load": demand(ROWS)})


def wide_layout() -> pa.Table:
    series = demand(ROWS).reshape(WIDE_SERIES, -1)
    meters = {f"meter {number}": values for number, values in enumerate(series)}
    return pa.table({"time": minutes(series.shape[1]), **meters})


def cpu_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=3))


def with_pandas(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, parse_dates=["time"])
    return frame.pivot(index="time", columns="site", values="load") if "site" in frame else frame


def reading(name: str, table: pa.Table, path: Path, target: float | None = None) -> Figure:
    pyarrow.csv.write_csv(table, path)
    ours, theirs = cpu_time(lambda: read_trace(path)), cpu_time(lambda: with_pandas(path))
    detail = f"{duration(ours)}; pandas {duration(theirs)}"
    return Figure(
        name,
        ours / theirs,
        "× pandas' time",
        target,
        at_most=True,
        detail=detail,
        lead=theirs / ours,
    )


def peak_gigabytes(path: Path) -> float:
    controller_after(read_trace(path).values)
    return peak_memory() / 1e9


def run() -> Iterable[Figure]:
    yield live_step()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.csv")
        yield reading("Reading 5 million rows", one_series(untidy=False), path, target=2)
        yield reading("The same, untidy", one_series(untidy=True), path, target=2)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_gigabytes, path).result()
        yield Figure("Memory to read and simulate them", peak, "GB", target=2, at_most=True)
        yield reading("Reading a long layout", long_layout(), path)
        yield reading("Reading a wide file", wide_layout(), path)
