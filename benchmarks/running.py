"""What running trials costs, apart from the trials themselves.

Busy workers: eight workers run 160 trials that sleep for half a second, proposed by the default
sampler. Busy is the time inside the objective, as the workers clock it, over eight times the
time from the start of the eighth trial to the start of the last.

Cost on the critical path: 200 trials that sleep for 20 ms, proposed at random, are run with the
journal and a new MLflow database, and again in memory. The figure is the difference in the mean
gap between one trial's end and the next one's start.

Loading: journals of 1,000 and 10,000 trials are opened as a resumed study would open them.
"""

import io
import statistics
import tempfile
import time
from collections.abc import Iterable
from contextlib import redirect_stderr
from itertools import pairwise

import tuner
from benchmarks.harness import Figure, best_time, duration

SPACE = {"x": tuner.Real(-1, 1), "y": tuner.Real(1e-3, 1, log=True), "n": tuner.Int(1, 48)}
WORKERS = 8


def run() -> Iterable[Figure]:
    yield _busy_workers()
    yield _critical_path()
    yield _loading()


def _sleep(params: dict[str, float], seconds: float) -> dict[str, float]:
    began = time.time()
    time.sleep(seconds)
    loss = params["x"] ** 2 + params["y"] + params["n"] / 48
    return {"loss": loss, "began": began, "ended": time.time()}


def _spans(seconds: float, trials: int, **options: object) -> list[tuple[float, float]]:
    study = tuner.minimize(lambda p: _sleep(p, seconds), SPACE, trials, progress=False, **options)
    return sorted((trial.metrics["began"], trial.metrics["ended"]) for trial in study.trials)


def _busy_workers() -> Figure:
    with tempfile.TemporaryDirectory() as store:
        spans = _spans(0.5, 160, store=store, workers=WORKERS)
    first, last = spans[WORKERS - 1][0], spans[-1][0]
    busy = sum(max(0.0, min(end, last) - max(begin, first)) for begin, end in spans)
    share = 100 * busy / (WORKERS * (last - first))
    return Figure("Eight workers on half-second trials are busy", share, "%", target=90)


def _critical_path() -> Figure:
    def gap(store: str | None) -> float:
        spans = _spans(0.02, 200, store=store, sampler="random")
        return statistics.fmean(after[0] - before[1] for before, after in pairwise(spans))

    with tempfile.TemporaryDirectory() as store:
        stored, in_memory = gap(store), gap(None)
    detail = f"{duration(stored)} between trials; in memory {duration(in_memory)}"
    added = 1000 * (stored - in_memory)
    return Figure("Journal and mirror add to a trial", added, "ms", 5, at_most=True, detail=detail)


def _loading() -> Figure:
    def seconds(trials: int) -> float:
        with tempfile.TemporaryDirectory() as store:
            options = {"name": "long", "store": store, "mirror": False}
            with tuner.Study(SPACE, sampler="random", **options) as study:
                for trial in study.ask_many(trials):
                    study.tell(trial, {"loss": trial.params["x"], "seconds": 1.0})
            with redirect_stderr(io.StringIO()):
                return best_time(lambda: tuner.Study(SPACE, sampler="random", **options).close())

    short, long = seconds(1_000), seconds(10_000)
    detail = f"{duration(long)}; 1,000 trials {duration(short)}"
    name = "Loading 10,000 trials, against 1,000"
    return Figure(name, long / short, "× the time", 12, at_most=True, detail=detail)
