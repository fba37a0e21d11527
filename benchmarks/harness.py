"""What the suites share: a figure with its target, and a timer."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Figure:
    """One measurement.

    Attributes:
        value: The headline number; with the unit "×", how many times faster we are.
        target: What `value` should reach, or stay under if `at_most`.
        detail: The raw numbers behind it.
        lead: How many times faster we are than a peer, if one was timed.
    """

    name: str
    value: float
    unit: str = "×"
    target: float | None = None
    at_most: bool = False
    detail: str = ""
    lead: float | None = None

    @classmethod
    def speed_up(
        cls,
        name: str,
        ours: float,
        peer: str,
        theirs: float,
        target: float | None = None,
        more: str = "",
    ) -> "Figure":
        """From two times in seconds, for the same work; `more` is added to the detail."""
        detail = f"{duration(ours)}; {peer} {duration(theirs)}{more}"
        return cls(name, theirs / ours, target=target, detail=detail, lead=theirs / ours)

    @property
    def margin(self) -> float | None:
        """How many times better than its target it is; under 1 is a miss."""
        if self.target is None:
            return None
        over, under = (self.target, self.value) if self.at_most else (self.value, self.target)
        return over / under if under > 0 else float("inf")


def best_time(work: Callable[[], object], repeats: int = 5, budget: float = 2.0) -> float:
    """The least wall time of a few calls after one to warm up, within about `budget` seconds."""
    began, times = time.perf_counter(), []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        if time.perf_counter() - began > budget:
            break
    return min(times)


def wall_time(*arguments: str, files: dict[str, str] | None = None, lines: str = "") -> float:
    """The wall time of Python with these arguments, in a new folder that holds `files`."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (files or {}).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        began = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, input=lines.encode(), check=True, capture_output=True)
        return time.perf_counter() - began


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{rounded(seconds / size)} {unit}"
    return f"{rounded(seconds * 1e6)} µs"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
