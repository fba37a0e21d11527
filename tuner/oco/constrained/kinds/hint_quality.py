"""Hints of a known quality, on which Algorithm 2's rates can be measured."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from oco_core.constrained import Box, Constraints
from tuner.oco.constrained.problem import ConstrainedProblem, Model

HINT = (-1.0, 0.0)


class HintQuality(ConstrainedProblem):
    """Costs on [-1, 1]^2 that miss a constant hint by T^(-quality / 2), in a random direction.

    In the "corner" x1 + |x2| <= 0.5 the penalty soon becomes exact, and violation stops. The
    "wedge" sqrt(step / T) x1 + |x2| <= 0 narrows with the horizon, which keeps violation growing
    as fast as the theory allows.
    """

    kind: ClassVar[str] = "hint-quality"

    quality: float = Field(0.0, ge=0, lt=1, description="a, where hints err by T^(-a / 2)")
    shape: Literal["corner", "wedge"] = Field("corner", description="the feasible set")
    initial: float | list[float] | None = Field(
        list(HINT), description="where the algorithm starts (default: far from the best action)"
    )

    def model(self, seen: Tensor) -> Model:
        wedge = self.shape == "wedge"
        slope = self.rounds ** (-(3 - self.quality) / 4) if wedge else 1.0
        rows = Constraints(
            seen.new_tensor([[slope, 1], [slope, -1]]), seen.new_full((2,), 0 if wedge else 0.5)
        )
        return Model(Box(-seen.new_ones(2), seen.new_ones(2)), rows, hint_quality=self.quality)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        angle = rng.uniform(0, 2 * np.pi, self.rounds)
        miss = np.column_stack([np.cos(angle), np.sin(angle)])
        return np.asarray(HINT + self.rounds ** (-self.quality / 2) * miss)

    def oracle(self, signal: Tensor, rng: np.random.Generator) -> Tensor | None:
        if self.hint_error is not None:
            return super().oracle(signal, rng)
        return signal.new_tensor(HINT).expand_as(signal)
