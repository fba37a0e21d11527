"""Certified plans for one coordinate under quadratic switching, by active-set Newton steps.

Given the sign of each miss and move, and the active bounds, the cost is quadratic. One tridiagonal
solve minimises it, and that gives the next signs and active bounds.
"""

import torch
from torch import Tensor

from oco_core.smoothed.problem import Tracking
from oco_core.smoothed.solvers.iterative.saddle_point import ROUNDING, TOLERANCE

STEPS = 12
_NEGLIGIBLE = 1e-17


def active_set_plans(scalar: Tracking, forecasts: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """Plans shaped like `forecasts` (batch, slots, 1), and the lanes that did not converge."""
    targets = forecasts[..., 0] - starts
    known, targets = ~targets.isnan(), targets.nan_to_num_()
    lower, upper = (bound - starts for bound in scalar.bounds(starts))
    over, under, up, down = starts.new_tensor(
        [scalar.over_weight, scalar.under_weight, scalar.up, scalar.down]
    )
    allowed = TOLERANCE * min(scalar.over_weight, scalar.under_weight)
    limit, noise = allowed * targets.abs().amax(1), ROUNDING * max(scalar.up, scalar.down)
    plans, lanes = torch.empty_like(targets), torch.arange(len(starts), device=starts.device)
    x = torch.zeros_like(targets)
    for step in range(STEPS + 1):
        misses, moves = x - targets, x - torch.constant_pad_nd(x, (1, -1))
        weights, coupling = torch.where(misses > 0, over, under) * known, up.where(moves > 0, down)
        slopes = coupling * moves
        descent = torch.constant_pad_nd(slopes, (-1, 1)).sub_(slopes).addcmul_(weights, -misses)
        pinned = x == torch.where(descent > 0, upper, lower)
        plans[lanes] = x
        unmet = descent.masked_fill_(pinned, 0).abs_().amax(1).sub_(x.abs().amax(1), alpha=noise)
        left = (~(unmet <= limit)).nonzero()[:, 0]
        if len(left) < len(lanes):
            parts = lanes, x, targets, known, lower, upper, limit, weights, coupling, pinned
            lanes, x, targets, known, lower, upper, limit, weights, coupling, pinned = (
                part[left] for part in parts
            )
        if not len(lanes) or step == STEPS:
            break
        x = newton_point(weights, weights * targets, coupling, pinned, x).clamp_(lower, upper)
    return (plans + starts)[..., None], lanes


def newton_point(
    weights: Tensor, drives: Tensor, coupling: Tensor, pinned: Tensor, x: Tensor
) -> Tensor:
    """Minimise the quadratic by parallel cyclic reduction, with the `pinned` slots fixed at `x`.

    A slot's own cost is weights x² / 2 - drives x, and the start is at zero.

    Each slot is a weighted mean of its neighbours and of constants. Substituting the neighbours'
    own means doubles its reach. No weight is a difference, so large switching costs lose no
    precision.
    """
    shares = torch.stack([coupling, weights, drives, coupling.roll(-1, 1)])
    shares[1, :, 0] += coupling[:, 0]  # The start is a constant, at zero.
    shares[0, :, 0] = shares[3, :, -1] = 0
    own = x.new_tensor([0, 1, 1, 0]).view(4, 1, 1)
    shares = own.where(pinned, shares)
    shares[2] = x.where(pinned, shares[2])
    reach = 1
    while True:
        before, fixed, drive, after = shares.unbind()
        shares /= (before + after).add_(fixed)
        if reach >= x.shape[1] or (reach > 8 and shares[::3].max() < _NEGLIGIBLE):
            return drive
        wider = shares * own
        wider[:3, :, reach:].addcmul_(shares[:3, :, :-reach], before[:, reach:])
        wider[1:, :, :-reach].addcmul_(shares[1:, :, reach:], after[:, :-reach])
        shares, reach = wider, 2 * reach
