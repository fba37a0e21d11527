"""What a study concluded, as plain data: printed, journalled, mirrored and drawn in the report."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

MAX_POINTS = 600
DIGITS, MAX_DIGITS = 4, 10
NEGLIGIBLE = 1e-3
"""A difference of this share of the loss is a tie, however sure its sign."""

Standing = Literal["ahead", "tied", "behind"]


class Record(BaseModel):
    """`model_dump()` gives its JSON, and `model_validate` reads that back."""

    model_config = ConfigDict(defer_build=True)


class Interval(Record):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


class Row(Record):
    """One contender on the held-out data.

    Attributes:
        key: A short name, such as "tuned" or "default", for JSON and MLflow.
        params: Its whole setting; empty for a reference such as the offline optimum.
        loss: In the units of a trial's value. None if it failed.
        saving: Its loss less the tuned one's, paired. Positive where tuning is ahead.
        flaw: Why it will not do whatever its loss, such as a broken service level.
    """

    key: str
    label: str
    params: dict[str, Any] = {}
    loss: float | None = None
    metrics: dict[str, float] = {}
    saving: Interval | None = None
    flaw: str = ""
    error: str | None = None


class Rival(Record):
    """What the recommendation is compared with, and how much lower the recommendation's loss is."""

    label: str
    loss: float
    saving: Interval


class SeriesRow(Record):
    """One series on the held-out data: the loss of the recommended setting, and of its rival."""

    name: str
    loss: float
    rival_loss: float
    saving: Interval


class Series(Record):
    """Points to draw. None is a gap. In a "spread" chart `y` is a sample, and `x` is empty."""

    label: str
    x: list[Any] = []
    y: list[float | None]

    @classmethod
    def of(cls, label: str, x: ArrayLike | Sequence[Any], y: ArrayLike) -> "Series":
        """From arrays, thinned evenly to at most `MAX_POINTS` points."""
        values, places = np.asarray(y, dtype=float), np.asarray(x)
        kept = np.linspace(0, len(values) - 1, min(len(values), MAX_POINTS)).round().astype(int)
        return cls(
            label=label,
            x=places[kept].tolist() if places.size else [],
            y=[value if math.isfinite(value) else None for value in values[kept].tolist()],
        )


class Chart(Record):
    """A picture's content.

    Attributes:
        key: Its name among a study's figures, such as "cumulative_regret".
        kind: Lines over x; a bar for each label in x; or the spread of each series' sample.
        marks: Places on the x axis to point out, by label.
        times: The time of each x, which all the series then share, to draw in its place.
        stepped: Whether each series, whose x must then be whole, is also an MLflow metric.
    """

    key: str
    title: str
    x_label: str
    y_label: str
    series: list[Series]
    kind: Literal["lines", "bars", "spread"] = "lines"
    caption: str = ""
    log_x: bool = False
    marks: dict[str, float] = {}
    times: list[str] = []
    stepped: bool = False


class Findings(Record):
    """The verdict.

    Attributes:
        headline: What to do, and then why.
        recommended: The key of the row to deploy; None if there are no rows, or it failed.
        rival: What the headline and `series` compare the recommendation with.
        remarks: Further sentences, most useful first.
        setting: The winner's whole setting, fixed values included.
        judged_on: The held-out data in words; empty for an objective that has none.
        loss_label: What a row's loss measures, such as "cost per round".
        goal_label: What a trial's value measures, if that is something else.
        figures: Other named results, such as shadow prices and the theory's bounds.
    """

    headline: str
    recommended: str | None = None
    rival: Rival | None = None
    remarks: list[str] = []
    setting: dict[str, Any] = {}
    judged_on: str = ""
    loss_label: str = "loss"
    goal_label: str = ""
    rows: list[Row] = []
    series: list[SeriesRow] = []
    charts: list[Chart] = []
    figures: dict[str, Any] = {}


def standing(saving: Interval, loss: float) -> Standing:
    """Where the tuned setting stands against a rival, given the rival's loss."""
    if saving.low <= 0 <= saving.high or abs(saving.mean) <= NEGLIGIBLE * abs(loss):
        return "tied"
    return "ahead" if saving.mean > 0 else "behind"


def number(value: Any, digits: int = DIGITS) -> str:
    """A value as a person would write it, to that many significant digits or more."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "-" if value is None else str(value)
    if isinstance(value, int) or 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def digits_to_tell(value: Any, neighbours: Iterable[Any]) -> int:
    """The fewest digits with which a value reads unlike each of its neighbours.

    The nearest whole number is one of those, so that 0.99999 is never written as 1.
    """
    if not isinstance(value, float) or not math.isfinite(value):
        return DIGITS
    whole = [float(round(value))] if abs(value) < 10 ** (DIGITS - 1) else []
    others = [other for other in (*neighbours, *whole) if not math.isclose(other, value)]
    for digits in range(DIGITS, MAX_DIGITS):
        if all(number(value, digits) != number(float(other), digits) for other in others):
            return digits
    return MAX_DIGITS


def told_apart(value: Any, neighbours: Iterable[Any] = ()) -> str:
    """A value with enough digits to tell it from its neighbours."""
    return number(value, digits_to_tell(value, neighbours))


def in_words(setting: dict[str, Any]) -> str:
    """A setting on one line."""
    return ", ".join(f"{name} = {told_apart(value)}" for name, value in setting.items())
