"""Telling whether autograd is at work, and refusing it where the gradient would be wrong."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from oco_core.errors import SettingError
from oco_core.lanes import tensors_in
from oco_core.subclasses import declares


def wants_gradient(*values: Any) -> bool:
    """Whether autograd is following any of the values, in either of its modes."""
    return any(
        (value.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(value).tangent is not None
        for value in values
        if isinstance(value, Tensor)
    )


def require_differentiable(owner: Any, *inputs: Any) -> None:
    """Refuse to hand an algorithm or a predictor a gradient that it would not pass on."""
    if not declares(type(owner), "differentiable") and wants_gradient(*tensors_in([owner, inputs])):
        raise SettingError(
            f"{type(owner).__name__} has no gradient, but it was given a tensor that requires "
            "grad. Detach that tensor, or choose a differentiable kind, such as mpc or supplied."
        )
