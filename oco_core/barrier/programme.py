"""What the solver is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from oco_core.barrier.functions import Affine, Numbers, Smooth
from oco_core.errors import SolverError

Function = Smooth | Callable[[Tensor], Tensor]


class Infeasible(SolverError):
    """No point meets all the constraints."""


class Unbounded(SolverError):
    """The objective falls without limit."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Programme:
    """Minimise objective(x) over x in R^size, with every inequality <= 0 and every equality = 0.

    The bounds are inequalities named "lower" and "upper". `start` need not be feasible; give one
    only if a function is undefined at points that meet the linear constraints, or to choose the
    device.
    """

    size: int
    objective: Function
    inequalities: Mapping[str, Function] = field(default_factory=dict)
    equalities: Mapping[str, Affine] = field(default_factory=dict)
    lower: Numbers | None = None
    upper: Numbers | None = None
    start: Numbers | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """A feasible x whose `value` is within `gap` of the least possible.

    A shadow price is the fall in the least value per unit that a constraint's right-hand side is
    raised. Each named constraint has one for each of its rows.
    """

    x: Tensor
    value: float
    gap: float
    shadow_prices: dict[str, Tensor]
