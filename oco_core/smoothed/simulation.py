"""Run a predictor and an algorithm over a signal."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oco_core.errors import SolverError
from oco_core.gradients import require_differentiable
from oco_core.predictors.base import Predictor
from oco_core.predictors.outside import ForecastStream, Outside
from oco_core.smoothed.algorithms.base import Algorithm
from oco_core.smoothed.offline import aligned
from oco_core.smoothed.player import Player
from oco_core.smoothed.problem import Tracking

CHUNK_FORECASTS = 1 << 20  # About this many forecast values are held in memory at once.


class Rollout(NamedTuple):
    """The decisions (..., T, d), and the states that are ready for round T + 1."""

    decisions: Tensor
    algorithm_state: Any
    predictor_state: Any


def simulate(
    problem: Tracking,
    algorithm: Algorithm,
    predictor: Predictor,
    signal: Tensor,
    start: Tensor,
    outside: Outside | None = None,
) -> Rollout:
    """Control `signal` (..., T, n) from the action `start` (..., d). Lanes are independent.

    `outside` gives the forecasts that a predictor such as `supplied` works on. Raises
    SolverError if the forecasts or decisions diverge, or a plan cannot be certified.

    The decisions are differentiable in the signal, the start, the outside forecasts, and the real
    hyperparameters that are given as tensors. Where a form, an algorithm or a predictor has no
    gradient, a tensor that requires grad raises SettingError.
    """
    signal, start = aligned(problem, signal, start)
    algorithm.check(problem)
    player, rounds = Player(problem, algorithm), signal.shape[-2]
    each_round = signal.numel() // rounds * player.leads
    chunk = math.ceil(rounds / math.ceil(rounds / max(CHUNK_FORECASTS // each_round, 1)))
    require_differentiable(algorithm, signal, start)
    stream = ForecastStream(predictor, signal, problem.supply(start), outside)

    decisions = signal.new_empty(*signal.shape[:-1], start.shape[-1])
    state = player.init(start)
    for first in range(0, rounds, chunk):
        stop = min(first + chunk, rounds)
        observed, forecasts = signal[..., first:stop, :], stream.advance(first, stop, player.leads)
        _check_forecasts(predictor, forecasts)
        require_differentiable(algorithm, forecasts)
        forecasts = forecasts.expand(*observed.shape[:-1], *forecasts.shape[-2:])
        decisions[..., first:stop, :], state = player.run(state, forecasts, observed)
    return Rollout(decisions, player.finished(state), stream.state)


def without_negatives(problem: Tracking, actions: Tensor, unsigned: Tensor) -> Tensor:
    """Raise to zero each negative action that serves only a series marked `unsigned` (..., n).

    While that series is not negative, this lowers both the hitting and the switching cost. Under
    step limits nothing is raised, since the move to or from zero could break one.
    """
    if not problem.one_to_one or problem.limited or actions.min() >= 0:
        return actions
    serves = problem.least_squares(torch.where(unsigned, 1.0, torch.nan).to(actions)) > 0
    return problem.project(actions.masked_fill(serves & (actions < 0), 0.0))


def _check_forecasts(predictor: Predictor, forecasts: Tensor) -> None:
    """Refuse forecasts that are not finite. Only exogenous forecasts may have gaps."""
    total = forecasts.sum() if predictor.outside == "none" else forecasts.nansum()
    if not total.isfinite():
        raise SolverError(
            f"the forecasts of {predictor} diverged: they are not finite. Try other values."
        )
