"""The region that a Pareto front leaves open, as BoTorch partitions it."""

from __future__ import annotations

import warnings

import torch

from tuner.space.parameters import Array

with warnings.catch_warnings(action="ignore"):  # BoTorch uses torch.jit, which is deprecated.
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning


def open_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """The (b, k) lower and upper corners of boxes that tile what a front of losses leaves open."""
    with warnings.catch_warnings(action="ignore"), torch.device("cpu"):
        gains, floor = torch.from_numpy(-front), torch.from_numpy(-reference)
        low, high = FastNondominatedPartitioning(floor, gains).get_hypercell_bounds()
    return -high.numpy(), -low.numpy()
