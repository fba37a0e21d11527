"""Studies of algorithms for long-term constraints."""

from tuner.oco.constrained.problem import ConstrainedProblem, Model

__all__ = ["ConstrainedProblem", "Model"]
