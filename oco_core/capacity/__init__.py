"""Capacity management: order whole units ahead of a load, in money and under a service level."""

from oco_core.capacity.algorithms.base import Algorithm
from oco_core.capacity.offline import best_constant, offline_optimum
from oco_core.capacity.problem import Capacity, Usage
from oco_core.capacity.simulation import simulate
from oco_core.kinds import Kinds

ALGORITHMS: Kinds[Algorithm] = Kinds("oco_core.capacity.algorithms", Algorithm)

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Capacity",
    "Usage",
    "best_constant",
    "offline_optimum",
    "simulate",
]
