"""Small linear problems solved exactly, by trying every case at once.

Given which rows and bounds bind, the solution is affine in (target, weights), and so are the
optimality conditions of that case. With a few variables and rows, one matrix product tests all
cases in all lanes: far cheaper than one Newton step, and it needs no second.
"""

import torch
from torch import Tensor

from oco_core.constrained.constraints import Constraints
from oco_core.constrained.prox.problem import FAR, GAP

MAX_TABULATED = 7  # variables plus rows; the cases number up to 3 to this power
MAX_TESTS = 1 << 22  # lanes times conditions in one product
MIN_SINE = 1e-4  # rows nearer to parallel than this would lose digits where they both bind


class Cases:
    """The affine maps of every well-conditioned case, over the input (target, weights, 1).

    `low` and `high` (m, weights + 1) give each multiplier's bounds from (weights, 1).
    """

    def __init__(
        self, rows: Constraints, lower: Tensor, upper: Tensor, low: Tensor, high: Tensor
    ) -> None:
        A, (m, p) = rows.A, rows.A.shape
        self._lower, self._upper = lower, upper
        self._tolerance = GAP * torch.maximum(-lower, upper).max()
        # -1, 0 and 1: at the lower bound, between the bounds, and at the upper one.
        states = torch.cartesian_prod(*[A.new_tensor([-1, 0, 1])] * (m + p))
        row, coordinate = states[..., None].split([m, p], 1)
        inputs = A.new_ones(p + low.shape[1]).diag()
        target, low, high, one = inputs[:p], low @ inputs[p:], high @ inputs[p:], inputs[-1]
        lower, upper, b = lower[:, None] * one, upper[:, None] * one, rows.b[:, None] * one

        held = (row < 0) * low + (row > 0) * high
        x = _choose(coordinate, lower, target - A.mT @ held, upper)
        binding = A * (row == 0) * (coordinate == 0).mT
        inverse = torch.linalg.pinv(binding, atol=MIN_SINE) * (coordinate == 0) * (row == 0).mT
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
        solvable = torch.linalg.matrix_rank(binding, atol=MIN_SINE) == (row == 0).sum((1, 2))
        constant = faults[..., :-1].abs().amax(-1) < 1e-12
        hopeless = constant & (faults[..., -1] > 1e3 * self._tolerance)
        kept = solvable & ~hopeless.any(-1)
        self._answers = torch.cat([x, multipliers], 1)[kept]  # (cases, p + m, inputs)
        self._faults = faults[kept].permute(2, 1, 0).flatten(1)  # (inputs, faults x cases)

    def suits(self, target: Tensor) -> bool:
        """Whether the lanes are few enough that testing every case is the cheaper way."""
        return 0 < target.numel() // target.shape[-1] * self._faults.shape[1] <= MAX_TESTS

    def solve(self, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x and the multipliers in each lane's likeliest case, and whether its conditions hold."""
        inputs = torch.nn.functional.pad(torch.cat([target, weights], -1), (0, 1), value=1.0)
        faults = (inputs @ self._faults).unflatten(-1, (-1, len(self._answers)))
        fault, case = faults.amax(-2).min(-1)
        answer = (self._answers[case] * inputs.unsqueeze(-2)).sum(-1)
        x, multipliers = answer.tensor_split([target.shape[-1]], -1)
        # The maps lose digits in proportion to the target.
        exact = fault.maximum(target.abs().amax(-1) * (GAP / FAR)) <= self._tolerance
        return x.clamp(self._lower, self._upper), multipliers, exact


def _choose(state: Tensor, below: Tensor, between: Tensor, above: Tensor) -> Tensor:
    return torch.where(state < 0, below, torch.where(state > 0, above, between))
