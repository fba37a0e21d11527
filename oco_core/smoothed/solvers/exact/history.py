"""The past of one coordinate, as the slope of the least cost of arriving at each action.

The slope rises from -down to up along a polyline, and is flat outside it. At the start it is a
vertical line at the initial action. Each round adds its hitting cost's slope and trims the ends.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from itertools import chain as joined

import numpy as np
import torch
from torch import Tensor

from oco_core.smoothed.solvers.exact.chain import Chain

POINTS = 1 << 20
SHORT = 16  # Up to this many points, a Python loop is quicker than a call to NumPy.

# Packed arrays: as quick as lists while short, and NumPy works on them in place when long.
Line = tuple["array[float]", "array[float]"]


def first_past(chain: Chain, start: Tensor) -> Tensor:
    """The polylines (..., 2, 2) before any round: positions, then slopes."""
    slopes = start.new_tensor([-chain.down, chain.up]).expand(*start.shape, 2)
    return torch.stack([start[..., None].expand_as(slopes), slopes], -2)


def pasts(chain: Chain, past: Tensor, targets: Tensor) -> Tensor:
    """From `past` (..., 2, points), the polyline before each of `targets` (..., T) and after all.

    The result is (..., T + 1, 2, longest), where short lines repeat their last point. It stops
    after fewer rounds, but at least one, if it would hold more than POINTS.
    """
    series = targets.reshape(-1, targets.shape[-1])
    kinks = chain.kinks(series).permute(1, 2, 0).tolist()
    lanes = zip(past.reshape(len(series), 2, -1).tolist(), series.tolist(), kinks, strict=True)
    rounds = []
    for each_lane in zip(*(_lines(chain, *lane) for lane in lanes), strict=True):
        rounds.append(each_lane)
        longest = max([len(xs) for xs, _ in each_lane])
        if len(rounds) > 1 and len(rounds) * len(series) * longest > POINTS:
            break
    lines = list(joined.from_iterable(zip(*rounds, strict=True)))
    ends = np.array([0, *accumulate(len(line[0]) for line in lines)])
    index = np.minimum(ends[:-1, None] + np.arange(np.diff(ends).max()), ends[1:, None] - 1)
    flat = [np.frombuffer(b"".join(part)) for part in zip(*lines, strict=True)]
    padded = torch.from_numpy(np.stack([part[index] for part in flat], 1))
    return padded.to(past.device).unflatten(0, (*targets.shape[:-1], -1))


def slope_at(positions: Tensor, slopes: Tensor, x: Tensor) -> Tensor:
    """The polylines through contiguous `positions` and `slopes` (count, m), at `x` (count, k)."""
    after = torch.searchsorted(positions, x)
    before, after = (after - 1).clamp_(min=0), after.clamp_(max=positions.shape[-1] - 1)
    left, right = positions.gather(1, before), positions.gather(1, after)
    share = ((x - left) / (right - left)).nan_to_num_().clamp_(0, 1)
    return slopes.gather(1, before).lerp_(slopes.gather(1, after), share)


def _lines(
    chain: Chain, line: list[list[float]], targets: list[float], kinks: list[list[float]]
) -> Iterator[Line]:
    xs, slopes = (array("d", part) for part in line)
    while len(xs) > 2 and xs[-1] == xs[-2] and slopes[-1] == slopes[-2]:
        del xs[-1], slopes[-1]  # padding, which would otherwise pile up
    yield xs, slopes
    for target, bends in zip(targets, kinks, strict=True):
        if target == target:
            xs, slopes = _after_round(chain, (xs, slopes), target, bends)
        yield xs, slopes


def _after_round(chain: Chain, line: Line, target: float, kinks: list[float]) -> Line:
    up, down, under = chain.up, chain.down, chain.under
    # Reach past the kinks on both sides, so that the new ends lie on the line.
    xs, slopes = line
    xs = _framed(min(xs[0], kinks[0]), xs[:], max(xs[-1], kinks[-1]))
    slopes = _framed(-down, slopes[:], up)
    _tilt((xs, slopes), 0, under, target)
    if extra := (chain.over - under) / len(kinks):
        for kink in kinks:
            at = bisect_left(xs, kink)
            if xs[at] != kink:
                slopes.insert(at, _between(kink, xs, slopes, at))
                xs.insert(at, kink)
            _tilt((xs, slopes), at, extra, kink)
    first, stop = bisect_right(slopes, -down), bisect_left(slopes, up)
    low, high = _between(-down, slopes, xs, first), _between(up, slopes, xs, stop)
    return _framed(low, xs[first:stop], high), _framed(-down, slopes[first:stop], up)


def _framed(first: float, middle: "array[float]", last: float) -> "array[float]":
    middle.insert(0, first)
    middle.append(last)
    return middle


def _tilt(line: Line, first: int, gain: float, origin: float) -> None:
    """Add gain * (x - origin) to the slopes from index `first` on, in place."""
    xs, slopes = line
    if len(xs) - first > SHORT:
        np.frombuffer(slopes)[first:] += gain * (np.frombuffer(xs)[first:] - origin)
    else:
        for at in range(first, len(xs)):
            slopes[at] += gain * (xs[at] - origin)


def _between(value: float, known: Sequence[float], wanted: Sequence[float], at: int) -> float:
    """Interpolate `wanted` where `known` passes `value`, just before index `at`."""
    if at in (0, len(known)):
        return wanted[at and -1]
    share = (value - known[at - 1]) / (known[at] - known[at - 1])
    return wanted[at - 1] + share * (wanted[at] - wanted[at - 1])
