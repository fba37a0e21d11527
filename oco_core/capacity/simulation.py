"""Run a predictor and an algorithm over a load."""

import torch
from torch import Tensor

from oco_core.capacity.algorithms.base import Algorithm
from oco_core.capacity.problem import Capacity
from oco_core.errors import SettingError, SolverError
from oco_core.lanes import final_state, init_lanes, run_lanes
from oco_core.predictors.base import Predictor
from oco_core.predictors.outside import ForecastStream, Outside
from oco_core.smoothed.simulation import CHUNK_FORECASTS, Rollout
from oco_core.subclasses import has_user_code


def simulate(
    problem: Capacity,
    algorithm: Algorithm,
    predictor: Predictor,
    load: Tensor,
    start: Tensor,
    outside: Outside | None = None,
) -> Rollout:
    """Serve `load` (..., T, 1) from the units `start` (..., 1), which are already serving."""
    problem.check_load(load)
    if load.requires_grad or start.requires_grad:
        raise SettingError("whole units have no gradient. Detach the load and the start.")
    start = start.expand(*load.shape[:-2], 1)
    stream = ForecastStream(predictor, load, start * problem.unit_capacity, outside)
    state = init_lanes(algorithm, lambda units: algorithm.init(problem, units), start)
    run = Algorithm.run if has_user_code(algorithm) else type(algorithm).run
    rounds, leads, parts = load.shape[-2], algorithm.leads(problem), []
    chunk = max(CHUNK_FORECASTS // (start.numel() * leads), 1)
    for first in range(0, rounds, chunk):
        observed = load[..., first : first + chunk, :]
        forecasts = stream.advance(first, first + observed.shape[-2], leads)
        if forecasts.isinf().any() or (predictor.outside == "none" and forecasts.isnan().any()):
            raise SolverError(f"the forecasts of {predictor} diverged. Try other values.")
        forecasts = forecasts.expand(*observed.shape[:-1], leads, 1)
        decisions, state = run_lanes(
            lambda *given: run(algorithm, problem, *given), state, (forecasts, 3), (observed, 2)
        )
        parts.append(decisions)
    decisions = torch.cat(parts, -2)
    if not problem.allows(decisions, start):
        raise SolverError(
            f"{algorithm} ordered units that are not whole, or that break a bound or a step limit."
        )
    return Rollout(decisions, final_state(state), stream.state)
