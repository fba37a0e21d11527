"""`tuner run --each` on 10 and on 100 series of 2,000 rounds, with default capacity studies of 20
trials. The time is the command's, from process start until MLflow has every trial. The trials' own
time is what the journals record: the rollouts and their scoring, without the search's thinking.
Memory is the peak of the largest process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Figure, duration

ROUNDS = 2_000
STUDY = """
trials = 20
[problem]
kind = "capacity"
trace = "fleet.csv"
unit_capacity = 10.0
start_cost = 1.0
shortfall_cost = 2.5
delay = 2
"""


def tuned(count: int) -> tuple[float, float, float]:
    """The command's seconds, those of its trials, and its peak memory in MB."""
    rng, hours = np.random.default_rng(0), np.arange(ROUNDS)[:, None]
    shape = 1 + 0.4 * np.sin(2 * np.pi * hours / 24 + rng.uniform(0, 6, count))
    loads = rng.uniform(50, 500, count) * shape * rng.lognormal(0, 0.05, (ROUNDS, count))
    times = pd.date_range("2024-01-01", periods=ROUNDS, freq="h", name="time")
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(loads, times).add_prefix("service-").to_csv(Path(folder, "fleet.csv"))
        Path(folder, "fleet.toml").write_text(STUDY, encoding="utf-8")
        command = [sys.executable, "-m", "tuner", "run", "fleet.toml", "--each"]
        began, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise subprocess.CalledProcessError(status, command)
        journals = (
            path.read_text(encoding="utf-8") for path in Path(folder).rglob("journal.jsonl")
        )
        lines = (line for journal in journals for line in journal.splitlines())
        trials = sum(json.loads(line).get("seconds", 0.0) for line in lines)
    return seconds, trials, usage.ru_maxrss / 1024


def run() -> Iterator[Figure]:
    (few, _, small), (many, trials, large) = tuned(10), tuned(100)
    detail = f"{duration(many)}; 10 series {duration(few)}"
    yield Figure("Time of 100 series over that of 10", many / few, "×", 12, True, detail)
    detail = f"{large:.0f} MB; 10 series {small:.0f} MB"
    yield Figure("Memory of 100 series over that of 10", large / small, "×", 12, True, detail)
    detail = f"the trials alone {duration(trials)}"
    yield Figure(
        "Time of 100 series over that of their trials", many / trials, "×", 3, True, detail
    )
