"""The online linear programme of Yu and Neely (2020)."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from oco_core.constrained import Box, Constraints
from oco_core.limits import MAX_CONSTRAINTS, MAX_DIMENSIONS
from tuner.oco.constrained.problem import ConstrainedProblem, Model

RISING = ((0.3, 0.4), (0.7, 0.8))  # the parts of the horizon in which costs drift upwards


class OnlineLinearProgramme(ConstrainedProblem):
    """Noisy linear costs whose drift changes sign, on [-1, 1]^p under random budgets.

    A's entries are U[0, 1] and b's are U[0, 2]. Each entry of c_t is the sum of U[-t^0.1, t^0.1],
    U[0, 1] times the drift's sign, and a random sign that all the entries share.
    """

    kind: ClassVar[str] = "online-lp"

    variables: int = Field(2, ge=1, le=MAX_DIMENSIONS, description="the entries of an action")
    budgets: int = Field(3, ge=1, le=MAX_CONSTRAINTS, description="how many constraints")
    instance: int = Field(0, ge=0, description="the seed that A and b are drawn from")

    def model(self, seen: Tensor) -> Model:
        rng = np.random.default_rng(self.instance)
        A, b = rng.uniform(0, 1, (self.budgets, self.variables)), rng.uniform(0, 2, self.budgets)
        ones = seen.new_ones(self.variables)
        names = [f"budget {at + 1}" for at in range(self.budgets)]
        rows = Constraints(seen.new_tensor(A), seen.new_tensor(b))
        return Model(Box(-ones, ones), rows, names=names)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        t = np.arange(1, self.rounds + 1)[:, None]
        shape, progress = (self.rounds, self.variables), t / self.rounds
        rising = np.any([(start < progress) & (progress < end) for start, end in RISING], 0)
        drift = np.where(rising, 1, -1) * rng.uniform(0, 1, shape)
        return t**0.1 * rng.uniform(-1, 1, shape) + drift + (-1.0) ** rng.permutation(t)
