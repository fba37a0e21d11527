"""Following the central path: the minimisers of f - mu sum log(-g) as mu falls to zero."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.barrier.functions import Rows, Smooth, total
from oco_core.errors import SettingError, SolverError

SHRINK = 0.03  # the factor on mu between centres
NEWTON_STEPS = 200  # for one centre
LATE_STEPS = 25  # near the end a centre takes a step or two, unless rounding hides it
FENCE_GROWTH = 100.0


class Centre(NamedTuple):
    """A strictly feasible point, with multipliers that bound its distance from the optimum."""

    x: Tensor
    value: float
    gap: float
    scale: float  # the size of the objective, against which a gap is large or small
    multipliers: Tensor


class Escape(Exception):
    """The path left every ball that it was given."""


class _Fence(Smooth):
    """|x - middle| <= radius."""

    def __init__(self, middle: Tensor, radius: float) -> None:
        self.middle, self.radius = middle, radius
        self.hessian = torch.full_like(middle, 2 / radius**2).diag()

    def value(self, x: Tensor) -> Tensor:
        away = (x - self.middle) / self.radius
        return (away @ away - 1)[None]

    def jacobian(self, x: Tensor) -> Tensor:
        return (x - self.middle)[None] * (2 / self.radius**2)

    def curvature(self, x: Tensor, weights: Tensor) -> Tensor:
        return weights * self.hessian


def central_path(
    objective: Smooth, rows: Smooth, start: Tensor, basis: Tensor, radius: float, farthest: float
) -> Iterator[Centre]:
    """Yield ever better centres in start + span(basis), until rounding stops the progress.

    A centre exists only in a bounded set, so the search is fenced in a ball. If the path presses
    on the fence it starts again in a larger one, and beyond `farthest` raises `Escape`.
    """
    count = len(rows.value(start))
    everything = start.new_ones(count + 1, dtype=torch.bool)
    # The fence pushes back as hard as all the rows together. Many rows would otherwise press the
    # path against it, where Newton's method can only crawl.
    weights = torch.cat([start.new_ones(count), start.new_full((1,), count + 1)])
    swing, fallen = None, 0.0
    while radius <= farthest:
        fenced = Rows([rows, _Fence(start, radius)], [count, 1], everything)
        barrier = _Barrier(objective, fenced, weights, basis)
        mu = barrier.swing(start)
        swing = swing or mu
        mu = max(mu, FENCE_GROWTH * fallen / float(weights.sum()))
        x, multipliers = start, mu * weights / -fenced.value(start)
        steps, centred = NEWTON_STEPS, False
        while True:
            if (found := barrier.centre(x, multipliers, mu, steps)) is None:
                if centred:
                    return
                raise SolverError(
                    "Newton's method did not converge. Check that the functions are smooth."
                )
            x, multipliers, gap = found
            if -fenced.value(x)[-1] < 0.1:  # the rows alone leave it a slack of 2 / 3
                break
            scale = max(swing, barrier.magnitude(x))
            yield Centre(x, float(objective.value(x)), gap, scale, multipliers[:-1])
            mu, centred = mu * SHRINK, True
            steps = LATE_STEPS if gap < 1e-7 * scale else NEWTON_STEPS
        # A larger ball lets the objective fall further, and too small a mu would crawl along it.
        fallen = float(objective.value(start) - objective.value(x))
        radius *= FENCE_GROWTH
    raise Escape


class _Barrier:
    """Newton's method on f - mu sum w log(-g), with multipliers carried along to scale steps."""

    def __init__(self, objective: Smooth, rows: Smooth, weights: Tensor, basis: Tensor) -> None:
        self.objective, self.rows, self.weights, self.basis = objective, rows, weights, basis

    def magnitude(self, x: Tensor) -> float:
        """The size of the numbers that make up the objective, which sets its rounding."""
        terms = self.objective.jacobian(x).abs() @ x.abs()
        return float(torch.maximum(self.objective.value(x).abs(), terms))

    def swing(self, x: Tensor) -> float:
        """How much the objective can change before a constraint comes near: a first mu."""
        slack = -self.rows.value(x)
        steep = self.rows.jacobian(x) @ self.basis / slack[:, None]
        gradient = self.objective.jacobian(x)[0] @ self.basis
        root = self._root(self.rows.curvature(x, 1 / slack))
        swing = float((gradient @ _divide(gradient, torch.cat([steep, root]))).sqrt())
        return max(swing, 1e-3 * self.magnitude(x)) or 1.0

    def centre(
        self, x: Tensor, prices: Tensor, mu: float, steps: int
    ) -> tuple[Tensor, Tensor, float] | None:
        """The centre for mu, its multipliers and its duality gap; None if out of reach."""
        mus, slack = mu * self.weights, -self.rows.value(x)
        for _ in range(steps):
            jacobian, central = self.rows.jacobian(x) @ self.basis, mus / slack
            bend = self.objective.curvature(x, x.new_ones(1))
            root = self._root(total(bend, self.rows.curvature(x, prices)))
            gradient = self.objective.jacobian(x)[0] @ self.basis + central @ jacobian
            stiffness = prices / slack
            step = -_divide(gradient, torch.cat([stiffness.sqrt()[:, None] * jacobian, root]))
            approach = jacobian @ step
            # These make the Lagrangian stationary at x + step, so they are dual feasible if >= 0.
            new_prices = central.addcmul(stiffness, approach)
            fall = float(-gradient @ step)
            if (
                fall < 0.01 * mu
                and (torch.stack([prices, new_prices]) / central - 1).abs().max() < 0.5
            ):
                return x, new_prices, float(new_prices @ slack + (root @ step).square().sum())
            moved = self._search(x, slack, self.basis @ step, _reach(slack, -approach), fall, mu)
            if moved is None:
                return None
            x, slack = moved
            prices = prices.lerp(new_prices, _reach(prices, new_prices - prices))
            prices = prices.clamp(mus / slack / 1e3, mus / slack * 1e3)
        return None

    def _search(
        self, x: Tensor, slack: Tensor, step: Tensor, length: float, fall: float, mu: float
    ) -> tuple[Tensor, Tensor] | None:
        """Halve the step until the barrier falls enough; return the point and its slacks."""
        value = float(self.objective.value(x))
        rounding = 1e-14 * abs(value) + 1e-4 * mu
        for _ in range(60):
            moved = x.add(step, alpha=length)
            new_slack = -self.rows.value(moved)
            # Hugging a curved boundary would leave room only for tiny steps afterwards.
            if float((kept := new_slack / slack).min()) > 0.005:
                room = float(self.weights @ kept.log())
                change = float(self.objective.value(moved)) - value - mu * room
                if change <= rounding - 0.01 * length * fall:
                    return moved, new_slack
            length /= 2
        return None

    def _root(self, hessian: Tensor | None) -> Tensor:
        """R with R'R = the Hessian within the basis."""
        assert hessian is not None  # the fence is curved
        root: Tensor
        root, indefinite = torch.linalg.cholesky_ex(within := self.basis.mT @ hessian @ self.basis)
        if not indefinite and math.isfinite(root.sum()):
            return root.mT
        if not hessian.isfinite().all():
            raise SettingError(
                "A function has no second derivative at a feasible point. Use smooth functions, "
                "and state their domains as inequalities."
            )
        sizes, axes = torch.linalg.eigh(within)
        if (sizes < -1e-9 * hessian.abs().max()).any():
            raise SettingError(
                "The programme is not convex: its Hessian has a negative eigenvalue. To maximise "
                "a concave function, minimise its negative; write each inequality as convex <= 0."
            )
        root = sizes.abs().sqrt()[:, None] * axes.mT
        return root


def _divide(vector: Tensor, factor: Tensor) -> Tensor:
    """Solve (factor' factor) z = vector by QR: forming the product would lose half the digits."""
    triangle = torch.linalg.qr(factor, mode="r").R
    return torch.cholesky_solve(vector[:, None], triangle, upper=True)[:, 0]


def _reach(positive: Tensor, change: Tensor) -> float:
    """The longest step up to 1 that leaves a hundredth of each positive number."""
    return 0.99 / max(0.99, float((-change / positive).max()))
