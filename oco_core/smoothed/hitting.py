"""A user's own hitting cost: its base class, its slopes, and a quick check that it is convex."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient

_ROUNDING = 1e-9


@dataclass(frozen=True)
class HittingCost(ABC):
    """The base of a user's own hitting cost. Any parameters are fields of a frozen dataclass."""

    @abstractmethod
    def cost(self, supply: Tensor, signal: Tensor) -> Tensor:
        """The cost of one round in which K x is `supply` (n,) and y is `signal` (n,).

        It is a single number, zero or more, and convex in `supply`; it need not be smooth. Write
        it with PyTorch's operations, and with `torch.where` in place of `if`, since it is
        differentiated and is applied to many rounds at once by `torch.vmap`.
        """


def own_costs(hitting: HittingCost, supply: Tensor, signal: Tensor) -> Tensor:
    """The costs (...) of `supply` and `signal` (..., n). A round with any NaN costs nothing."""
    if signal.sum().isnan():
        filled, missing = without_gaps(signal)
        costs = own_costs(hitting, supply.where(~missing[..., None], filled), filled)
        return costs.masked_fill(missing, 0.0)
    parts = torch.broadcast_tensors(supply, signal)
    rows = (
        p.clone(memory_format=torch.contiguous_format).flatten(0, -2)
        for p in map(torch.atleast_2d, parts)
    )
    return torch.vmap(hitting.cost)(*rows).to(supply.dtype).view(parts[0].shape[:-1])


def without_gaps(signal: Tensor) -> tuple[Tensor, Tensor]:
    """`signal` (..., n) with a real round in place of each that has a NaN, and which those are."""
    missing = signal.isnan().any(-1)
    stand_in = signal[~missing][:1].sum(0) + float(missing.all())
    return signal.where(~missing[..., None], stand_in), missing


def own_slopes(hitting: HittingCost, supply: Tensor, signal: Tensor) -> tuple[Tensor, Tensor]:
    """The costs (...), and a subgradient (..., n) of each in `supply`."""
    with torch.inference_mode(False), torch.enable_grad():
        supply = supply.detach().clone(memory_format=torch.contiguous_format).requires_grad_()
        costs = own_costs(hitting, supply, signal.detach())
        return costs.detach(), torch.autograd.grad(costs.sum(), supply)[0]


def check_fields(hitting: HittingCost) -> None:
    """Refuse a cost whose parameters could not be saved, or told from those of another."""
    owner = next(cls for cls in type(hitting).__mro__ if "__init__" in vars(cls))
    values = (getattr(hitting, field.name) for field in dataclasses.fields(hitting))
    plain = all(isinstance(value, int | float | str | tuple | None) for value in values)
    if "__dataclass_fields__" not in vars(owner) or not plain:
        raise SettingError(
            f"the hitting cost {type(hitting).__name__} must keep its parameters as numbers or "
            "tuples in the fields of a @dataclass(frozen=True), with no __init__ of its own."
        )


def check_convex(hitting: HittingCost, supply: Tensor, signal: Tensor) -> None:
    """Refuse a cost that fails a test on the trial values `supply` (rounds, trials, n).

    A convex function lies above each of its tangents. That also fails for a wrong gradient.
    """
    name = f"the hitting cost {type(hitting).__name__}"
    try:
        costs, slopes = own_slopes(hitting, supply, signal[:, None])
    except Exception as error:
        raise SettingError(
            f"{name} could not be differentiated over a batch of rounds: {type(error).__name__}: "
            f"{str(error).partition('. ')[0]}. Its `cost` must give one number from PyTorch's "
            "operations, with torch.where in place of `if`."
        ) from error
    if wants_gradient(own_costs(hitting, supply, signal[:, None])):
        raise SettingError(
            f"{name} reads a tensor that requires grad, but a plan has no gradient in it. Detach "
            "that tensor, or work under torch.no_grad()."
        )
    steps = slopes[:, :, None] * (supply[:, None] - supply[:, :, None])
    rounding = _ROUNDING * (costs[:, None] + costs[..., None] + steps.abs().sum(-1))
    below = (costs[:, None] < costs[..., None] + steps.sum(-1) - rounding).any(1)
    undefined = costs.isnan() | (costs.isfinite() & slopes.isnan().any(-1))
    for failed, fault, remedy in (
        (undefined, "or its gradient is not a number", "Define both for every allowed action"),
        (costs < -_ROUNDING, "is negative", "Add a constant, so that its least value is zero"),
        (below, "is not convex: it lies below one of its tangents", "Make it convex in the supply"),
    ):
        for at, trial in failed.nonzero()[:1].tolist():
            place = f"supply = {_shown(supply[at, trial])} and signal = {_shown(signal[at])}"
            raise SettingError(f"{name} {fault} at {place}. {remedy}.")


def _shown(values: Tensor) -> str:
    return "[" + ", ".join(f"{value:.6g}" for value in values.tolist()) + "]"
