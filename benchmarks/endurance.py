"""The controller of the `production` suite is stepped a million times, which takes minutes.
Resident memory is read after the first ten thousand steps and after the last.
"""

from collections.abc import Iterable

import psutil

from benchmarks.harness import Figure
from benchmarks.production import controller_after, demand


def run() -> Iterable[Figure]:
    values = demand(10_000)
    controller, megabytes = controller_after(values), []
    for _ in range(100):
        for value in values:
            controller.step(value)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    first, last = megabytes[0], megabytes[-1]
    detail = f"from {first:.1f} MB to {last:.1f} MB"
    yield Figure("Growth of memory over a million steps", last - first, "MB", 1, True, detail)
