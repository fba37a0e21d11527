"""Each predictor runs at its defaults on the taxi trace (10,320 rounds; a generated one of that
length where the file is absent), with 24 leads. A trial is the forecasts, AFHC's decisions and
their cost. The peer is parametrised CVXPY with Clarabel on AFHC's windows alone, one a round, timed
on a sample. "Largest" is the dearest corner of the search range. Error is the root mean square over
the leads on the last quarter, as a share of `last-value`'s. A live round is one forecast and one
update. "Small" is the same trial on the first 500 rounds.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from benchmarks._windows import window_time, with_cvxpy
from benchmarks.harness import Figure, best_time, duration, rounded
from benchmarks.rollouts import LOOKAHEAD, TAXI_COST, TAXI_UNIT, taxi
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS, History, Outside, Predictor, forecast_errors, future
from oco_core.smoothed import AFHC, Tracking, simulate

SMALL = 500
LARGEST = {"lasso": {"lags": 48, "penalty": 1e-3}, "wiener": {"taps": 200}}


def trial(predictor: Predictor, signal: Tensor, outside: Outside) -> None:
    problem, algorithm = Tracking(TAXI_COST), AFHC(lookahead=LOOKAHEAD)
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
    earlier = torch.cat([signal[:48], signal[:-48]])
    outside = future(earlier)
    ours = best_time(lambda: trial(predictor, signal, outside))
    naive = error(PREDICTORS["last-value"](), signal, outside)
    short = signal[:SMALL]
    small = best_time(lambda: trial(predictor, short, future(earlier[:SMALL])))
    more = (
        f"; small {rounded(peer * SMALL / len(signal) / small)}×; "
        f"error {error(predictor, signal, outside) / naive:.2f}; "
        f"a live round {duration(live_round(predictor, signal, outside))}"
    )
    target = 200 if predictor.kind == "holt-winters" else 50
    return Figure.speed_up(f"A trial with {name}", ours, "CVXPY", peer, target, more)


def run() -> Iterable[Figure]:
    signal, clarabel = taxi(), with_cvxpy(Tracking(TAXI_COST / TAXI_UNIT), LOOKAHEAD, 1)
    peer = len(signal) * window_time(clarabel, signal.numpy() / TAXI_UNIT, LOOKAHEAD, 1, 48)
    history = History(signal[: 3 * len(signal) // 4])
    for kind, cls in PREDICTORS.items():
        yield measure(f"`{kind}`", build(cls, history), signal, peer)
        if kind in LARGEST:
            yield measure(f"`{kind}`, largest", build(cls, history, **LARGEST[kind]), signal, peer)
