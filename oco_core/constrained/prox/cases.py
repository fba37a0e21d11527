"""Small linear problems solved by trying every case at once.

Given which rows and bounds bind, the solution is affine in (target, low, high), and so are the
conditions for that case to be the right one. With a few variables and rows, one matrix product
tests all cases in all lanes: cheaper than one Newton step, and it needs no second.
"""

import torch
from torch import Tensor

from oco_core.constrained.constraints import Constraints
from oco_core.constrained.prox.problem import Point, Problem, point

MAX_TABULATED = 7  # variables plus rows; the cases number up to 3 to this power
MAX_TESTS = 1 << 22


class Cases:
    """The affine maps of every case, over the input (target, low, high, 1)."""

    def __init__(self, rows: Constraints, lower: Tensor, upper: Tensor) -> None:
        A, (m, p) = rows.A, rows.A.shape
        # -1, 0 and 1: at the lower bound, between the bounds, and at the upper one.
        states = torch.cartesian_prod(*[A.new_tensor([-1, 0, 1])] * (m + p))
        row, coordinate = states[..., None].split([m, p], 1)
        target, low, high, one = A.new_ones(p + 2 * m + 1).diag().split([p, m, m, 1])
        lower, upper, b = lower[:, None] * one, upper[:, None] * one, rows.b[:, None] * one

        held = (row < 0) * low + (row > 0) * high
        x = _choose(coordinate, lower, target - A.mT @ held, upper)
        binding = A * (row == 0) * (coordinate == 0).mT
        inverse = torch.linalg.pinv(binding, atol=1e-7) * (coordinate == 0) * (row == 0).mT
        move = inverse @ (A @ x - b)
        x, multipliers = x - move, held + inverse.mT @ move
        values, free = A @ x - b, target - A.mT @ multipliers
        faults = torch.cat(  # all <= 0 in the right case
            [
                _choose(row, values, low - multipliers, -values),
                _choose(row, values, multipliers - high, -values),
                _choose(coordinate, free - lower, lower - x, upper - free),
                _choose(coordinate, free - lower, x - upper, upper - free),
            ],
            1,
        )
        solvable = torch.linalg.matrix_rank(binding, atol=1e-7) == (row == 0).sum((1, 2))
        constant = faults[..., :-1].abs().amax(-1) < 1e-12
        hopeless = constant & (faults[..., -1] > 1e-9 * (upper - lower).max())
        kept = solvable & ~hopeless.any(-1)
        self._answers = torch.cat([x, multipliers], 1)[kept]  # (cases, p + m, inputs)
        self._faults = faults[kept].permute(2, 1, 0).flatten(1)  # (inputs, faults x cases)

    def suits(self, problem: Problem) -> bool:
        """Whether the lanes are few enough that testing every case is the cheaper way."""
        return len(problem.target) * self._faults.shape[1] <= MAX_TESTS

    def solve(self, problem: Problem) -> Point:
        """Each lane's answer in the case whose conditions it comes nearest to meeting."""
        target = problem.target
        inputs = torch.cat([target, problem.low, problem.high, target.new_ones(len(target), 1)], 1)
        faults = (inputs @ self._faults).view(len(target), -1, len(self._answers))
        maps = self._answers.index_select(0, faults.amax(1).min(1).indices)
        answer = torch.bmm(maps, inputs.unsqueeze(-1)).squeeze(-1)
        x, multipliers = answer.tensor_split([target.shape[1]], 1)
        return point(
            problem,
            x.clamp(problem.lower, problem.upper),
            multipliers.clamp(problem.low, problem.high),
        )


def _choose(state: Tensor, below: Tensor, between: Tensor, above: Tensor) -> Tensor:
    return torch.where(state < 0, below, torch.where(state > 0, above, between))
