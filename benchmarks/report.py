"""What a report costs.

A usual report is that of the quick start. It is written by a fresh process that has just run
the study, so importing Matplotlib counts, as it does at the end of `tuner run`. The yardstick is a
fresh process that imports PyTorch, BoTorch, MLflow, pandas and Matplotlib. Both are CPU time.
The large report has 2,000 trials of twelve parameters, a tenth of them failed, and six charts of
four curves over a million rounds.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import tuner
from benchmarks.harness import Figure, duration
from tuner.findings import Chart, Findings, Series

QUICK_START = Path(__file__).parents[1] / "studies" / "quickstart.toml"

USUAL = """
import sys, time, tuner
study = tuner.load(sys.argv[1]).run(None, progress=False)
start = time.process_time()
from tuner.report import write_report
write_report(study, sys.argv[2])
print(time.process_time() - start)
"""
IMPORTS = """
import time, torch, botorch, mlflow, pandas, matplotlib.figure
print(time.process_time())
"""


def run() -> Iterable[Figure]:
    from tuner.report import write_report

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.html"
        usual, imports = _seconds(USUAL, QUICK_START, path), _seconds(IMPORTS)
        yield Figure.speed_up("A usual report, against imports", usual, "imports", imports, 1)
        yield Figure("A usual report's size", path.stat().st_size / 1e6, "MB")
        study, start = large_study(), time.process_time()
        size = write_report(study, path).stat().st_size / 1e6
        took = f"written in {duration(time.process_time() - start)}"
        yield Figure("2,000 trials on a million rounds", size, "MB", 10, at_most=True, detail=took)


def large_study() -> tuner.Study:
    """A study at the size that a report is meant to take."""
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(12)]
    study = tuner.Study({name: tuner.Real(0, 1) for name in names}, store=None, noisy=False)
    for x in rng.random((2_000, len(names))):
        study.add(dict(zip(names, x, strict=True)), None if x[0] > 0.9 else float(x @ x))
    rounds = np.arange(1_000_000)
    curves = [Series.of(label, rounds, rng.normal(size=len(rounds))) for label in "abcd"]
    charts = [
        Chart(key=key, title=key, x_label="round", y_label="cost", series=curves)
        for key in "uvwxyz"
    ]
    study.conclude(Findings(headline="Generated results.", charts=charts).model_dump())
    return study


def _seconds(script: str, *arguments: Path) -> float:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
