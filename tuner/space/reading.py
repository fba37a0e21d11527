"""From what a user passes as a space to a `Space`."""

from collections.abc import Mapping
from typing import Any

from tuner.errors import InputError
from tuner.space.constrained import ConstrainedSpace
from tuner.space.constraints import Constraints, read_constraints
from tuner.space.labels import holds
from tuner.space.space import Space


def as_space(space: Any, constraints: Constraints = None) -> Space:
    """The space for a dict of parameters and constants, or for a hyperopt space."""
    read = _read(space)
    if added := read_constraints(constraints, read.parameters):
        return ConstrainedSpace(read.unconstrained, [*read.constraints, *added])
    return read


def _read(space: Any) -> Space:
    if isinstance(space, Space):
        return space
    if holds(space, lambda item: type(item).__module__.startswith("hyperopt.")):
        from tuner.space.hyperopt.space import HyperoptSpace

        return HyperoptSpace(space)
    if not isinstance(space, Mapping):
        raise InputError(
            f"The space is a {type(space).__name__}. Give a dict from names to parameters, "
            'such as {"x": tuner.Real(0, 1)}, or a hyperopt space.'
        )
    return Space(space)
