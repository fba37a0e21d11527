"""What a sampler gives back."""

from __future__ import annotations

from typing import Any, NamedTuple

from tuner.samplers.goal import Goal
from tuner.trial import Params, Trial


class Proposal(NamedTuple):
    """A setting to try, how it was found, and JSON that the sampler wants back on its trial."""

    params: Params
    origin: str
    carry: Any = None


class Recommendation(NamedTuple):
    """The trial to use, and the value to expect of its setting, in the objective's units.

    `estimated` is true under noise, where `value` comes from the model and is not the trial's
    own, luckier, draw.
    """

    trial: Trial
    value: float
    stderr: float | None = None
    estimated: bool = False

    def cautions(self, goal: Goal) -> list[str]:
        """What to bear in mind about it."""
        said = []
        if not goal.feasible(self.trial):
            said.append("No trial kept the limits; this setting comes nearest.")
        if self.estimated:
            said.append("The objective is noisy, so that is an estimate, not the luckiest draw.")
        return said
