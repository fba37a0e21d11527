"""What makes a rollout differentiable, though its solvers work in place and keep no graph.

A solver's result is given a gradient by adding a `change` to it: a tensor whose value is zero, and
whose gradient is that of the result's linearisation. Only first derivatives are right this way.
"""

from typing import Any

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.scans import Elements, scan


def change(value: Tensor) -> Tensor:
    """Zero, with the gradient of `value` wherever that is not NaN."""
    return _Change.apply(value)


def chained(responses: Tensor, own: Tensor, start: Tensor) -> Tensor:
    """The changes in actions (lanes, steps, keep, d), where each step begins at the last one's end.

    A step's actions change by `own`, plus `responses` (lanes, steps, keep, d, d) times the change
    in its start. That of the first step is `start` (lanes, d).
    """
    maps = torch.cat([torch.zeros_like(responses[:, :1, -1]), responses[:, :-1, -1]], 1)
    drives = torch.cat([start[:, None], own[:, :-1, -1]], 1)
    starts = scan(_compose, (maps.movedim(1, -1), drives.movedim(1, -1)))[1].movedim(-1, 1)
    return own + (responses * starts[:, :, None, None]).sum(-1)


def _compose(earlier: Elements, later: Elements) -> Elements:
    (first, drive), (second, added) = earlier, later
    return (second[:, :, :, None] * first[:, None]).sum(2), (second * drive[:, None]).sum(2) + added


class _Change(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        ctx.missing = value.isnan()
        return torch.zeros_like(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            raise SettingError("a rollout has only first derivatives. Leave out create_graph.")
        return gradient.masked_fill(ctx.missing, 0.0)
