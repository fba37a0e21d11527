"""Calling a user's function of one action and one observation on a batch, with its subgradients."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient
from oco_core.lanes import map_lanes
from oco_core.subclasses import is_batched

Function = Callable[[Tensor, Tensor], Tensor]


def call_by_lane(
    owner: object, function: Function, shape: tuple[int, ...], x: Tensor, observed: Tensor
) -> Tensor:
    """The results (..., *shape) of `owner`'s function, which may use autograd itself."""
    batch, tracked = (
        np.broadcast_shapes(x.shape[:-1], observed.shape[:-1]),
        wants_gradient(x, observed),
    )
    if 0 in batch:
        return x.new_zeros((*batch, *shape))
    with torch.inference_mode(False):
        pair = x.expand(*batch, -1), observed.expand(*batch, -1)
        result = function(*pair) if is_batched(type(owner)) else map_lanes(owner, function, *pair)
    return result if tracked else result.detach()


def subgradients(
    name: str, function: Function, x: Tensor, observed: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """A batched function's values (..., k), and their subgradients in x (..., k, p), by autograd.

    With `weights` (..., k) there is one subgradient, of the weighted sum.
    """
    batch = np.broadcast_shapes(x.shape[:-1], observed.shape[:-1])
    tracked = wants_gradient(x, observed, x if weights is None else weights)
    with torch.inference_mode(False), torch.enable_grad():
        x = (x if tracked else x.detach()).expand(*batch, -1).clone().requires_grad_()
        values = function(x.clone(), observed.clone())
        if 0 in batch:
            return values, x.new_zeros(*values.shape, x.shape[-1])
        if not values.requires_grad:
            raise SettingError(
                f"{name}.value has no gradient, as happens if it counts, rounds, returns a "
                "constant from an `if`, or uses NumPy or .item(). Write a convex function of x in "
                "PyTorch's operations, such as relu and torch.where."
            )
        sums = values.reshape(-1, values.shape[-1]).sum(0)
        if weights is not None:
            sums = (values * weights.clone()).sum()[None]
        slopes = [
            torch.autograd.grad(total, x, retain_graph=True, create_graph=tracked)[0]
            for total in sums
        ]
        return values if tracked else values.detach(), torch.stack(slopes, -2)
