"""Simulating an algorithm over a signal, and totalling its cost and violation."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oco_core.constrained.algorithms.base import Algorithm, State
from oco_core.constrained.gradients import is_differentiated, require_built_in
from oco_core.constrained.player import Player
from oco_core.constrained.setting import Feedback, Setting
from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient
from oco_core.lanes import final_state, init_lanes, run_lanes
from oco_core.limits import MAX_LANES, require_at_most
from oco_core.predictors import Outside, Predictor
from oco_core.predictors.outside import ForecastStream

CHUNK_ROUNDS = 256
CHUNK_VALUES = 1 << 20  # lanes times rounds times the observation's width


class Tally(NamedTuple):
    """Sums over rounds, for each lane. They are NaN in a lane that failed."""

    cost: Tensor  # (...)
    clipped: Tensor  # (..., m) sum of [g_i]+
    signed: Tensor  # (..., m) sum of g_i
    worst: Tensor  # (...) the largest [g_i]+

    @classmethod
    def of(cls, costs: Tensor, values: Tensor) -> "Tally":
        """Sum the rounds' costs (..., T) and their constraints' values (..., T, m)."""
        excess = values.relu()
        return cls(costs.sum(-1), excess.sum(-2), values.sum(-2), excess.amax((-2, -1)))

    @property
    def violation(self) -> Tensor:
        """The clipped violation sum_i sum_t [g_i]+, in which slack offsets nothing."""
        return self.clipped.sum(-1)

    @property
    def net_violation(self) -> Tensor:
        """The net violation sum_i [sum_t g_i]+, in which slack offsets other rounds' excess."""
        return self.signed.relu().sum(-1)

    def plus(self, later: "Tally") -> "Tally":
        return Tally(
            self.cost + later.cost,
            self.clipped + later.clipped,
            self.signed + later.signed,
            self.worst.maximum(later.worst),
        )


class Rollout(NamedTuple):
    decisions: Tensor  # (..., T, p), or (..., 0, p) if they were not kept
    algorithm_state: State
    predictor_state: Any
    tally: Tally  # of the scored rounds


def simulate(
    setting: Setting,
    algorithm: Algorithm,
    predictor: Predictor | Sequence[Predictor],
    signal: Tensor,
    start: Tensor | None = None,
    outside: Outside | None = None,
    *,
    warm_up: int = 0,
    keep: bool = True,
) -> Rollout:
    """Play every round of `signal` (..., T, n) from `start` (..., p), by default the centre.

    The lanes are the broadcast of both batches. Stacked hyperparameters take the first dimension,
    as does a list of predictors, which may be of any kinds. `outside` holds supplied hints. The
    first `warm_up` rounds are played but not scored. Without `keep`, memory does not grow with T.

    A lane becomes NaN if it diverges, leaves the domain or has an uncertified prox step.

    The result is differentiable in whichever of the signal, the start, the hints, the real
    hyperparameters and the fields of a user's loss or constraint require grad. Where it would not
    be, `SettingError` is raised.
    """
    signal, start = signal.double(), setting.domain.middle if start is None else start.double()
    _check(setting, signal, start, warm_up)
    algorithm.check(setting)
    signal = setting.carried(signal)
    batch = torch.Size(np.broadcast_shapes(signal.shape[:-2], start.shape[:-1]))
    require_at_most("lanes", batch.numel(), MAX_LANES, "Run fewer trials or scenarios at once")
    player, listed = Player(setting, algorithm), not isinstance(predictor, Predictor)
    predictors = [predictor] if isinstance(predictor, Predictor) else predictor
    tracked = is_differentiated(setting, algorithm, predictors, signal, start, outside)
    if tracked and not start.requires_grad:  # A user's loss keeps its graph only if x has one.
        start = start.detach().requires_grad_()
    with player.guard():
        state = init_lanes(algorithm, partial(algorithm.init, setting), start.expand(*batch, -1))
    first_hint = setting.default_observation.expand(*batch[listed:], -1)
    streams = [ForecastStream(one, signal, first_hint, outside) for one in predictors]
    kept, tally, last = [start.new_empty(*batch, 0, setting.size)], None, None
    rounds = max(1, min(CHUNK_ROUNDS, CHUNK_VALUES // (batch.numel() * signal.shape[-1])))
    for first in range(0, signal.shape[-2], rounds):
        stop = min(first + rounds, signal.shape[-2])
        each = [_hints(setting, stream, first, stop) for stream in streams]
        hints = torch.stack(torch.broadcast_tensors(*each)) if listed else each[0]
        observed = signal[..., first:stop, :]
        if not tracked and wants_gradient(hints):
            tracked = require_built_in(setting, algorithm)
        with player.guard():
            play = partial(player.play, batch, tracked)
            actions, state = run_lanes(play, state, (hints, 2), (observed, 2))
        actions = actions.where(setting.domain.contains(actions), torch.nan)
        if keep:
            kept.append(actions)
        if (skip := max(warm_up - first, 0)) < observed.shape[-2]:
            seen = Feedback(setting, actions[..., skip:, :], observed[..., skip:, :])
            fees = setting.switching_costs(seen.action, actions[..., skip - 1, :] if skip else last)
            part = Tally.of(seen.loss_value + fees, seen.scored_values)
            tally = part if tally is None else tally.plus(part)
        last = actions[..., -1, :]
    assert tally is not None  # `_check` has made sure that some round is scored.
    states = [stream.state for stream in streams]
    return Rollout(torch.cat(kept, -2), final_state(state), states if listed else states[0], tally)


def _hints(setting: Setting, stream: ForecastStream, first: int, stop: int) -> Tensor:
    """The next hints. Gaps in outside forecasts are filled, but any other NaN is a divergence."""
    hints = stream.advance(first, stop, 1)[..., 0, :]
    return hints if stream.predictor.outside == "none" else setting.filled(hints)


def _check(setting: Setting, signal: Tensor, start: Tensor, warm_up: int) -> None:
    if signal.ndim < 2 or signal.shape[-1] != len(setting.default_observation):
        raise SettingError(
            f"The signal has shape {tuple(signal.shape)}, but this setting needs "
            f"(..., rounds, {len(setting.default_observation)}). Say what else it holds by "
            "`features`, `varying` or `expected`."
        )
    if start.shape[-1:] != (setting.size,):
        raise SettingError(f"The start must have {setting.size} entries, one for each variable.")
    if not 0 <= warm_up < signal.shape[-2]:
        raise SettingError(
            f"warm_up = {warm_up} leaves none of the {signal.shape[-2]} rounds to score. Lower it."
        )
