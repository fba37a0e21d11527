"""Neyman-Pearson classification: the fewest misses, with false alarms limited."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from oco_core.constrained import Box, Constraints
from tuner.oco.constrained.problem import ConstrainedProblem, Model


class NeymanPearson(ConstrainedProblem):
    """A randomised test on a detector's score, learned from a labelled batch each round.

    The action is, for each bin of the score, the chance of raising no alarm. With p and q the
    batch's shares of positives and of negatives by bin, the cost p'x is the rate of misses, and
    the constraint 1 - q'x <= `false_alarms` varies with the batch. Its shadow price per round is
    about the critical likelihood ratio.
    """

    kind: ClassVar[str] = "neyman-pearson"
    example: ClassVar[dict[str, dict[str, Any]]] = {
        "problem": {"rounds": 200, "scenarios": 4, "initial": 1.0}
    }

    false_alarms: float = Field(0.05, gt=0, lt=1, description="the limit on their rate")
    separation: float = Field(
        2.0, gt=0, le=10, description="between the classes' mean scores, in standard deviations"
    )
    bins: int = Field(8, ge=2, le=200, description="how finely the score is cut")
    batch: int = Field(2_000, ge=1, le=10**9, description="the cases of each class in a round")

    def _shares(self, mean: float) -> np.ndarray:
        """The chance of each bin, for a score that is normal about `mean`."""
        from scipy.special import ndtr

        edges = np.linspace(-1, self.separation + 1, self.bins + 1)[1:-1]
        return np.diff(ndtr(edges - mean), prepend=0, append=1)

    def model(self, seen: Tensor) -> Model:
        negatives = seen.new_tensor(self._shares(0))
        rows = Constraints(-negatives[None], seen.new_tensor([self.false_alarms - 1]))
        box = Box(seen.new_zeros(self.bins), seen.new_ones(self.bins))
        return Model(box, rows, varying="rows", names=["false alarms"])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        positives, negatives = (
            rng.multinomial(self.batch, self._shares(mean), self.rounds) / self.batch
            for mean in (self.separation, 0)
        )
        return np.hstack([positives, np.full((self.rounds, 1), self.false_alarms - 1), -negatives])
