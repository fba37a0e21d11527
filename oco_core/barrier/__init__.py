"""A log-barrier solver for smooth convex programmes, with shadow prices."""

from oco_core.barrier.functions import Affine, Automatic, Quadratic, Smooth
from oco_core.barrier.programme import Infeasible, Programme, Solution, Unbounded
from oco_core.barrier.solver import solve

__all__ = [
    "Affine",
    "Automatic",
    "Infeasible",
    "Programme",
    "Quadratic",
    "Smooth",
    "Solution",
    "Unbounded",
    "solve",
]
