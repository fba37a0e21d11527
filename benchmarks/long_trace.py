"""A default study of a million rounds, from the command line and MLflow included.

It is timed beside release 0.2.0, which is unpacked from this repository's history. Times are the
processor's, of the command and its children, so other work on the machine matters little. The cost
of what the study recommends, on its held-out rounds, is set beside that of a study whose 60 trials
are all full ones. The traces are generated, and nothing was tuned on them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.harness import Figure, duration

RELEASE, ROUNDS, SWITCHING_COST = "b50b5a8", 1_000_000, 50
REPOSITORY = Path(__file__).parents[1]
FULL_TRIALS = f"""
looks = {{ count = 0, share = 0.5 }}
problem = {{ trace = "load.csv", switching_cost = {SWITCHING_COST} }}
"""


def traces() -> Iterator[tuple[str, str, np.ndarray]]:
    """Each trace's name, time step and readings."""
    rng, rounds = np.random.default_rng(7), np.arange(ROUNDS)

    def drift(persistence: float, size: float) -> np.ndarray:
        return np.asarray(lfilter([1], [1, -persistence], rng.normal(0, size, ROUNDS)))

    day = np.exp(np.cos(2 * np.pi * rounds / 1440))
    growth = 1 + rounds / ROUNDS
    yield "growing requests", "1min", rng.poisson(200 * day * growth * np.exp(drift(0.99, 0.01)))

    office = np.clip(np.sin(2 * np.pi * rounds / 288), 0, None) * (rounds // 288 % 7 < 5)
    jobs = np.convolve((rng.random(ROUNDS) < 5e-4) * rng.exponential(200, ROUNDS), np.ones(20))
    power = 300 + 400 * office + jobs[:ROUNDS] + drift(0.8, 10) + rng.normal(0, 10, ROUNDS)
    power[rng.random(ROUNDS) < 1e-4] = 1e6
    power[rng.random(ROUNDS) < 2e-3] = np.nan
    yield "power with gaps and false readings", "5min", power.round(1)


def study(code: Path, folder: Path, *arguments: str) -> tuple[dict[str, Any], float, float]:
    """What `tuner run` prints, its processor time and its wall time."""
    command = [sys.executable, "-m", "tuner", "run", *arguments, "--json"]
    command += ["--store", tempfile.mkdtemp(dir=folder)]
    environment = os.environ | {"PYTHONPATH": str(code)}
    before, began = os.times(), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after, wall = os.times(), time.perf_counter() - began
    spent = after.children_user + after.children_system
    return json.loads(done.stdout), spent - before.children_user - before.children_system, wall


def recommended_cost(printed: dict[str, Any]) -> float:
    return float(printed["held_out"][printed["recommended"]])


def figures(name: str, folder: Path, release: Path) -> Iterator[Figure]:
    plain = "load.csv", "--switching-cost", str(SWITCHING_COST)
    ours, seconds, wall = study(REPOSITORY, folder, *plain)
    _, released, released_wall = study(release, folder, *plain)
    detail = (
        f"{duration(seconds)} against {duration(released)}; "
        f"on the clock {duration(wall)} against {duration(released_wall)}"
    )
    yield Figure(f"Time, {name}", seconds / released, "of the release's", 0.6, True, detail)
    full, seconds, _ = study(REPOSITORY, folder, "full.toml")
    cost, full_cost = recommended_cost(ours), recommended_cost(full)
    detail = f"{cost:.5g} against {full_cost:.5g}, which took {duration(seconds)}"
    yield Figure(
        f"Cost above full trials', {name}", 100 * (cost / full_cost - 1), "%", detail=detail
    )


def run() -> Iterable[Figure]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, release = Path(temporary), Path(temporary, "release")
        archive = ["git", "-C", str(REPOSITORY), "archive", "-o", f"{release}.zip", RELEASE]
        subprocess.run(archive, check=True)
        shutil.unpack_archive(f"{release}.zip", release)
        (folder / "full.toml").write_text(FULL_TRIALS, encoding="utf-8")
        for name, step, load in traces():
            times = pd.date_range("2015-01-05", periods=ROUNDS, freq=step)
            pd.DataFrame({"time": times, "load": load}).to_csv(folder / "load.csv", index=False)
            yield from figures(name, folder, release)
