"""Search spaces: the parameters of a study, their ranges, and when each is active."""

from tuner.space.choice import Choice
from tuner.space.constraints import Constraints
from tuner.space.parameters import Int, Parameter, Range, Real
from tuner.space.reading import as_space
from tuner.space.space import Space

__all__ = ["Choice", "Constraints", "Int", "Parameter", "Range", "Real", "Space", "as_space"]
