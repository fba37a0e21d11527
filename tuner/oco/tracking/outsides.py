"""The forecasts that an episode hands its predictor: the user's, or a part of some others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from oco_core.predictors import Outside

if TYPE_CHECKING:
    from tuner.oco.traces import Forecasts


@dataclass(frozen=True)
class Logged:
    """The user's own forecasts."""

    forecasts: Forecasts
    device: torch.device | None = None

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        return torch.from_numpy(self.forecasts.window(start, stop, leads)).to(self.device)


@dataclass(frozen=True)
class Chosen:
    """Those of some scenarios. As in any index, None adds a dimension for one scenario."""

    outside: Outside
    scenarios: int | slice | None

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        return self.outside(start, stop, leads)[self.scenarios]


@dataclass(frozen=True)
class Until:
    """Those of the rounds before `end`."""

    outside: Outside
    end: int

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        forecasts = self.outside(start, stop, leads)
        if stop + leads <= self.end:
            return forecasts
        rounds = torch.arange(start, stop, device=forecasts.device)
        targets = rounds[:, None] + torch.arange(leads, device=forecasts.device)
        return forecasts.masked_fill(targets[..., None] >= self.end, torch.nan)
