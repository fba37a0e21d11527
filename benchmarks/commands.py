"""Each kind of job through the command line, from process start to exit, MLflow included.

A function or a command is a bowl of 3 parameters for 20 trials (small) or of 12 for 100 (large).
The peer is a script that runs the same search with Optuna's GP and logs each trial to MLflow. It
calls the function in its own process, and writes no report.

For the other jobs the peer is only CVXPY's solves, parametrised and timed on a sample; it pays
nothing for imports, suggestions, forecasts or logging. The constrained study is `online-lp` with
`clipped-queue`, 8 scenarios and 100 or 1,000 rounds, for 36 trials. The comparison is of MPC and
AFHC at lookahead 12, for three searches of 20 trials each, on 500 or 10,000 rounds. `tuner control`
answers 200 or 20,000 lines that are already waiting.
"""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from benchmarks import forms
from benchmarks._windows import window_time, with_cvxpy
from benchmarks.harness import Figure, wall_time
from benchmarks.production import LOOKAHEAD, SWITCHING_COST, controller_after, demand
from oco_core.smoothed import Tracking
from tuner.compare.contenders import DEFAULT_SEEDS

BOWL = """
import sys
def loss(params): return sum((x - 0.3) ** 2 for x in params.values())
if __name__ == "__main__": print(loss(dict(enumerate(map(float, sys.argv[1:])))))
"""
PEER = """
import os, subprocess, sys
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
import bowl, mlflow, optuna
kind, size, trials = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
client = mlflow.MlflowClient("sqlite:///peer.db")
experiment = client.create_experiment("bowl")
def objective(trial):
    params = {f"x{at}": trial.suggest_float(f"x{at}", 0, 1) for at in range(size)}
    command = [sys.executable, "bowl.py", *map(str, params.values())]
    loss = float(subprocess.check_output(command)) if kind == "command" else bowl.loss(params)
    run_id = client.create_run(experiment).info.run_id
    logged = [mlflow.entities.Param(name, str(value)) for name, value in params.items()]
    client.log_batch(run_id, [mlflow.entities.Metric("loss", loss, 0, 0)], logged)
    client.set_terminated(run_id)
    return loss
optuna.create_study(sampler=optuna.samplers.GPSampler(seed=0)).optimize(objective, trials)
"""


def study_time(command: str, study: dict[str, object], files: dict[str, str]) -> float:
    files = {"study.toml": tomli_w.dumps(study), **files}
    return wall_time("-m", "tuner", command, "study.toml", files=files)


def own_objective(kind: str, label: str, size: int, trials: int) -> Figure:
    space = {f"x{at}": {"low": 0.0, "high": 1.0} for at in range(size)}
    command = [sys.executable, "bowl.py", *(f"{{{name}}}" for name in space)]
    objective = {kind: command if kind == "command" else "bowl.py:loss"}
    files = {"bowl.py": BOWL, "peer.py": PEER}
    ours = study_time("run", {"trials": trials, "objective": objective, "space": space}, files)
    theirs = wall_time("peer.py", kind, str(size), str(trials), files=files)
    return Figure.speed_up(f"`run`, a {kind}, {label}", ours, "Optuna and MLflow", theirs)


def constrained(label: str, rounds: int) -> Figure:
    trials, scenarios = 36, 8
    problem = {"kind": "online-lp", "rounds": rounds, "scenarios": scenarios}
    study = {"trials": trials, "problem": problem, "algorithm": {"kind": "clipped-queue"}}
    setting, signals = forms.instance("box", 2, 3)
    theirs = trials * scenarios * rounds * forms.peer_round(setting, signals[0])
    name = f"`run`, long-term constraints, {label}"
    return Figure.speed_up(name, study_time("run", study, {}), "CVXPY", theirs)


def peer_window(slots: int) -> float:
    solve = with_cvxpy(Tracking(SWITCHING_COST / 1000), slots, 1)
    return window_time(solve, demand(200)[:, None] / 1000, slots, 1, 48)


def comparison(label: str, rounds: int) -> Figure:
    trials, kinds, slots = 20, ["mpc", "afhc"], 12
    study = {
        "trials": trials,
        "problem": {"trace": "load.csv", "switching_cost": SWITCHING_COST},
        "algorithm": {"kind": kinds, "lookahead": slots},
    }
    ours = study_time("compare", study, {"load.csv": "load\n" + as_lines(rounds)})
    theirs = len(kinds) * DEFAULT_SEEDS * trials * 0.75 * rounds * peer_window(slots)
    return Figure.speed_up(f"`compare`, {label}", ours, "CVXPY", theirs)


def control(label: str, rounds: int) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        controller_after(demand(2000)).save(saved := Path(folder, "controller.json"))
        ours = wall_time("-m", "tuner", "control", str(saved), lines=as_lines(rounds))
    return Figure.speed_up(f"`control`, {label}", ours, "CVXPY", rounds * peer_window(LOOKAHEAD))


def as_lines(rounds: int) -> str:
    return "".join(f"{value}\n" for value in demand(rounds))


def run() -> Iterable[Figure]:
    for kind in ("function", "command"):
        yield own_objective(kind, "small", 3, 20)
        yield own_objective(kind, "large", 12, 100)
    for job, sizes in (
        (constrained, (100, 1000)),
        (comparison, (500, 10_000)),
        (control, (200, 20_000)),
    ):
        yield from map(job, ("small", "large"), sizes)
