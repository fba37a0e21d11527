"""Hold bands of one window by dynamic programming, in time linear in its length.

The slope of the cost-to-go is piecewise linear, and is kept as a queue of knots (position, change
of curvature). Each slot drops the knots outside its band and adds the band's two ends. See Johnson
(2013), "A Dynamic Programming Algorithm for the Fused Lasso and L0-Segmentation". It runs on plain
floats, which beat tensors on few windows or long ones.
"""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from oco_core.smoothed.solvers.scalar import ScalarCosts

Knots = deque[tuple[float, float]]
_OPENING = 512


def dp_bands(costs: ScalarCosts, targets: Tensor) -> Tensor:
    """The bands (2, slots, windows) of `targets` (slots, windows), which hold no NaN."""
    lows, highs = array("d"), array("d")
    for window in targets.T.cpu():
        _backward_pass(costs, window, lows, highs)
    bands = np.array([np.frombuffer(lows), np.frombuffer(highs)]).reshape(2, -1, len(targets))
    return torch.from_numpy(bands).to(targets.device).flip(2).mT


def dp_first_action(costs: ScalarCosts, targets: Tensor) -> float:
    """The first action of the unrestricted optimum for `targets` (slots,), from a free start.

    That action rises with each later target. So if it is the same whether the opening slots are
    followed by the strongest pull up or the strongest pull down, the other slots have no say.
    """
    if len(targets) > 8 * _OPENING:
        reach = 1 + (costs.up + costs.down) / min(costs.over, costs.under)
        pulls = targets.min() - reach, targets.max() + reach
        low, high = (
            dp_first_action(costs, torch.cat([targets[:_OPENING], p[None]])) for p in pulls
        )
        if low == high:
            return low
    knots = _backward_pass(costs, targets.cpu(), array("d"), array("d"))
    (x, curvature), slope = knots.popleft(), -costs.up
    for position, change in knots:
        reached = slope + curvature * (position - x)
        if reached >= 0:
            return x - slope / curvature
        x, slope, curvature = position, reached, curvature + change
    return x


def _backward_pass(
    costs: ScalarCosts, window: Tensor, lows: "array[float]", highs: "array[float]"
) -> Knots:
    """Append the window's bands, last slot first, and give the knots of its first slot."""
    knots: Knots = deque()
    targets: Iterable[float] = window.numpy()[::-1].data
    if not costs.even:
        targets = _adding_kinks(costs, knots, targets, costs.kinks(window).numpy()[:, ::-1])
    over, under = costs.over, costs.under
    # Nothing follows the last slot, so its band is wider than its target by the price of a move.
    below, above = costs.up / under, costs.down / over
    for target in targets:
        low, rising = target - below, under
        while knots and knots[0][0] <= low:
            position, change = knots.popleft()
            low = position + (low - position) * rising / (rising + change)
            rising += change
        high, falling = target + above, over
        while knots and knots[-1][0] >= high:
            position, change = knots.pop()
            high = position + (high - position) * falling / (falling - change)
            falling -= change
        knots.appendleft((low, rising))
        knots.append((high, -falling))
        lows.append(low)
        highs.append(high)
        below = above = 0.0
    return knots


def _adding_kinks(
    costs: ScalarCosts, knots: Knots, targets: Iterable[float], kinks: np.ndarray
) -> Iterator[float]:
    """Yield each target after putting the kinks of its hitting cost among the knots."""
    change = (costs.over - costs.under) / len(kinks)
    for target, *positions in zip(targets, *(row.data for row in kinks), strict=True):
        for position in positions:
            at = bisect_left(knots, (position,))
            if at < len(knots) and knots[at][0] == position:
                knots[at] = (position, knots[at][1] + change)
            else:
                knots.insert(at, (position, change))
        yield target
