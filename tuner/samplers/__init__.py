"""Samplers: what to try next, and which trial to recommend."""

from tuner.samplers.base import Sampler
from tuner.samplers.goal import Deadline, Goal, Limit, pareto
from tuner.samplers.gp.sampler import GPSampler
from tuner.samplers.proposal import Proposal, Recommendation
from tuner.samplers.registry import SAMPLERS, make_sampler

__all__ = [
    "SAMPLERS",
    "Deadline",
    "GPSampler",
    "Goal",
    "Limit",
    "Proposal",
    "Recommendation",
    "Sampler",
    "make_sampler",
    "pareto",
]
