"""Tables as the page shows them, and the wording of their cells."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from tuner.findings import NEGLIGIBLE, number

METRIC_NAMES = {
    "regret": "regret",
    "competitive_ratio": "competitive ratio",
    "violation": "violation",
}
TIES = (
    "Intervals are paired. It is a tie if the interval includes zero, or the difference is under "
    f"{NEGLIGIBLE:.1%}."
)


@dataclass(frozen=True)
class Table:
    """Cells of text.

    Attributes:
        words: The columns that hold words, and are set flush left. The rest hold numbers.
        strong: The rows to stress.
        continued: The rows that belong with the one above.
    """

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
    words: tuple[int, ...] = (0,)
    strong: set[int] = field(default_factory=set)
    continued: set[int] = field(default_factory=set)

    @property
    def names(self) -> int:
        """How many columns of words come before the first of numbers."""
        return min(set(range(len(self.columns) + 1)) - set(self.words))


class Estimate(Protocol):
    """A mean with the ends of its interval."""

    mean: float
    low: float
    high: float


def interval_text(interval: Estimate | None) -> str:
    """Such as "1.5 (0.2 to 2.8)"."""
    if interval is None:
        return ""
    if interval.low == interval.high:
        return number(interval.mean)
    return f"{number(interval.mean)} ({number(interval.low)} to {number(interval.high)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
