"""Split a separable problem into scalar ones."""

from functools import lru_cache
from itertools import groupby

import torch

from oco_core.smoothed.problem import Tracking


@lru_cache(maxsize=16)
def coordinates(problem: Tracking, size: int) -> list[tuple[Tracking, slice]]:
    """Scalar problems that track `problem.least_squares(y)`, each with its coordinates."""
    columns = problem.supply(torch.eye(size, dtype=torch.float64, device="cpu"))
    lower, upper = problem.bounds(columns[:, 0])
    curvatures, reversing = columns.square().sum(1), columns.sum(1) < 0
    traits = zip(*(part.tolist() for part in (curvatures, reversing, lower, upper)), strict=True)
    runs, first = [], 0
    for (curvature, reverses, low, high), run in groupby(traits):
        weights = problem.over_weight * curvature, problem.under_weight * curvature
        scalar = Tracking(
            problem.up,
            switching_cost_down=problem.down,
            switching=problem.switching if problem.up + problem.down else "absolute",
            over_weight=weights[reverses],
            under_weight=weights[not reverses],
            lower=low,
            upper=high,
            whole_units=problem.whole_units,
        )
        runs.append((scalar, slice(first, first := first + len(list(run)))))
    return runs
