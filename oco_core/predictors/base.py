"""The base classes of predictors, which are pure functions over an explicit state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from oco_core.gradients import require_differentiable
from oco_core.hyper import Tunable, lanewise
from oco_core.lanes import init_lanes, run_lanes
from oco_core.limits import MAX_VALUES, require_at_most
from oco_core.subclasses import checked_result, has_user_code, is_batched

State = Any
"""A NamedTuple, possibly nested, of tensors and Python ints. Its tensors may hold NaN."""

CHUNK_ROUNDS = 16_384


@dataclass(frozen=True, kw_only=True)
class Predictor(Tunable, ABC):
    """Forecasts a signal of n coordinates from its past. Leading dimensions are batch.

    A missing observation is NaN. A NaN forecast means that forecasts have run out at that lead.
    """

    outside: ClassVar[Literal["none", "future", "supplied"]] = "none"
    """What the `outside` arguments hold: nothing, the true values, or someone's forecasts."""

    @property
    def warm_up(self) -> int:
        """Roughly how many rounds pass before the start no longer shows in the forecasts."""
        return 1

    @abstractmethod
    def init(self, start: Tensor) -> State:
        """The state before round one; `start` (..., n) is forecast until something is seen."""

    @abstractmethod
    def forecast(self, state: State, leads: int, outside: Tensor | None = None) -> Tensor:
        """Forecasts (..., leads, n), where lead 0 is the coming round."""

    @abstractmethod
    def update(self, state: State, observed: Tensor, outside: Tensor | None = None) -> State:
        """The state after seeing `observed` (..., n); `outside` is what `forecast` was given."""

    def run(
        self, state: State, observed: Tensor, leads: int, outside: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Step through `observed` (..., T, n), with `outside` (..., T, leads, n) if it takes any.

        Gives the forecasts made before each round, (..., T, leads, n), and the last state.
        """
        forecasts, shape = [], (leads, observed.shape[-1])
        batch = None if is_batched(type(self)) else observed.shape[:-2]

        def given(t: int) -> Tensor | None:
            return None if outside is None else outside[..., t, :, :].clone()

        for t in range(observed.shape[-2]):
            # Arguments and results are copied, since a user's predictor may work in place.
            forecast = self.forecast(state, leads, given(t))
            forecasts.append(checked_result(forecast, self, "forecast", batch, shape).detach())
            state = self.update(state, observed[..., t, :].clone(), given(t))
        if not forecasts:
            return _no_forecasts(observed, leads), state
        return torch.stack(torch.broadcast_tensors(*forecasts), -3), state


class Vectorised(Predictor):
    """A predictor that forecasts all the rounds of a stretch at once.

    The first field of its state has the shape of `start`. Formulas that map (..., k) to (...,
    leads, k) serve both uses: k is the n coordinates in a live round, and time in a stretch.
    """

    @abstractmethod
    def run_series(
        self, state: State, series: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, State]:
        """Do `run` with time last: `series` is (..., n, T), and forecasts (..., n, leads, T)."""

    def run(
        self, state: State, observed: Tensor, leads: int, outside: Tensor | None = None
    ) -> tuple[Tensor, State]:
        if has_user_code(self):  # `run_series` would bypass the methods that a subclass overrides.
            return super().run(state, observed, leads, outside)
        rounds = observed.shape[-2]
        series = observed.mT.expand(*state[0].shape, rounds)
        if outside is not None:
            outside = outside.transpose(-1, -3).expand(*state[0].shape, leads, rounds)
        parts = []
        for first in range(0, rounds, CHUNK_ROUNDS):
            chunk = slice(first, first + CHUNK_ROUNDS)
            given = None if outside is None else outside[..., chunk]
            forecasts, state = self.run_series(state, series[..., chunk], leads, given)
            parts.append(forecasts)
        if not parts:
            return _no_forecasts(series.mT, leads), state
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        return joined.transpose(-1, -3), _cloned(state)


def init_predictor(predictor: Predictor, start: Tensor) -> State:
    """`predictor.init`, for a batch of lanes that `run_predictor` will go on with."""
    require_differentiable(predictor, start)  # Not its state, which may use autograd for itself.
    return init_lanes(predictor, predictor.init, start)


def run_predictor(
    predictor: Predictor, state: State, observed: Tensor, leads: int, outside: Tensor | None
) -> tuple[Tensor, State]:
    """`predictor.run`. A class that is not batched is stepped lane by lane, as it is live."""
    require_differentiable(predictor, observed, outside)
    run = type(predictor).run if is_batched(type(predictor)) else Predictor.run
    return run_lanes(
        lambda own, seen, given: run(predictor, own, seen, leads, given),
        state,
        (observed, 2),
        (outside, 3),
    )


def repeated(value: Tensor, leads: int) -> Tensor:
    """The same forecast (..., k) at every lead, (..., leads, k)."""
    return value.unsqueeze(-2).expand(*value.shape[:-1], leads, value.shape[-1])


def steps_ahead(leads: int, like: Tensor) -> Tensor:
    """The column 1, ..., leads, of shape (leads, 1). It is cached, so never write to it."""
    return _steps(leads, like.dtype, like.device)


def decaying(value: Tensor, share: float, leads: int) -> Tensor:
    """`value` (..., k) times share^1, ..., share^leads: (..., leads, k)."""
    value = value.unsqueeze(-2)
    if isinstance(share, Tensor):
        return value * lanewise(share, value) ** steps_ahead(leads, value)
    return value * _powers(share, leads, value.dtype, value.device)


def present(values: Tensor) -> Tensor:
    """One where there is a value, zero at NaN."""
    return values.eq(values).to(values.dtype)


def require_room(start: Tensor, each: int) -> None:
    """Refuse a predictor that would hold `each` values for every entry of `start`."""
    remedy = "Use a shorter season, fewer lags or fewer scenarios"
    require_at_most("values in the predictor's state", start.numel() * each, MAX_VALUES, remedy)


def smallest(value: float | Tensor) -> float:
    """The smallest value of a hyperparameter, which may be stacked with one value for each lane."""
    return float(value.min()) if isinstance(value, Tensor) else value


# A live round is a few dozen tiny operations, so caching these constants is worthwhile. One that
# was made in inference mode could never be used in a gradient.
@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _steps(leads: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.arange(1, leads + 1, dtype=dtype, device=device).unsqueeze(-1)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _powers(share: float, leads: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return share ** _steps(leads, dtype, device)


def _no_forecasts(observed: Tensor, leads: int) -> Tensor:
    return observed.new_empty(*observed.shape[:-1], leads, observed.shape[-1])


def _cloned(state: State) -> State:
    """Copy a state, whose tensors may be views that keep a whole stretch alive."""
    if isinstance(state, tuple):
        return getattr(state, "_make", tuple)(map(_cloned, state))
    return state.clone() if isinstance(state, Tensor) else state
