"""The time per trial of each shipped study against the quick start's, and growth with size.

A time per trial is that of a 24-trial search kept in memory, suggestions included, after loading.
The target is at most twice the quick start's, unless the study's file states a reason. For growth,
the quick start's defaults are evaluated on ten times the scenarios, and a search of an instant
objective of four parameters, with its journal, is given ten times the trials: 1,000 and then
10,000 at random, 300 and then 3,000 by the default sampler. Trials cost a little more than in
proportion: a sampler gets its own copy of the list of trials, and the model grows up to 200 of
them, so most of the shorter search has a smaller one. Memory is the growth of a fresh process's
peak, which understates a small job, since that partly fits in memory already held.
"""

import gc
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import tuner
from benchmarks._memory import peak_memory
from benchmarks.harness import Figure, best_time, duration, rounded
from tuner.studyfile.document import StudyFile

STUDIES = Path(__file__).parents[1] / "studies"
QUICK_START = STUDIES / "quickstart.toml"
TRIALS = 24
REASON = re.compile(r"# Slower than the quick start: (.*)\.")


def time_per_trial(path: Path) -> float:
    task = tuner.load(path)
    task.evaluate(task.defaults)
    study = tuner.Study(task.space, store=None, starts=task.starts, noisy=task.noisy)
    gc.collect()  # So that no study pays for the garbage of another.
    began = time.perf_counter()
    study.optimize(task.objective, TRIALS, progress=False)
    return (time.perf_counter() - began) / len(study.trials)


def scenarios(scale: int) -> None:
    task = tuner.load(StudyFile.read(QUICK_START).with_values({"noise.scenarios": 32 * scale}))
    task.evaluate(task.defaults)


def search(sampler: str, trials: int, scale: int) -> None:
    space = dict.fromkeys("abcd", tuner.Real(-1, 2))
    with tempfile.TemporaryDirectory() as store:
        study = tuner.Study(space, store=store, sampler=sampler, mirror=False)
        study.optimize(lambda p: sum(map(abs, p.values())), trials * scale, progress=False)


GROWING: dict[str, Callable[[int], None]] = {
    "scenarios": scenarios,
    "random trials": partial(search, "random", 1000),
    "trials of the default sampler": partial(search, "gp", 300),
}


def footprints(job: Callable[[int], None]) -> list[tuple[float, float]]:
    """Seconds and bytes at one and at ten times the size, beyond what the imports take."""
    tuner.load(QUICK_START)
    search("gp", 10, 1)
    before, sizes = peak_memory(), []
    for scale in (1, 10):  # Once each, since a repeat would add to the garbage of the first.
        job(scale)
        sizes.append(max(peak_memory() - before, 1))
    times = [best_time(partial(job, scale), 2) for scale in (1, 10)]
    return list(zip(times, sizes, strict=True))


def run() -> Iterable[Figure]:
    time_per_trial(QUICK_START)  # The first search pays for the imports.
    usual = time_per_trial(QUICK_START)
    yield Figure("`quickstart`, per trial", usual * 1e3, "ms")
    for path in sorted(set(STUDIES.glob("*.toml")) - {QUICK_START}):
        seconds = time_per_trial(path)
        name = f"`{path.stem}`, per trial, over the quick start"
        reason = REASON.search(path.read_text(encoding="utf-8"))
        detail = duration(seconds) + (f"; {reason[1]}" if reason else "")
        yield Figure(
            name, seconds / usual, target=None if reason else 2, at_most=True, detail=detail
        )
    for what, job in GROWING.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            (few, small), (many, large) = fresh.submit(footprints, job).result()
        name = f"Ten times the {what}"
        detail = f"{duration(few)}, then {duration(many)}"
        yield Figure(f"{name}: time", many / few, target=12, at_most=True, detail=detail)
        detail = f"{rounded(small / 1e6)} MB, then {rounded(large / 1e6)} MB"
        yield Figure(f"{name}: memory", large / small, target=12, at_most=True, detail=detail)
