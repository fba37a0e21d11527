"""Telling whether autograd is at work, and refusing it where the gradient would be wrong."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from oco_core.errors import SettingError
from oco_core.lanes import tensors_in
from oco_core.subclasses import declares


def wants_gradient(*values: Any) -> bool:
    """Whether autograd is following any of the values. Its forward mode is refused."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise SettingError("a rollout has no forward-mode derivative. Use backward or grad.")
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def require_differentiable(owner: Any, *inputs: Any) -> None:
    """Refuse to hand an algorithm or a predictor a gradient that it would not pass on."""
    if not declares(type(owner), "differentiable") and wants_gradient(*tensors_in([owner, inputs])):
        raise SettingError(
            f"{type(owner).__name__} has no gradient, but it was given a tensor that requires "
            "grad. Detach that tensor, or choose a differentiable kind, such as mpc or supplied."
        )
