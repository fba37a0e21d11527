"""A sure guess at the prices of any window, by Mehrotra's interior-point method."""

import torch
from torch import Tensor

from oco_core.smoothed.solvers.iterative.programme import Windows

_ITERATIONS = 100
_EACH_WINDOW = (0, 2, 3)


def interior(windows: Windows, gap: float, softness: float) -> tuple[Tensor, Tensor]:
    """Plans, and prices that lie beyond their limits where those bind, at a mean gap of `gap`.

    `room` (2, batch, slots, m) is each price's distance to its low and high limit, and `push`
    their multipliers. `side` is the slope of `room` in the price: zero where there is no limit.
    `softness` keeps the Newton matrix positive definite in floating point.
    """
    x = torch.zeros_like(windows.pull)
    capped = windows.high.isfinite()
    side = torch.stack([torch.ones_like(windows.high), -capped.to(x.dtype)])
    limited = side.abs()
    pairs = limited.sum(_EACH_WINDOW, keepdim=True) * x.shape[1]
    margin = torch.minimum((windows.high - windows.low) / 2, 1 / (1 + windows.offset.relu()))
    prices = torch.zeros_like(margin).clamp_(windows.low + margin, windows.high - margin)
    room = torch.stack([prices - windows.low, (windows.high - prices).where(capped, 1.0)])
    push = limited / room

    for _ in range(_ITERATIONS):
        product = room * push
        mean = product.sum(_EACH_WINDOW, keepdim=True) / pairs
        going = mean > gap
        if not going.any():
            break
        gradient, excess = windows.gradients(x, prices)
        newton = windows.newton(1 / (windows.programme.rows.give + (push / room).sum(0) + softness))

        _, dp = newton(gradient, excess)
        droom = side * dp
        dpush = -push - push * droom / room
        length = _longest_step(room, droom, push, dpush).clamp_(max=1)
        hoped = (room + length * droom) * (push + length * dpush)
        centring = (hoped.sum(_EACH_WINDOW, keepdim=True) / pairs / mean) ** 3
        aim = (limited * centring * mean - length * droom * dpush) / room

        dx, dp = newton(gradient, excess + (side * aim).sum(0))
        droom = side * dp
        dpush = aim - push - push * droom / room
        length = (0.99 * _longest_step(room, droom, push, dpush)).clamp_(max=1) * going
        x, prices = x + length[0] * dx, prices + length[0] * dp
        room, push = room + length * droom, push + length * dpush
    binding = (push > room) & (push >= push.flip(0))
    return x, prices - (side * binding * (room + push)).sum(0)


def _longest_step(room: Tensor, droom: Tensor, push: Tensor, dpush: Tensor) -> Tensor:
    tiny = torch.finfo(push.dtype).tiny
    shrink = torch.minimum(droom / room, dpush / (push + tiny)).amin(_EACH_WINDOW, keepdim=True)
    return -1 / shrink.clamp_(max=-tiny)
