"""Predictors that add a neural network's output to another predictor's forecasts.

`oco_core.smoothed.train` fits the network on control cost. Until then it adds nothing.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from oco_core.errors import SettingError
from oco_core.hyper import POSITIVE, Between, Log, build, hyper
from oco_core.predictors.autoregression import seasons_back_hyper, short_season_hyper
from oco_core.predictors.base import Predictor
from oco_core.predictors.hedge import Hedge
from oco_core.predictors.history import History
from oco_core.predictors.shared_hypers import season_hyper
from oco_core.predictors.supplied import Supplied
from oco_core.scans import carry_forward, prepend
from oco_core.subclasses import has_user_code

ERRORS = 8  # The network sees this many of the latest errors.
LATER_LEADS = (1, 2, 3, 4, 6, 9, 16)  # Each of these leads begins a group that shares an output.
INPUTS, OUTPUTS = ERRORS + 3, len(LATER_LEADS) + 1


class State(NamedTuple):
    base: Any
    errors: Tensor  # (..., n, ERRORS) observed less forecast, the latest last, and zero in a gap
    last: Tensor  # (..., n) the latest observation


class Fitted(NamedTuple):
    """What training finds: the units of each coordinate (n,), and the module's `state_dict`."""

    error: Tensor
    centre: Tensor
    spread: Tensor
    weights: Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Network(Predictor):
    """The base of the neural predictors. One network serves every coordinate.

    Its inputs are the base predictor's latest errors, their mean size, the change that it forecasts
    and the signal's level. Its outputs are offsets for groups of leads, in units of a usual error.
    To use any other `torch.nn.Module`, derive a class that overrides `module`.
    """

    hooks: ClassVar[tuple[str, ...]] = ("module",)

    width: int = hyper(
        16, valid=Between(1, 4096, whole=True), search=Log(4, 64), doc="units in a hidden layer"
    )
    training_rate: float = hyper(
        0.01, valid=POSITIVE, search=Log(1e-3, 0.1), doc="the learning rate of Adam"
    )
    training_steps: int = hyper(
        100, valid=Between(1, 1_000_000, whole=True), doc="steps of training on all the tuning data"
    )
    fitted: Fitted | None = field(default=None, repr=False, compare=False)

    def module(self, inputs: int, outputs: int) -> nn.Module:
        """A new network from (batch, inputs) to (batch, outputs). It is converted to float64."""
        last = nn.Linear(self.width, outputs)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        hidden = nn.Linear(inputs, self.width), nn.SiLU(), nn.Linear(self.width, self.width)
        return nn.Sequential(*hidden, nn.SiLU(), last)

    @property
    @abstractmethod
    def base(self) -> Predictor:
        """The predictor whose forecasts the network adjusts."""

    @property
    def warm_up(self) -> int:
        return self.base.warm_up

    def init(self, start: Tensor) -> State:
        return State(self.base.init(start), start.new_zeros(*start.shape, ERRORS), start)

    def forecast(self, state: State, leads: int, outside: Tensor | None = None) -> Tensor:
        forecast = self.base.forecast(state.base, leads, outside)
        return self._adjusted(forecast, _inputs(state.errors, state.last, forecast))

    def update(self, state: State, observed: Tensor, outside: Tensor | None = None) -> State:
        leads = 1 if outside is None else outside.shape[-2]
        error = (observed - self.base.forecast(state.base, leads, outside)[..., 0, :]).nan_to_num()
        return State(
            self.base.update(state.base, observed, outside),
            torch.cat([state.errors[..., 1:], error.expand_as(state.last).unsqueeze(-1)], -1),
            observed.where(~observed.isnan(), state.last),
        )

    def run(
        self, state: State, observed: Tensor, leads: int, outside: Tensor | None = None
    ) -> tuple[Tensor, State]:
        if has_user_code(self):  # This would bypass the methods that a subclass overrides.
            return super().run(state, observed, leads, outside)
        forecasts, inputs, state = self.unadjusted(state, observed, leads, outside)
        return self._adjusted(forecasts, inputs), state

    def unadjusted(
        self, state: State, observed: Tensor, leads: int, outside: Tensor | None
    ) -> tuple[Tensor, Tensor, State]:
        """`run` for the base predictor, with the network's inputs (..., T, n, INPUTS) second."""
        forecasts, base = self.base.run(state.base, observed, leads, outside)
        fresh = (observed - forecasts[..., 0, :]).nan_to_num().mT
        fresh = fresh.expand(*state.last.shape, -1)
        errors = torch.cat([state.errors, fresh], -1).unfold(-1, ERRORS, 1).transpose(-2, -3)
        last = carry_forward(prepend(state.last, observed.mT.expand_as(fresh))).mT
        inputs = _inputs(errors[..., :-1, :, :], last[..., :-1, :], forecasts)
        return (
            forecasts,
            inputs,
            State(base, errors[..., -1, :, :].clone(), last[..., -1, :].clone()),
        )

    def new_module(self, device: torch.device) -> nn.Module:
        """`module` in float64, with the same first weights every time."""
        with torch.random.fork_rng([]), torch.device("cpu"), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            return self.module(INPUTS, OUTPUTS).to(device, torch.float64)

    def _adjusted(self, forecasts: Tensor, inputs: Tensor) -> Tensor:
        if self.fitted is None:
            return forecasts
        return forecasts + offsets(self._trained, Fitted(*self.fitted), inputs, forecasts.shape[-2])

    @cached_property
    def _trained(self) -> nn.Module:
        assert self.fitted
        fitted = Fitted(*self.fitted)
        module = self.new_module(fitted.error.device)
        with torch.inference_mode(False):
            module.load_state_dict(fitted.weights)
        return module.eval().requires_grad_(False)


def offsets(module: nn.Module, units: Fitted, inputs: Tensor, leads: int) -> Tensor:
    """What the network adds to the forecasts (..., leads, n), for `inputs` (..., n, INPUTS)."""
    level = (inputs[..., -1] - units.centre) / units.spread
    # The inverse hyperbolic sine keeps one wild reading from swamping the other inputs.
    scaled = torch.cat([inputs[..., :-1] / units.error[:, None], level[..., None]], -1).asinh()
    outputs = module(scaled.reshape(-1, INPUTS))
    if not isinstance(outputs, Tensor) or outputs.shape != (scaled[..., 0].numel(), OUTPUTS):
        raise SettingError(
            f"the network {type(module).__name__} must map a tensor (batch, {INPUTS}) to one "
            f"(batch, {OUTPUTS}). Use the sizes that `module` is given."
        )
    lead = torch.arange(leads, device=inputs.device)
    groups = torch.bucketize(lead, lead.new_tensor(LATER_LEADS), right=True)
    return outputs.view(*inputs.shape[:-1], OUTPUTS).index_select(-1, groups).mT * units.error


def _inputs(errors: Tensor, last: Tensor, forecasts: Tensor) -> Tensor:
    others = torch.stack([errors.abs().mean(-1), forecasts[..., 0, :] - last, last], -1)
    return torch.cat([errors, others], -1)


@dataclass(frozen=True, kw_only=True)
class Neural(Network):
    """The hedge's forecasts, adjusted by a neural network that is trained on control cost."""

    kind: ClassVar[str] = "neural"

    season: int = season_hyper()
    seasons_back: int = seasons_back_hyper()
    short_season: int = short_season_hyper()

    @cached_property
    def base(self) -> Predictor:
        seasons = {name: getattr(self, name) for name in ("season", "seasons_back", "short_season")}
        return build(Hedge, History(), lags=ERRORS, **seasons)


class NeuralSupplied(Network):
    """The supplied forecasts, adjusted by a neural network that is trained on control cost."""

    kind: ClassVar[str] = "neural-supplied"
    outside: ClassVar[Literal["none", "future", "supplied"]] = "supplied"
    base = Supplied()
