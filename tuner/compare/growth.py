"""How regret and violation grow with the horizon."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any

import numpy as np

from tuner.compare.standings import Board
from tuner.compare.sweep import without
from tuner.findings import Interval, Record

GROWING = ("regret", "violation")


class Exponent(Record):
    """The p in metric ≈ c · horizon^p, for one setting of one contender.

    Attributes:
        point: The values of the other swept keys.
        setting: "tuned" or "default".
        fitted: None if the metric has no logarithm at some horizon, which `reason` then says.
    """

    point: dict[str, Any]
    kind: str
    setting: str
    metric: str
    fitted: Interval | None = None
    reason: str = ""
    theory: float | None = None


def slope(horizons: Sequence[float], values: Sequence[float]) -> Interval:
    """Least squares on the logarithms, with Student's 95% interval from the residuals.

    Each horizon is tuned afresh, so the residuals hold the luck of tuning as well as any
    departure from a power law. Two horizons leave no residual, and the interval is infinite.
    """
    from scipy.special import stdtrit

    x, y = np.log(horizons), np.log(values)
    x, y = x - x.mean(), y - y.mean()
    fitted, degrees, half = float(x @ y / (x @ x)), len(x) - 2, math.inf
    if degrees:
        variance = float(((y - fitted * x) ** 2).sum() / degrees / (x @ x))
        half = float(stdtrit(degrees, 0.975)) * math.sqrt(variance)
    return Interval(mean=fitted, low=fitted - half, high=fitted + half)


def exponents(boards: Sequence[Board], horizon: str, kinds: Sequence[str]) -> Iterator[Exponent]:
    """From boards in which the horizon changes fastest."""
    for point, group in groupby(boards, lambda board: without(board.point, horizon)):
        run = list(group)
        if len(run) < 2:
            return
        horizons = [board.point[horizon] for board in run]
        for kind, metric, setting in product(kinds, GROWING, ("tuned", "default")):
            entries = [board.entry(kind) for board in run]
            values = [entry.scores[setting].metrics.get(metric, math.nan) for entry in entries]
            if all(map(math.isnan, values)):
                continue
            reason = _unfit(values)
            yield Exponent(
                point=point,
                kind=kind,
                setting=setting,
                metric=metric,
                fitted=None if reason else slope(horizons, values),
                reason=reason,
                theory=entries[-1].theory.get(metric),
            )


def _unfit(values: list[float]) -> str:
    """Leaving out the horizons with no logarithm would bias the slope, so none is fitted."""
    if any(map(math.isnan, values)):
        return "failed at some horizon"
    if max(values) <= 0:
        return "never above zero"
    return "not always above zero" if min(values) <= 0 else ""
