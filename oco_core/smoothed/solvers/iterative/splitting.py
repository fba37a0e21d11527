"""A quick guess at the prices of short windows, by Douglas-Rachford splitting.

Eliminating x leaves a quadratic in the prices over a box. Its matrix is the same for all
windows, so an iteration for the whole batch is one matrix product. The guess only has to tell
which prices sit at their limits, so it is made in single precision.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.smoothed.solvers.iterative.programme import Programme, Windows

LARGEST = 768
"""The most prices, or actions, in a window for which the dense matrices pay."""

_PENALTY = 0.25
_RELAXATION = 0.9
_FAR = 1e6


class Operators(NamedTuple):
    """Dense maps between the flattened actions and prices of a window with no gaps."""

    inverse: Tensor  # of the smooth cost's Hessian
    response: Tensor  # the fall in x for each unit of price
    intake: Tensor
    reflection: Tensor


@lru_cache(maxsize=8)
def operators(programme: Programme, slots: int) -> Operators:
    """The maps for windows of `slots` slots."""
    rows = programme.rows
    eye = torch.eye(slots, dtype=torch.float64, device=programme.units.device)
    difference = eye - eye.roll(1, 0).tril()
    terms = torch.kron(eye, rows.on_action) + torch.kron(difference, rows.on_move)
    springs = torch.kron(difference.T @ difference, programme.stiffness.diag())
    inverse = torch.linalg.inv(torch.kron(eye, programme.hessian) + springs)
    response = terms @ inverse
    dual = response @ terms.T + rows.give.repeat(slots).diag()
    penalty = (_PENALTY * dual.diagonal()).clamp(min=1 / _FAR).diag()
    intake = 2 * torch.linalg.inv(dual + penalty)
    reflection = penalty @ intake - penalty.sign()
    return Operators(inverse, response, intake.float(), reflection.float())


def free_plans(windows: Windows) -> Tensor:
    """The optimum when every price is zero."""
    pull = windows.pull
    return (pull.flatten(1) @ operators(windows.programme, pull.shape[1]).inverse).view_as(pull)


def split(windows: Windows, iterations: int) -> tuple[Tensor, Tensor]:
    """Plans, and prices that lie beyond their limits where those limits seem to bind."""
    x = free_plans(windows)
    maps = operators(windows.programme, x.shape[1])
    excess = (windows.terms(x) - windows.offset).clamp_(-_FAR, _FAR)
    drive = excess.flatten(1).float() @ maps.intake
    low, high = (end.float().expand_as(excess).flatten(1) for end in (windows.low, windows.high))
    trial = torch.zeros_like(drive)
    for _ in range(iterations):
        mirrored = torch.lerp(trial, trial.clamp(low, high), 2.0)
        trial.lerp_(torch.addmm(drive, mirrored, maps.reflection), _RELAXATION)
    trial = trial.double().view_as(excess)
    return x - (trial.clamp(windows.low, windows.high).flatten(1) @ maps.response).view_as(x), trial
