"""Each predictor runs at its defaults on the taxi trace (10,320 rounds; a generated one of that
length where the file is absent), with 24 leads. A trial is the forecasts, AFHC's decisions and
their cost. The peer is parametrised CVXPY with Clarabel on AFHC's windows alone, one a round, timed
on a sample. "Largest" is the dearest corner of the search range. Error is the root mean square over
the leads on the last quarter, as a share of `last-value`'s. A live round is one forecast and one
update.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import SHARED_DATA, Figure, best_time, duration
from benchmarks.production import LOOKAHEAD, SWITCHING_COST, demand
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History, Outside, Predictor, forecast_errors, future
from oco_core.smoothed import AFHC, Tracking, simulate

TAXI = SHARED_DATA / "nab_nyc_taxi.csv"
LARGEST = {"lasso": {"lags": 48, "penalty": 1e-3}, "wiener": {"taps": 200}}


def cvxpy_window(values: np.ndarray) -> float:
    import cvxpy as cp

    plan, wanted, start = cp.Variable(LOOKAHEAD), cp.Parameter(LOOKAHEAD), cp.Parameter(1)
    moves = cp.norm1(cp.diff(cp.hstack([start, plan])))
    window = cp.Problem(cp.Minimize(cp.sum_squares(plan - wanted) / 2 + SWITCHING_COST * moves))

    def solve(first: int) -> None:
        wanted.value, start.value = values[first + 1 :][:LOOKAHEAD], values[first : first + 1]
        window.solve(solver=cp.CLARABEL)

    return best_time(lambda: [solve(first) for first in range(48)], 10) / 48


def trial(predictor: Predictor, signal: Tensor, outside: Outside) -> None:
    problem, algorithm = Tracking(SWITCHING_COST), AFHC(lookahead=LOOKAHEAD)
    rollout = simulate(problem, algorithm, predictor, signal, signal[0], outside)
    problem.round_costs(rollout.decisions, signal, signal[0])


def error(predictor: Predictor, signal: Tensor, outside: Outside) -> float:
    errors = forecast_errors(predictor, signal, signal[0], LOOKAHEAD, outside)
    return float(errors[-len(signal) // 4 :].mean().sqrt())


@torch.inference_mode()  # as the controller runs
def live_round(predictor: Predictor, signal: Tensor, outside: Outside) -> float:
    given = None if predictor.outside == "none" else outside(0, len(signal), LOOKAHEAD)
    _, first = predictor.run(predictor.init(signal[0]), signal, LOOKAHEAD, given)
    stream, row = signal[:512].unbind(), None if given is None else given[0]

    def step_through() -> None:
        state = first
        for observed in stream:
            predictor.forecast(state, LOOKAHEAD, row)
            state = predictor.update(state, observed, row)

    return best_time(step_through, 3) / len(stream)


def measure(name: str, predictor: Predictor, signal: Tensor, peer: float) -> Figure:
    # A stand-in for an operator's forecast: the value of a day before.
    outside = future(torch.cat([signal[:48], signal[:-48]]))
    ours = best_time(lambda: trial(predictor, signal, outside))
    naive = error(PREDICTORS["last-value"](), signal, outside)
    detail = (
        f"{duration(ours)}; CVXPY {duration(peer)}; "
        f"error {error(predictor, signal, outside) / naive:.2f}; "
        f"a live round {duration(live_round(predictor, signal, outside))}"
    )
    return Figure(f"A trial with {name}", peer / ours, target=50, detail=detail)


def run() -> Iterable[Figure]:
    values = (
        np.loadtxt(TAXI, delimiter=",", skiprows=1, usecols=1) if TAXI.exists() else demand(10_320)
    )
    signal = torch.from_numpy(values).view(-1, 1)
    history, peer = History(signal[: 3 * len(signal) // 4]), cvxpy_window(values) * len(values)
    for kind, cls in PREDICTORS.items():
        yield measure(f"`{kind}`", build(cls, history), signal, peer)
        if kind in LARGEST:
            yield measure(f"`{kind}`, largest", build(cls, history, **LARGEST[kind]), signal, peer)
