"""The capacity problem: pay for each unit and each start, and for what is left unserved."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.hyper import NON_NEGATIVE, POSITIVE, Between
from oco_core.subclasses import refuse_overrides

MAX_UNITS = 1_000_000_000
MAX_DELAY = 1_000

_UNITS, _STEP = Between(0, MAX_UNITS, whole=True), Between(1, MAX_UNITS, whole=True)
_VALID = {
    "unit_capacity": POSITIVE,
    "unit_cost": POSITIVE,
    "start_cost": NON_NEGATIVE,
    "shortfall_cost": NON_NEGATIVE,
    "max_shortfall_rate": Between(0, 1, above=True, below=True),
    "delay": Between(0, MAX_DELAY, whole=True),
    "lower": _UNITS,
    "upper": _UNITS,
    "max_step_up": _STEP,
    "max_step_down": _STEP,
}
_OPTIONAL = ("max_shortfall_rate", "upper", "max_step_up", "max_step_down")


class Usage(NamedTuple):
    """What some decisions come to in each round, (..., T)."""

    units: Tensor  # ordered, whether they serve yet or not
    starts: Tensor
    unserved: Tensor  # the load; a round is short if this is above zero
    cost: Tensor


@dataclass(frozen=True)
class Capacity:
    """Order a whole number x_t of units before the load y_t is seen.

    Those that serve are s_t = min(x_{t-delay}, ..., x_t), and the round costs

        unit_cost x_t + start_cost (x_t - x_{t-1})+ + shortfall_cost (y_t - unit_capacity s_t)+

    It is short if y_t > unit_capacity s_t. A round with no reading is never short. This is the
    right-sizing problem of Lin, Wierman, Andrew and Thereska (2013), "Dynamic Right-Sizing for
    Power-Proportional Data Centers", with a boot delay. Loads and decisions are (..., T, 1).

    Attributes:
        unit_capacity: The load that one unit serves.
        max_shortfall_rate: The share of rounds that may be short in the long run.
        delay: The rounds from ordering a unit until it serves. It is paid for meanwhile.
        max_step_up, max_step_down: The most units that may be added or removed in a round.
    """

    unit_capacity: float
    _: KW_ONLY
    unit_cost: float = 1.0
    start_cost: float = 0.0
    shortfall_cost: float = 0.0
    max_shortfall_rate: float | None = None
    delay: int = 0
    lower: int = 0
    upper: int | None = None
    max_step_up: int | None = None
    max_step_down: int | None = None

    def __post_init__(self) -> None:
        refuse_overrides(self, "State the costs and limits by the fields of Capacity")
        for name, valid in _VALID.items():
            value = getattr(self, name)
            if not valid.holds(value) and not (value is None and name in _OPTIONAL):
                raise SettingError(f"{name} is {value!r}, but must be {valid}.")
        if self.lower > self.most:
            raise SettingError(
                f"lower = {self.lower} is above upper = {self.upper}. Lower it, or raise upper."
            )
        if self.max_shortfall_rate is None and self.unit_value <= self.unit_cost:
            raise SettingError(
                f"a unit costs {self.unit_cost:g} a round, and at full load saves only "
                f"{self.unit_value:g} (shortfall_cost times unit_capacity), so none is worth "
                "running. Raise shortfall_cost, or set a service level, as in max_shortfall_rate "
                "= 0.01."
            )

    @property
    def unit_value(self) -> float:
        """The shortfall cost that one fully loaded unit saves in a round."""
        return self.shortfall_cost * self.unit_capacity

    @property
    def boot_cost(self) -> float:
        """All that a unit costs before it first serves."""
        return self.start_cost + self.delay * self.unit_cost

    @property
    def most(self) -> float:
        """The upper bound."""
        return math.inf if self.upper is None else self.upper

    @property
    def steps(self) -> tuple[float, float]:
        """The limits on a step up and on a step down."""
        return self.max_step_up or math.inf, self.max_step_down or math.inf

    @cached_property
    def limits(self) -> tuple[float, float, float, float]:
        """The two bounds, and the limits on a step down and up, for loops that run every round."""
        return self.lower, self.most, *self.steps[::-1]

    def needed(self, load: Tensor) -> Tensor:
        """The fewest units that serve each load in full, bounds aside; NaN where it is missing."""
        units = (load / self.unit_capacity).ceil()
        units += load > units * self.unit_capacity  # The division may have rounded either way.
        return units - (load <= (units - 1) * self.unit_capacity).to(units)

    def project(self, actions: Tensor) -> Tensor:
        """The least whole numbers within the bounds that cover `actions`, or else the most."""
        return actions.ceil().clamp(self.lower, self.most)

    def serving(self, decisions: Tensor, start: Tensor) -> Tensor:
        """The units that serve in each round, if `start` (..., 1) were serving before the first."""
        before = start.unsqueeze(-2).expand(*decisions.shape[:-2], self.delay, 1)
        return torch.cat([before, decisions], -2).unfold(-2, self.delay + 1, 1).amin(-1)

    def usage(self, decisions: Tensor, load: Tensor, start: Tensor) -> Usage:
        """What `decisions` come to, from `start` (..., 1)."""
        units, before = decisions[..., 0], start.expand(*decisions.shape[:-2], 1)
        starts = units.diff(prepend=before).relu()
        capacity = self.unit_capacity * self.serving(decisions, start)
        unserved = (load - capacity)[..., 0].nan_to_num().relu()
        cost = self.unit_cost * units + self.start_cost * starts + self.shortfall_cost * unserved
        return Usage(units, starts, unserved, cost)

    def allows(self, decisions: Tensor, start: Tensor) -> bool:
        """Whether decisions are whole, within the bounds, and within the limits on steps."""
        moves = decisions[..., 0].diff(prepend=start.expand(*decisions.shape[:-2], 1))
        up, down = self.steps
        return self.project(decisions).equal(decisions) and bool(
            moves.clamp(-down, up).equal(moves)
        )

    def check_load(self, load: Tensor) -> None:
        """Refuse a `load` that does not fit this problem."""
        if load.dtype != torch.float64 or load.dim() < 2 or load.shape[-1] != 1 or not load.numel():
            raise SettingError(
                f"the load is {load.dtype} of shape {tuple(load.shape)}, but must be one series: "
                "torch.float64 of shape (..., rounds, 1), and not empty."
            )
        if (peak := float(load.nan_to_num().abs().max())) > MAX_UNITS * self.unit_capacity:
            raise SettingError(
                f"a load of {peak:g} would take more than the limit of {MAX_UNITS:,} units. Check "
                "that unit_capacity is in the same units as the load."
            )
