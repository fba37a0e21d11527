"""Newton's method on the optimality conditions: exact in one step once it knows what binds."""

import torch
from torch import Tensor

from oco_core.constrained.constraints import times
from oco_core.constrained.prox.problem import Point, Problem, point

TRUST = 20.0  # a step this many times its residual comes from a nearly singular system


def newton_step(problem: Problem, at: Point, barred: Tensor) -> tuple[Point, Tensor]:
    """Hold at g = 0 each row whose multiplier can move, and step to that solution.

    A long step is cut where it first meets a bound, as in an active-set method. The row that
    stopped it is `barred` until a whole step is taken; the new `barred` is returned.
    """
    response, drift = _response(problem, at)
    residual = at.values + times(at.jacobian, drift)
    below, above = problem.low - at.multipliers, problem.high - at.multipliers
    binds = residual.clamp(below, above).bool() | (below * above).bool()
    binds &= ~barred
    residual = residual * binds
    gram = response @ at.jacobian.mT
    change = _solve(gram, binds, residual)
    allowed = change.clamp(below, above)
    if not torch.equal(allowed, change):
        reach = _reach(allowed, change)
        first = (allowed != change) & (reach == reach.amin(-1, keepdim=True))
        change = _solve(gram, binds & ~first, torch.where(first, allowed, residual))
    wild = change.abs().amax(-1, keepdim=True) > TRUST * residual.abs().amax(-1, keepdim=True)
    if wild.any():
        reach = _reach(change.clamp(below, above), change)
        length = torch.minimum(reach.amin(-1, keepdim=True), _release(at, change))
        length = torch.where(wild, length, 1)
        barred = (barred | (reach <= length)) & (length < 1)
        # Overshooting by a hair lands the stopping row exactly on its bound.
        change = change * (length * (1 + 1e-9)).clamp(max=1)
    else:
        barred = torch.zeros_like(barred)
    x = at.x + drift - (response * change.unsqueeze(-1)).sum(-2)
    multipliers = (at.multipliers + change).clamp(problem.low, problem.high)
    return point(problem, x.clamp(problem.lower, problem.upper), multipliers), barred


def _response(problem: Problem, at: Point) -> tuple[Tensor, Tensor]:
    """How x falls per unit of each multiplier (lanes, m, p), and how it moves if none changes."""
    inside = (at.free == at.clipped).unsqueeze(-2)
    response, drift = at.jacobian * inside, at.clipped - at.x
    if problem.rows.Q is None:
        return response, drift
    hessian = problem.rows.curvature(at.multipliers) * inside
    hessian.diagonal(dim1=-2, dim2=-1).add_(1)
    both = torch.cat([response, drift.unsqueeze(-2)], -2)
    both = torch.linalg.solve_ex(hessian, both, left=False).result
    return both[:, :-1], both[:, -1]


def _solve(gram: Tensor, binds: Tensor, wanted: Tensor) -> Tensor:
    """The multipliers' change: (gram change)_i = wanted_i where row i binds, else wanted_i."""
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    system = torch.where(binds.unsqueeze(-1), gram.add(identity, alpha=1e-14), identity)
    change = torch.linalg.solve_ex(system, wanted).result
    return torch.where(binds, change, wanted)  # exactly, whatever the pivoting rounded


def _reach(allowed: Tensor, change: Tensor) -> Tensor:
    """The share of its change that each multiplier can take."""
    return (allowed / change).nan_to_num(1.0)


def _release(at: Point, change: Tensor) -> Tensor:
    """The share of the change at which a coordinate first comes off its bound."""
    shares = (at.free - at.clipped) / times(at.jacobian.mT, change)
    return torch.where(shares > 0, shares, 1).amin(-1, keepdim=True)
