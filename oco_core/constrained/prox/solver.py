"""The prox solver, which prepares a domain and its constraints once and picks a method."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from oco_core.barrier.programmes import matvec
from oco_core.constrained.constraints import Constraints
from oco_core.constrained.domains import Domain
from oco_core.constrained.prox.active_set import newton_step
from oco_core.constrained.prox.admm import MAX_ADMM_SIZE, Admm
from oco_core.constrained.prox.breakpoint_search import solve_last_multiplier
from oco_core.constrained.prox.derivative import with_derivative
from oco_core.constrained.prox.explicit import MAX_TABULATED, ExplicitSolution
from oco_core.constrained.prox.interior_point import interior_point
from oco_core.constrained.prox.problem import (
    FAR,
    ROUNDING,
    Iterate,
    ProxProblem,
    certified,
    evaluate,
    l1_norm,
)
from oco_core.gradients import wants_gradient

NEWTON_STEPS = 16  # This many cost about as much as the interior-point method.
# With many rows, Newton's method seldom converges unless it does so within a few steps.
MANY_ROWS, FEW_STEPS = 10, 4
HARD = 1e12  # This weight, relative to the distances involved, makes a penalty a constraint.
SAME = 1e-14  # Normalised rows that are this close count as the same row.


class ProxSolver:
    """Solves min over X of |x - target|^2 / 2 + <weights, [g(x)]+> for a batch of lanes.

    Each solve takes a warm start for x and the multipliers, and returns both. A lane that cannot be
    certified gets NaN without affecting the others. `tabulate` spends a few milliseconds on the
    explicit solution of a small problem, which pays if the solver serves many rounds.
    """

    def __init__(self, domain: Domain, constraints: Constraints, *, tabulate: bool = False) -> None:
        self.domain, self.constraints = domain, constraints
        self._lower, self._upper, self._cut, self._equality = domain.as_constraints()
        self._free = constraints.constant
        self._size = (self._upper - self._lower).amax(-1, keepdim=True) / 2
        self._max_norm = torch.maximum(-self._lower, self._upper).norm(dim=-1, keepdim=True)
        self._far = FAR * self._max_norm
        rows = constraints if self._cut is None else _joined(constraints, self._cut)
        self._rows, norms = _normalised(rows, self._max_norm.max())
        self._norms = norms[..., : constraints.count]
        self._parallel = _parallel(self._rows)
        self._to_low, self._to_high = self._multiplier_bounds()
        width = sum(rows.A.shape) if rows.A.ndim == 2 and rows.Q is None else math.inf
        split = rows.count > 1 and width <= MAX_ADMM_SIZE
        self._admm = Admm(self._rows.A) if split else None
        tabulated = tabulate and rows.b.ndim == 1 and width <= MAX_TABULATED
        self.explicit = self._tabulate() if tabulated else None

    def with_limits(self, b: Tensor) -> "ProxSolver":
        """A solver for other limits `b` (..., m), which reuses this one's preparation."""
        other, rows = copy.copy(self), self._rows
        limits = b / self._norms
        if self._cut is not None:
            limits = torch.cat([limits, rows.b[-1:].expand(*b.shape[:-1], 1)], -1)
        other.constraints = Constraints(self.constraints.A, b, self.constraints.Q)
        other._rows, other.explicit = Constraints(rows.A, limits, rows.Q), None
        if self._parallel is not None:
            other._to_low, other._to_high = other._multiplier_bounds()
        return other

    def zero_multipliers(self, like: Tensor) -> Tensor:
        """The multipliers to pass to a first solve, for points shaped like `like`."""
        return like.new_zeros(*like.shape[:-1], self._rows.count)

    def project(self, target: Tensor, near: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest point of X with g(x) <= 0."""
        weights = (HARD * self._scale(target)).expand(*target.shape[:-1], self.constraints.count)
        return self._solve(target, weights, near, multipliers)

    def prox(
        self, target: Tensor, weights: Tensor, near: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Solve for targets (..., p) and weights (..., m); all arguments have the same batch."""
        return self._solve(target, weights * self._norms, near, multipliers)

    def _multiplier_bounds(self) -> tuple[Tensor, Tensor]:
        """Matrices that turn the rows' weights into the bounds of their multipliers.

        The weights of repeated rows are added to the first of them. A row and its opposite become
        one equality, whose multiplier may be negative, since as two inequalities they have no
        interior.
        """
        b = self._rows.b
        high = b.new_ones(b.shape[-1]).diag()
        low = torch.zeros_like(high)
        if self._parallel is not None:
            apart = (b[..., None] * self._parallel - b[..., None, :]).abs()
            signs = self._parallel * (apart <= SAME * b[..., None].abs())
            signs = signs * (signs.abs().cumsum(-2) == 1)
            low, high = signs.clamp(max=0), signs.clamp(min=0)
        if self._equality:
            own = high[..., -1] - low[..., -1]
            low[..., -1], high[..., -1] = -own, own
        return low, high

    def _tabulate(self) -> ExplicitSolution:
        """Build the explicit solution. The domain's own row gets a huge constant weight."""
        low, high = (
            torch.cat([to[:, :-1], HARD**3 * self._max_norm * to[:, -1:]], 1)
            if self._cut is not None
            else torch.nn.functional.pad(to, (0, 1))
            for to in (self._to_low, self._to_high)
        )
        return ExplicitSolution(self._rows, self._lower, self._upper, low, high)

    def _scale(self, target: Tensor) -> Tensor:
        """A bound on the distance from the target to any point of X."""
        return l1_norm(target) + self._max_norm

    def _solve(
        self, target: Tensor, weights: Tensor, near: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self._free:
            return self.domain.project(target), multipliers
        if not wants_gradient(target, weights, self._rows.A, self._rows.b):
            return self._optimum(target, weights, near, multipliers)
        with torch.no_grad():
            x, multipliers = self._optimum(target, weights, near, multipliers)
        if self._cut is not None:  # The multiplier of the domain's own row has no bound.
            weights = torch.nn.functional.pad(weights, (0, 1), value=HARD**8)
        bounds = matvec(self._to_low, weights), matvec(self._to_high, weights)
        box = self._lower, self._upper
        return with_derivative(x, multipliers, target, self._rows, *bounds, *box), multipliers

    def _optimum(
        self, target: Tensor, weights: Tensor, near: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.explicit is None or not self.explicit.suits(target):
            return self._iterate(target, weights, near, multipliers)
        x, multipliers, violation = self.explicit.solve(target, weights)
        if violation.max().item() <= 0:
            return x, multipliers
        found = self._iterate(target, weights, x, multipliers)
        exact = (violation <= 0).view(*x.shape[:-1], 1)
        return torch.where(exact, x, found[0]), torch.where(exact, multipliers, found[1])

    def _iterate(
        self, target: Tensor, weights: Tensor, near: Tensor, multipliers: Tensor
    ) -> tuple[Tensor, Tensor]:
        batch = target.shape[:-1]
        pull = l1_norm(torch.cat([target, multipliers], -1)).fmin(self._far)
        if self._cut is not None:  # The domain's own row must outweigh all other terms.
            own = 1e3 * (self._scale(target) + weights.sum(-1, keepdim=True))
            weights = torch.cat([weights, own], -1)

        def lanes(tensor: Tensor) -> Tensor:
            return tensor.reshape(-1, tensor.shape[-1])

        def shared(tensor: Tensor, own: int = 1) -> Tensor:
            if tensor.ndim == own:
                return tensor
            return tensor.expand(*batch, *tensor.shape[-own:]).reshape(-1, *tensor.shape[-own:])

        problem = ProxProblem(
            Constraints(shared(self._rows.A, 2), shared(self._rows.b), self._rows.Q),
            lanes(target),
            lanes(matvec(self._to_low, weights)),
            lanes(matvec(self._to_high, weights)),
            shared(self._lower),
            shared(self._upper),
            shared(self._size),
            lanes(pull),
            lanes(l1_norm(near).add_(pull, alpha=1 / FAR).clamp_(min=ROUNDING * self._size)),
        )
        guess = evaluate(problem, lanes(near), lanes(multipliers).clamp(problem.low, problem.high))
        blocked = torch.zeros_like(problem.low, dtype=torch.bool)
        if self._rows.count == 1 and self._rows.Q is None:
            guess = solve_last_multiplier(problem, guess)
        else:
            if self._admm is not None:
                guess = self._admm.improved(problem, guess)
            elif self._equality:  # A shift in all costs would spoil the guess of the active set.
                guess = solve_last_multiplier(problem, guess)
            guess, blocked = newton_step(problem, guess, blocked)
        steps = NEWTON_STEPS if self._rows.count <= MANY_ROWS else FEW_STEPS
        x, multipliers = _solve_uncertified(problem, guess, blocked, steps, first=True)
        x = x.view_as(target)
        return x if self._cut is None else self.domain.project(x), multipliers.view(*batch, -1)


def _solve_uncertified(
    problem: ProxProblem, at: Iterate, blocked: Tensor, steps: int, first: bool = False
) -> tuple[Tensor, Tensor]:
    """Keep the certified lanes, and continue with Newton steps or the fallback on the rest."""
    done = certified(problem, at)
    if done.all():
        return at.x, at.multipliers
    x = at.x
    if first:  # Spend no work on a lane that has already diverged.
        lost = ~torch.cat([problem.target, problem.high], -1).isfinite().all(-1, keepdim=True)
        x, done = x.masked_fill(lost, torch.nan), done | lost[:, 0]
    lanes = (~done).nonzero()[:, 0]
    if not len(lanes):
        return x, at.multipliers
    rest = problem.take(lanes)
    if steps:
        at_rest, blocked = newton_step(rest, at.take(lanes), blocked.index_select(0, lanes))
        found = _solve_uncertified(rest, at_rest, blocked, steps - 1)
    else:
        found = _polished(rest, *interior_point(rest))
    return x.index_copy(0, lanes, found[0]), at.multipliers.index_copy(0, lanes, found[1])


def _polished(problem: ProxProblem, x: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
    """Refine an interior-point solution by one active-set step, where that is still certified."""
    leaning = multipliers + problem.rows.values(x)
    bounded = leaning.clamp(problem.low, problem.high)
    slack = bounded != leaning
    at, _ = newton_step(
        problem, evaluate(problem, x, torch.where(slack, bounded, multipliers)), slack
    )
    better = certified(problem, at)[:, None]
    return torch.where(better, at.x, x), torch.where(better, at.multipliers, multipliers)


def _joined(first: Constraints, second: Constraints) -> Constraints:
    """The rows of `first`, then those of `second`."""
    both = (first, second)
    A_batch = np.broadcast_shapes(*(rows.A.shape[:-2] for rows in both))
    b_batch = np.broadcast_shapes(*(rows.b.shape[:-1] for rows in both))
    A = torch.cat([rows.A.expand(*A_batch, -1, -1) for rows in both], -2)
    b = torch.cat([rows.b.expand(*b_batch, -1) for rows in both], -1)
    if first.Q is None and second.Q is None:
        return Constraints(A, b)
    p = A.shape[-1]
    forms = [A.new_zeros(rows.count, p, p) if rows.Q is None else rows.Q for rows in both]
    return Constraints(A, b, torch.cat(forms))


def _normalised(rows: Constraints, max_norm: Tensor) -> tuple[Constraints, Tensor]:
    """Rows with gradients of norm about 1, and the factors that they were divided by."""
    norms = rows.A.norm(dim=-1)
    if rows.Q is not None:
        quadratic = rows.Q.abs().sum(-1).amax(-1)
        # Bound a quadratic row's slope over the domain, or up to ten times where it is active.
        binding = ((rows.b.abs() / quadratic).sqrt() + norms / quadratic).nan_to_num()
        norms = rows.gradient_bounds(max_norm.minimum(10 * binding).where(binding > 0, max_norm))
        norms = norms.reshape(-1, rows.count).amax(0)  # All lanes share Q, and so its scaling.
    norms = torch.where(norms > 0, norms, 1).detach()  # The scaling does not affect a solution.
    Q = None if rows.Q is None else rows.Q / norms[:, None, None]
    return Constraints(rows.A / norms[..., None], rows.b / norms, Q), norms


def _parallel(rows: Constraints) -> Tensor | None:
    """1 or -1 where two normalised linear rows are parallel, (..., m, m); None if no two are."""
    if rows.count == 1:
        return None
    same, opposite = (torch.cdist(rows.A, s * rows.A, p=torch.inf) <= SAME for s in (1, -1))
    signs = same.to(rows.A.dtype) - (opposite & ~same).to(rows.A.dtype)
    signs = (signs * (rows.linear[:, None] & rows.linear)).triu(1)
    return signs + signs.new_ones(rows.count).diag() if signs.any() else None
