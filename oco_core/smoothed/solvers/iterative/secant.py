"""Certified plans for a smooth cost of the user's, in one coordinate under quadratic switching.

These are the steps of `active_set`, with each slot's curvature taken from its last two slopes. They
are many times faster than convex/descent, which is left the windows that they cannot certify, such
as those whose optimum lies on a kink.
"""

import torch
from torch import Tensor

from oco_core.smoothed.solvers.convex.chain import Chain
from oco_core.smoothed.solvers.iterative.active_set import newton_point

STEPS = 32
_FIRST_SECANT, _SHORTEST_SECANT = 1e-2, 1e-9  # As shares of the landmarks' range.


def secant_plans(chain: Chain, guesses: Tensor, starts: Tensor, keep: int) -> tuple[Tensor, Tensor]:
    """Plans (batch, slots) from `guesses` of that shape, and the windows left uncertified.

    The first `keep` actions are certified. For any convex hitting cost, the error of the
    j-th is at most j / β times the sum of the residual slopes, for the lesser switching cost β.
    """
    starts = starts[:, None]
    up, down = starts.new_tensor([chain.up, chain.down])
    low, high = torch.cat([chain.landmarks.T, starts], 1).aminmax(dim=1, keepdim=True)
    extent = (high - low).where(high > low, 1.0)
    allowed = chain.precision * extent[:, 0] * up.minimum(down) / keep
    lower, upper = (low - extent).clamp_(min=chain.lower), (high + extent).clamp_(max=chain.upper)
    lower, upper = lower.clamp_(max=chain.upper), upper.clamp_(min=chain.lower)

    def slopes_at(x: Tensor) -> Tensor:
        return chain.slope(x.mT, chain.data).mT

    x = guesses.where(~guesses.isnan(), starts).clamp_(lower, upper)
    nudge = _FIRST_SECANT * extent
    before = (x + nudge).where(x + nudge <= upper, x - nudge).clamp_(lower, upper)
    (earlier, slopes), curvature = slopes_at(torch.stack([before, x])), torch.zeros_like(x)
    for step in range(STEPS + 1):
        moves = x.diff(dim=1, prepend=starts)
        coupling = up.where(moves > 0, down)
        pull = coupling * moves
        downhill = torch.constant_pad_nd(pull, (-1, 1)).sub_(pull).sub_(slopes)
        pinned = torch.where(downhill > 0, x == chain.upper, x == chain.lower)
        certified = downhill.masked_fill_(pinned, 0).abs_().sum(1) <= allowed
        if step == STEPS or certified.all():
            break
        secant = ((slopes - earlier) / (x - before)).clamp_(min=0)
        curvature = secant.where((x - before).abs() > _SHORTEST_SECANT * extent, curvature)
        before, earlier, offsets = x, slopes, x - starts
        found = newton_point(curvature, curvature * offsets - slopes, coupling, pinned, offsets)
        if step >= STEPS // 3 and step % 3 == 0:  # A half step breaks a cycle of active sets.
            found.lerp_(offsets, 0.5)
        # The user's cost is asked only at finite points, even after it has overflowed.
        x = x.where(
            pinned | certified[:, None] | found.isnan(), (found + starts).clamp_(lower, upper)
        )
        slopes = slopes_at(x)
    return x, (~certified).nonzero()[:, 0]
