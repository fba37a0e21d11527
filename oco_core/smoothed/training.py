"""Training a neural predictor through the controller, on control cost.

This is decision-focused learning: Donti, Amos and Kolter (2017), "Task-based End-to-end Model
Learning in Stochastic Optimization".
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from oco_core.errors import SolverError
from oco_core.predictors import Outside, future
from oco_core.predictors.naive import Perfect
from oco_core.predictors.neural import Fitted, Network, offsets
from oco_core.predictors.outside import source_for
from oco_core.smoothed.algorithms.base import Algorithm
from oco_core.smoothed.algorithms.commitment import MPC
from oco_core.smoothed.offline import aligned
from oco_core.smoothed.player import Player
from oco_core.smoothed.problem import Tracking
from oco_core.smoothed.simulation import simulate
from oco_core.smoothed.solvers.scalar import simplified
from oco_core.smoothed.solvers.windows import require_gradient
from oco_core.subclasses import declares

N = TypeVar("N", bound=Network)

STRETCHES, ROUNDS = 32, 48  # A step of training plays this many stretches, each of this length.
_SETTLING = 6  # The first rounds of a stretch are not scored, since its start is a guess.
_MOST_VALUES = 1 << 22  # Only the latest rounds are used if their forecasts would exceed this.


class _Data(NamedTuple):
    """Each round's data, (lanes, T, ...)."""

    signal: Tensor
    forecasts: Tensor
    inputs: Tensor
    starts: Tensor  # where the controller stands before the round, on the base's forecasts


class _Given(Perfect):
    """Hands the algorithm the outside forecasts, exactly as they are."""

    outside = "supplied"


def train(
    problem: Tracking,
    algorithm: Algorithm,
    predictor: N,
    signal: Tensor,
    start: Tensor,
    outside: Outside | None = None,
    *,
    on_cost: bool = True,
) -> N:
    """`predictor` with its network fitted to lower the cost of control. See `simulate` for shapes.

    Each step of Adam plays random stretches of `signal`, and follows the gradient of their cost,
    or without `on_cost` that of their squared forecast errors. The same inputs give the same
    result. An algorithm with no gradient is stood in for by MPC, and whole units by real ones.
    """
    signal, start = aligned(problem, signal.detach(), start.detach())
    problem = trainable(problem, start.shape[-1]) if on_cost else problem
    if not declares(type(algorithm), "differentiable"):
        algorithm = MPC(lookahead=algorithm.leads(problem))
    leads = Player(problem, algorithm).leads
    with torch.no_grad():
        data = _gathered(problem, algorithm, predictor, signal, start, outside, leads)
    known = data.signal.flatten(0, 1)
    error = (known - data.forecasts[:, :, 0].flatten(0, 1)).abs().nanmean(0)
    centre = known.nanmean(0).nan_to_num()
    spread = (known - centre).abs().nanmean(0)
    spread = spread.where(spread > 0, 1.0)
    units = Fitted(error.where(error > 0, 1e-3 * spread), centre, spread, {})
    truth = future(data.signal)(0, data.signal.shape[1], leads)
    module, generator = predictor.new_module(signal.device), np.random.default_rng(0)
    length = min(ROUNDS + problem.delay, data.signal.shape[1])
    scored = slice(min(_SETTLING + problem.delay, length // 2), None)

    def loss() -> Tensor:
        lanes, firsts = (
            torch.from_numpy(generator.integers(count, size=(STRETCHES, 1))).to(signal.device)
            for count in (len(data.signal), data.signal.shape[1] - length + 1)
        )
        rounds = firsts + torch.arange(length, device=signal.device)
        seen, forecasts, inputs, starts = (part[lanes, rounds] for part in data)
        forecasts = forecasts + offsets(module, units, inputs, leads)
        if not on_cost:
            return (forecasts - truth[lanes, rounds]).nan_to_num().square().mean()
        decisions = _decisions(problem, algorithm, seen, starts[:, 0], forecasts)
        hitting, switching = problem.round_costs(decisions, seen, starts[:, 0])
        return (hitting + switching)[:, scored].mean()

    optimiser = torch.optim.Adam(module.parameters(), predictor.training_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, predictor.training_steps)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.default_generator.manual_seed(0)  # For a module that draws, as dropout does.
        usual = 0.0
        for step in range(1, predictor.training_steps + 1):
            optimiser.zero_grad()
            value = loss()
            if not value.isfinite():
                raise SolverError(f"the training of {predictor} diverged. Lower training_rate.")
            # Dividing by the usual loss frees the steps from the units of the costs.
            usual += (value.item() - usual) / step
            (value / (usual or 1.0)).backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimiser.step()
            schedule.step()
    return replace(predictor, fitted=units._replace(weights=dict(module.state_dict())))


def trainable(problem: Tracking, size: int) -> Tracking:
    """The problem to train on, for actions of `size`. Raises SettingError if it has no gradient."""
    real = replace(problem, whole_units=False)
    require_gradient(simplified(real, size), 1)
    return real


def _gathered(
    problem: Tracking,
    algorithm: Algorithm,
    predictor: Network,
    signal: Tensor,
    start: Tensor,
    outside: Outside | None,
    leads: int,
) -> _Data:
    """Run the base predictor and the controller once, since training changes neither much."""
    rounds = signal.shape[-2]
    first = max(rounds - max(_MOST_VALUES * rounds // (signal.numel() * leads), 4 * ROUNDS), 0)
    source = source_for(predictor, signal, outside)
    given, signal = source and source(first, rounds, leads), signal[..., first:, :]
    state = predictor.init(problem.supply(start))
    forecasts, inputs, _ = predictor.unadjusted(state, signal, leads, given)
    decisions = _decisions(problem, algorithm, signal, start, forecasts)
    starts = torch.cat([start.unsqueeze(-2), decisions[..., :-1, :]], -2)
    lanes = signal.dim() - 2
    return _Data(*(p.reshape(-1, *p.shape[lanes:]) for p in (signal, forecasts, inputs, starts)))


def _decisions(
    problem: Tracking, algorithm: Algorithm, signal: Tensor, start: Tensor, forecasts: Tensor
) -> Tensor:
    def outside(first: int, stop: int, leads: int) -> Tensor:
        return forecasts[..., first:stop, :, :]

    return simulate(problem, algorithm, _Given(), signal, start, outside).decisions
