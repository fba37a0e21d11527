"""Exact plans for coordinates that do not interact and pay for the size of their moves."""

import torch
from torch import Tensor

from oco_core.smoothed.solvers.exact.bands import hold_bands
from oco_core.smoothed.solvers.exact.chain import Chain
from oco_core.smoothed.solvers.exact.clamps import compose, hold


def exact_plans(chain: Chain, targets: Tensor, starts: Tensor, keep: int) -> Tensor:
    """Plans (keep, lanes, windows) for `targets` (slots, lanes, windows).

    The first windows begin at `starts` (lanes, copies), and each later one where the plan
    `copies` windows before it ends.
    """
    slots, lanes, windows = targets.shape
    bands = hold_bands(chain, targets.reshape(slots, -1), keep).view(2, keep, lanes, windows)
    copies = starts.shape[1]
    if windows > copies:
        turns = (windows - 1) // copies
        whole_plans = compose(bands)[..., : turns * copies]
        ends = hold(starts, whole_plans.unflatten(-1, (turns, copies)).transpose(1, 2))
        starts = torch.cat([starts, ends.transpose(0, 1).flatten(1)], 1)
    return hold(starts[:, :windows], bands)
