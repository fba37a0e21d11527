"""Tables as the page shows them, and the wording of their cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tuner.findings import NEGLIGIBLE, Interval, number

METRIC_NAMES = {
    "regret": "regret",
    "dynamic_regret": "dynamic regret",
    "competitive_ratio": "competitive ratio",
    "forecast_error": "squared forecast error",
    "violation": "violation",
    "net_violation": "net violation",
    "cost_per_day": "cost a day",
    "unit_hours": "unit-hours",
    "unit_rounds": "unit-rounds",
    "rounds_short": "rounds short",
    "unserved": "load unserved",
    "starts": "starts",
}
TIES = (
    "Intervals are paired. It is a tie if the interval includes zero, or the difference is under "
    f"{NEGLIGIBLE:.1%}."
)


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are text. One with no rows is false, and is not shown.

    Attributes:
        words: The columns that hold words, and are set flush left. The rest hold numbers.
        strong: The rows to stress.
        continued: The rows that belong with the one above.
        links: Where a cell leads, by its row and column.
    """

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""
    words: tuple[int, ...] = (0,)
    strong: set[int] = field(default_factory=set)
    continued: set[int] = field(default_factory=set)
    links: Mapping[tuple[int, int], str | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.rows)


def interval_text(interval: Interval | None, words: str = "") -> str:
    """Write an interval as "1.5 (0.2 to 2.8)", with any `words` inside the bracket."""
    if interval is None:
        return ""
    if interval.low == interval.high:
        return number(interval.mean)
    return f"{number(interval.mean)} ({words}{number(interval.low)} to {number(interval.high)})"


def metrics_beside(loss_label: str, measured: Iterable[Mapping[str, float]]) -> list[str]:
    """List the metrics that get a column: those that some row has, other than the loss."""
    present = {name for metrics in measured for name in metrics}
    present -= {"net_violation"} if "violation" in present else set()
    return [
        name
        for name, words in METRIC_NAMES.items()
        if name in present and loss_label != f"worst {words}"
    ]
