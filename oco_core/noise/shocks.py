"""The distribution of the shocks e."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from oco_core.errors import SettingError

Shape = Literal["gaussian", "bounded", "heavy-tailed"]


@dataclass(frozen=True)
class Shocks:
    """Independent values of mean zero and variance one: normal, uniform or Student's t."""

    shape: Shape = "gaussian"
    degrees: float = 4.0  # of freedom, if heavy-tailed

    def __post_init__(self) -> None:
        if self.shape not in get_args(Shape):
            raise SettingError(f"shocks = {self.shape!r} must be one of {get_args(Shape)}.")
        if not 2 < self.degrees < math.inf:
            raise SettingError(
                f"degrees = {self.degrees} cannot work: shocks have a variance only above 2."
            )

    def draw(self, generator: np.random.Generator, size: tuple[int, ...]) -> NDArray[np.float64]:
        """An array of such values."""
        if self.shape == "bounded":
            return generator.uniform(-math.sqrt(3), math.sqrt(3), size)
        if self.shape == "heavy-tailed":
            return generator.standard_t(self.degrees, size) * math.sqrt(1 - 2 / self.degrees)
        return generator.standard_normal(size)
