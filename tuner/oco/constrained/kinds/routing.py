"""Splitting traffic between paths, under the capacities of the links."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from oco_core.constrained import Constraints, QuadraticLoss, Simplex
from tuner.errors import nearest
from tuner.oco.constrained.problem import ConstrainedProblem, Model


class Routing(ConstrainedProblem):
    """The least mean delay, for a unit of traffic a round.

    A link's delay is its own, which swings through a daily cycle with noise, plus `congestion`
    times its load. An observation is each path's delay when empty, then any varying capacities.
    """

    kind: ClassVar[str] = "routing"
    example: ClassVar[dict[str, dict[str, Any]]] = {
        "problem": {
            "capacity": {"north": 0.6, "south": 0.6, "direct": 0.3},
            "paths": [["north"], ["south"], ["direct"]],
        }
    }

    capacity: dict[str, PositiveFloat] = Field(
        description="each link's capacity as a share of the traffic, as in { north = 0.6 }"
    )
    paths: list[list[str]] = Field(min_length=2, description="the links of each path")
    congestion: float = Field(
        0.5, ge=0, description="a link's added delay when it takes all traffic"
    )
    day: int = Field(100, ge=2, description="the rounds in a cycle of delays")
    capacity_loss: float = Field(
        0.0, ge=0, lt=1, description="the largest share of a link's capacity that a round may lack"
    )

    @model_validator(mode="after")
    def _links_exist(self) -> Routing:
        for link in {link for path in self.paths for link in path} - self.capacity.keys():
            raise ValueError(f"{link!r} has no capacity. {nearest(link, self.capacity)}Give it one")
        return self

    @property
    def _incidence(self) -> np.ndarray:
        """How often each path crosses each link, shape (links, paths)."""
        return np.array(
            [[path.count(link) for path in self.paths] for link in self.capacity], float
        )

    def model(self, seen: Tensor) -> Model:
        loads = seen.new_tensor(self._incidence)
        return Model(
            Simplex.of(len(self.paths), seen.device),
            Constraints(loads, seen.new_tensor(list(self.capacity.values()))),
            QuadraticLoss(2 * self.congestion * loads.T @ loads),
            varying="limits" if self.capacity_loss else "nothing",
            names=list(self.capacity),
        )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        links = len(self.capacity)
        days = np.arange(self.rounds)[:, None] / self.day
        cycle = np.sin(2 * np.pi * (days + rng.uniform(size=links)))
        delays = (1 + 0.6 * cycle) * rng.lognormal(0, 0.3, cycle.shape) @ self._incidence
        if not self.capacity_loss:
            return np.asarray(delays)
        # Links lose capacity at the hours when they are slow.
        capacities = np.array(list(self.capacity.values())) * (
            1 - self.capacity_loss * cycle.clip(0)
        )
        return np.hstack([delays, capacities])
