"""The distribution of the shocks e, and tests of whether fitted shocks follow it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oco_core.errors import SettingError

Shape = Literal["gaussian", "bounded", "heavy-tailed", "skewed"]


@dataclass(frozen=True)
class Shocks:
    """Independent values of mean 0 and variance 1: normal, uniform, Student's t or exponential."""

    shape: Shape = "gaussian"
    degrees: float = 4.0  # The degrees of freedom of Student's t.

    def __post_init__(self) -> None:
        if self.shape not in get_args(Shape):
            raise SettingError(f"shocks = {self.shape!r} must be one of {get_args(Shape)}.")
        if not 2 < self.degrees < math.inf:
            raise SettingError(
                f"degrees = {self.degrees} cannot work: shocks have a variance only above 2."
            )

    def draw(self, generator: np.random.Generator, size: tuple[int, ...]) -> NDArray[np.float64]:
        if self.shape == "bounded":
            return generator.uniform(-math.sqrt(3), math.sqrt(3), size)
        if self.shape == "heavy-tailed":
            return generator.standard_t(self.degrees, size) * math.sqrt(1 - 2 / self.degrees)
        if self.shape == "skewed":
            return generator.standard_exponential(size) - 1
        return generator.standard_normal(size)


# A sign of misfit is reported when it is this many standard errors out, and large enough to matter.
SIGNIFICANT = 4.0
MATERIAL = 0.1


class Correlation(NamedTuple):
    """A sample correlation that the model expects to be zero, with its number of pairs."""

    value: float
    pairs: int

    @property
    def significant(self) -> bool:
        """Whether it is too large to be chance, and too large to ignore."""
        return abs(self.value) > max(MATERIAL, SIGNIFICANT / math.sqrt(max(self.pairs, 1)))


def correlation(first: Tensor, second: Tensor) -> Correlation:
    """The correlation about zero of two series (..., n) with NaN, averaged over coordinates."""
    both = ~(first + second).isnan()
    a, b = (torch.where(both, one, 0.0).flatten(0, -2) for one in (first, second))
    by_coordinate = (a * b).sum(0) / (a.norm(dim=0) * b.norm(dim=0))
    return Correlation(float(by_coordinate.nanmean().nan_to_num()), int(both.sum()) // a.shape[1])


def examine_shocks(shocks: Tensor) -> tuple[Shocks, dict[str, float], list[str]]:
    """Choose a distribution for `shocks` (T, n), and return it with diagnostics and notes."""
    lag_one = correlation(shocks[1:], shocks[:-1])
    ratios = shocks.pow(4).nanmean(0) / shocks.square().nanmean(0).square()
    kurtosis = float((ratios - 3).nanmean().nan_to_num())
    chance = SIGNIFICANT * math.sqrt(24 / max(lag_one.pairs, 1))
    shape, notes = Shocks(), []
    if kurtosis > max(0.5, chance):
        shape = Shocks("heavy-tailed", 4 + 6 / kurtosis)  # Student's t of the same kurtosis
    elif kurtosis < -max(0.6, chance):
        shape = Shocks("bounded")
    if lag_one.significant:
        notes.append(
            f"Successive fitted shocks are correlated ({lag_one.value:.2f}), where the model "
            "takes them to be independent, so its scenarios err differently from the data."
        )
    return (shape, {"shock_autocorrelation": lag_one.value, "excess_kurtosis": kurtosis}, notes)
