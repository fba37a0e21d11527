"""Prox steps in other geometries than the Euclidean, or under constraints that are a function.

Each first tries a quick step, such as the one that ignores the constraints. The other lanes go to
the batched barrier method, or for a function to the bundle method, and are NaN if uncertified.
"""

import torch
from torch import Tensor

from oco_core import bundle
from oco_core.barrier.batch import Batch
from oco_core.barrier.programmes import Programmes, Rows, Solutions, matvec
from oco_core.constrained.constraint_functions import UserConstraints
from oco_core.constrained.constraints import Constraints
from oco_core.constrained.domains import Box, Domain
from oco_core.constrained.prox.solver import HARD, ProxSolver
from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient

GAPS = 1e-12, 1e-9  # aimed at and accepted, relative to the objective's range
BUNDLE_GAPS = 1e-10, 1e-7
SMALLER = 1e-3  # A step is solved again in a box this many times the size, if it lies well inside.
MAX_TIGHTENINGS = 4
MAX_TANGENTS = 12
EXACT = 1e-12  # A tangent is exact if it misses by less than this share of the action's size.
RESOLVED = 1e-6
TINY = 1e-300

AnyConstraints = Constraints | UserConstraints


class FunctionProxSolver:
    """What `ProxSolver` does, for constraints that a user wrote as a function."""

    explicit = None

    def __init__(self, domain: Domain, constraints: UserConstraints) -> None:
        self.domain, self.constraints = domain, constraints

    def zero_multipliers(self, like: Tensor) -> Tensor:
        return self.constraints.zeros(like)

    def project(self, target: Tensor, near: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        return self.prox(target, torch.full_like(multipliers, torch.inf), near, multipliers)

    def prox(
        self, target: Tensor, weights: Tensor, near: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor]:
        _refuse_gradient("under a ConstraintFunction", target, weights, self.constraints.observed)
        x, metric = self._by_tangents(target, weights), torch.ones_like(target)
        return _nearest(self.domain, self.constraints, target, metric, weights, x), multipliers

    def _by_tangents(self, target: Tensor, weights: Tensor) -> Tensor:
        """Step under the constraints' tangents at the last answer, until they are exact there.

        A tangent lies below its function, so that answer is the true one. This is quick where the
        step is short beside the curvature. The other lanes get NaN.
        """
        domain = self.domain
        x, values, slopes = self.constraints.tangents(domain.project(target))
        done = ((values <= 0) | (weights == 0)).all(-1, keepdim=True)
        answer, going, error = (
            x.where(done, torch.nan),
            ~done,
            torch.full_like(x[..., :1], torch.inf),
        )
        for _ in range(MAX_TANGENTS):
            if not going.any():
                break
            rows = Constraints(slopes, matvec(slopes, x) - values)
            norms = slopes.norm(dim=-1).clamp(min=TINY)
            capped = weights.minimum(
                HARD * (target.norm(dim=-1, keepdim=True) + domain.max_norm) / norms
            )
            solver = ProxSolver(domain, rows)
            moved = solver.prox(target, capped, x, solver.zero_multipliers(x))[0]
            x, values, slopes = self.constraints.tangents(moved.where(going & moved.isfinite(), x))
            misses = (values - rows.values(x).relu()) / norms
            last, error = error, misses.amax(-1, keepdim=True) + 0 * moved[..., :1]
            done = going & (error <= EXACT * x.norm(dim=-1, keepdim=True))
            answer, going = x.where(done, answer), going & ~done & (error < last / 4)
        return answer


def project_in_norm(
    domain: Domain, constraints: AnyConstraints, target: Tensor, metric: Tensor
) -> Tensor:
    """The feasible x with the least (x - target)' metric (x - target).

    `metric` is positive definite, (..., p, p), or else its diagonal, shaped like `target`.
    """
    x, clipping = domain.project(target), metric.ndim == target.ndim and isinstance(domain, Box)
    if clipping and isinstance(constraints, Constraints) and constraints.constant:
        return x
    _refuse_gradient("in a norm other than the Euclidean", target, metric)
    values = constraints.values(x)
    known = (values <= 0).all(-1)
    if not clipping:
        known &= (x - target).norm(dim=-1) <= 1e-14 * target.norm(dim=-1)
    x, weights = x.where(known.unsqueeze(-1), torch.nan), torch.full_like(values, torch.inf)
    return _nearest(domain, constraints, target, metric, weights, x)


def entropic_prox(
    simplex: Domain, constraints: AnyConstraints, logits: Tensor, weights: Tensor
) -> Tensor:
    """The x on the simplex with the least KL(x, softmax(logits)) + <weights, [g(x)]+>."""
    x = logits.softmax(-1)
    if isinstance(constraints, Constraints) and constraints.constant:
        return x
    _refuse_gradient("in the entropic geometry under constraints", logits, weights)
    lanes = ((constraints.values(x) > 0) & (weights > 0)).any(-1)
    if not lanes.any():
        return x
    logits = logits.log_softmax(-1)[lanes]

    def divergence(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = x.clamp(min=TINY)
        ratios = x.log() - logits
        return (x * (ratios - 1)).sum(-1), ratios, x.reciprocal().diag_embed()

    lower, upper, _, _ = simplex.as_constraints()
    scale, start = -logits.amin(-1, keepdim=True), simplex.middle.expand_as(logits)
    known = Programmes(divergence, Rows.none(x), lower, upper, start, scale)
    found = _solve(known, simplex, constraints.take(lanes), weights[lanes])
    # The barrier keeps every weight above its own precision, but the tiny ones matter later.
    exact = (logits - found.force).softmax(-1)
    x[lanes] = exact.where(found.x < RESOLVED, found.x)
    return x / x.sum(-1, keepdim=True)


def _nearest(
    domain: Domain,
    constraints: AnyConstraints,
    target: Tensor,
    metric: Tensor,
    weights: Tensor,
    x: Tensor,
) -> Tensor:
    """The prox step in a norm. `x` holds the answers that are known already, and else NaN."""
    lanes = x.isnan().any(-1) & target.sum(-1).isfinite()
    if not lanes.any():
        return x
    lower, upper, _, _ = domain.as_constraints()
    reach = float(torch.maximum(-lower, upper).max())
    for _ in range(1 + MAX_TIGHTENINGS):  # A huge bound that stands for none costs digits.
        matrix = metric[lanes].diag_embed() if metric.ndim == target.ndim else metric[lanes]
        box = lower.clamp(min=-reach), upper.clamp(max=reach)
        start = domain.middle if domain.middle.abs().max() < reach / 2 else (box[0] + box[1]) / 2
        known = _distance(target[lanes], matrix, *box, start)
        found = _solve(known, domain, constraints.take(lanes), weights[lanes]).x
        x[lanes] = domain.project(found)
        reach *= SMALLER
        lanes = lanes & (x.abs().amax(-1) < reach / 10)
        if not lanes.any():
            break
    return x


def _distance(
    target: Tensor, matrix: Tensor, lower: Tensor, upper: Tensor, start: Tensor
) -> Programmes:
    """Half the squared distance from the target, less its value at `start`."""
    pull, room = matvec(matrix, start - target), (upper - lower) / 2

    def objective(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        curved = matvec(matrix, x - start)
        return ((x - start) * (pull + curved / 2)).sum(-1), pull + curved, matrix

    scale = ((pull.abs() + matrix.diagonal(0, -2, -1) * room) * room).mean(-1, keepdim=True)
    return Programmes(objective, Rows.none(target), lower, upper, start.expand_as(target), scale)


def _solve(
    known: Programmes, domain: Domain, constraints: AnyConstraints, weights: Tensor
) -> Solutions:
    own = domain.as_constraints().as_rows()
    if isinstance(constraints, Constraints):
        rows = constraints.as_rows()._replace(high=weights).joined(own)
        return Batch(known._replace(rows=rows)).solve(*GAPS)
    functions = bundle.Functions(lambda x: constraints.tangents(domain.project(x)), weights)
    return bundle.minimise(known._replace(rows=known.rows.joined(own)), functions, *BUNDLE_GAPS)


def _refuse_gradient(where: str, *tensors: Tensor) -> None:
    if wants_gradient(*tensors):
        raise SettingError(
            f"A projection or prox step {where} cannot be differentiated. Use an algorithm that "
            'takes none, such as "yu-neely-wei", or simulate under torch.no_grad().'
        )
