"""One coordinate of a problem whose coordinates do not interact."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from oco_core.smoothed.problem import Tracking

# Whole data puts many bands exactly on a half. Within this distance of one a band is rounded
# outwards, so that the tie goes to holding whatever the rounding errors were.
TIE = 1e-7


class Chain(NamedTuple):
    """The costs of one coordinate x with targets z.

    A round costs `over` or `under` times (x - z)^2 / 2, plus `up` or `down` times |change in x|.

    In whole units, whether x >= k + 1 depends only on the differences f(k + 1) - f(k). So the
    whole optimum is the rounded optimum of any convex cost whose slope at k + 1/2 is that
    difference, and `kinks` and `slope` describe such a cost.
    """

    up: float
    down: float
    over: float
    under: float
    lower: float
    upper: float
    whole: bool

    @staticmethod
    def of(scalar: Tracking) -> "Chain":
        """The chain of one of a problem's `coordinates`."""
        bounds = cast(float, scalar.lower), cast(float, scalar.upper)
        weights = scalar.over_weight, scalar.under_weight
        return Chain(scalar.up, scalar.down, *weights, *bounds, scalar.whole_units)

    @property
    def even(self) -> bool:
        """Whether over- and under-supply cost the same."""
        return self.over == self.under

    def kinks(self, targets: Tensor) -> Tensor:
        """Where the hitting cost's curvature changes, in equal parts: (...) -> (1 or 2, ...)."""
        if not self.whole:
            return targets[None]
        gap = (targets.floor() + 0.5 - targets).square() + 0.25
        return torch.stack([targets - gap, targets + gap])

    def slope(self, x: Tensor, targets: Tensor) -> Tensor:
        """The derivative of the hitting cost at `x`."""
        slope = (x - targets).mul_(self.under)
        if not self.even:
            kinks = self.kinks(targets)
            for kink in kinks:
                slope.add_((x - kink).relu_(), alpha=(self.over - self.under) / len(kinks))
        return slope

    def restrict(self, bands: Tensor) -> Tensor:
        """Turn the hold bands (2, ...) of a free x into those of an allowed x, in place."""
        if self.whole:
            bands[0].sub_(0.5 + TIE).ceil_()
            bands[1].add_(0.5 + TIE).floor_()
        if self.lower > -torch.inf or self.upper < torch.inf:
            bands.clamp_(self.lower, self.upper)
        return bands
