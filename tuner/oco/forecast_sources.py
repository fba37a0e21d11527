"""Sources of exogenous forecasts: the user's own logs, and parts of another source."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from oco_core.predictors import Outside

if TYPE_CHECKING:
    from tuner.oco.traces import Forecasts


@dataclass(frozen=True)
class LoggedForecasts:
    """The forecasts in the user's file."""

    forecasts: Forecasts
    device: torch.device | None = None

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        return torch.from_numpy(self.forecasts.window(start, stop, leads)).to(self.device)


@dataclass(frozen=True)
class OfScenarios:
    """Forecasts of the selected scenarios. As in any index, None adds a dimension for one."""

    outside: Outside
    scenarios: int | slice | None

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        return self.outside(start, stop, leads)[self.scenarios]


@dataclass(frozen=True)
class OfStretches:
    """Forecasts of one trace, as a scenario for each stretch. Its rounds count from its begin."""

    outside: Outside
    begins: tuple[int, ...]

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        return torch.cat([self.outside(at + start, at + stop, leads) for at in self.begins])


@dataclass(frozen=True)
class OfRoundsBefore:
    """Forecasts of the rounds before `end`, with NaN for any later round."""

    outside: Outside
    end: int

    def __call__(self, start: int, stop: int, leads: int) -> Tensor:
        forecasts = self.outside(start, stop, leads)
        if stop + leads <= self.end:
            return forecasts
        rounds = torch.arange(start, stop, device=forecasts.device)
        targets = rounds[:, None] + torch.arange(leads, device=forecasts.device)
        return forecasts.masked_fill(targets[..., None] >= self.end, torch.nan)
