"""The whole job: 60 trials of AFHC with Holt-Winters on the taxi trace, lookahead 1 to 48.

Ours is the wall time of `tuner run` in an empty folder, from process start to the report, with
MLflow's database created and filled; the better of two runs. MLflow has a process of its own, so
this uses both cores.

The peer is the same search by Optuna's GP sampler, logged through MLflow's client, with
parametrised CVXPY and Clarabel as the solver. Its imports, suggestions and logging are timed in
full. Its objective is timed on a sample: 20 windows at each trial's lookahead, multiplied by the
tuning rounds. It pays nothing for its forecasts, and makes no verdict and no report.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import SHARED_DATA, Figure, wall_time

TRIALS, SAMPLE, UNIT = 60, 20, 1000.0
TAXI = SHARED_DATA / "nab_nyc_taxi.csv"
STUDY = f"""
trials = {TRIALS}
[problem]
trace = '{TAXI}'
switching_cost = 2000.0
[algorithm]
kind = "afhc"
lookahead = {{ low = 1, high = 48 }}
[predictor]
kind = "holt-winters"
"""


def command_time(*arguments: str) -> float:
    return wall_time("-m", "tuner", *arguments, files={"taxi.toml": STUDY})


def peer_time(folder: str) -> float:
    began = time.perf_counter()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.chdir(folder)
    import mlflow
    import optuna

    from benchmarks._windows import window_time, with_cvxpy

    client = mlflow.MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("taxi")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0))
    total = time.perf_counter() - began

    import tuner

    Path("taxi.toml").write_text(STUDY, encoding="utf-8")
    task = tuner.load("taxi.toml")
    signal = task.family.split.tuning.signal[0].numpy() / UNIT
    for _ in range(TRIALS):
        began = time.perf_counter()
        trial = study.ask()
        for name, parameter in task.space.items():
            if isinstance(parameter, tuner.Choice):
                trial.suggest_categorical(name, parameter.options)
            else:
                suggest = (
                    trial.suggest_int if isinstance(parameter, tuner.Int) else trial.suggest_float
                )
                suggest(name, parameter.low, parameter.high, log=parameter.log)
        total += time.perf_counter() - began

        loss, slots = task.evaluate(trial.params), trial.params["algorithm.lookahead"]
        problem = task.family.problem.with_caution(trial.params["algorithm.caution"] / UNIT)
        total += len(signal) * window_time(with_cvxpy(problem, slots, 1), signal, slots, 1, SAMPLE)

        began = time.perf_counter()
        study.tell(trial, loss)
        run_id = client.create_run(experiment).info.run_id
        params = [mlflow.entities.Param(key, str(value)) for key, value in trial.params.items()]
        client.log_batch(run_id, [mlflow.entities.Metric("loss", loss, 0, 0)], params)
        client.set_terminated(run_id)
        total += time.perf_counter() - began
    return total


def run() -> Iterable[Figure]:
    if not TAXI.is_file():
        print(f"The job is not timed, since {TAXI} is absent.", file=sys.stderr)
        return
    ours = min(command_time("run", "taxi.toml") for _ in range(2))
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as fresh:
        theirs = fresh.submit(peer_time, folder).result()
    yield Figure.speed_up("The whole job", ours, "Optuna, CVXPY and MLflow", theirs, 100)
    main_job = ("run", str(TAXI), "--column", "value", "--switching-cost", "2000")
    yield Figure("`tuner run` on the taxi trace with no study file", command_time(*main_job), "s")
    yield Figure("`tuner simulate` on the taxi trace", command_time("simulate", "taxi.toml"), "s")
    yield Figure("`tuner --help`", command_time("--help"), "s")
