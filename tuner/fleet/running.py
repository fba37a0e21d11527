"""Running the studies of a fleet, each whole in one worker."""

import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError, StudyError
from tuner.execution.jobs import Job
from tuner.execution.options import Options
from tuner.execution.outcomes import Outcome
from tuner.execution.runners import Runner, runner_for
from tuner.execution.serialisation import ObjectiveSender
from tuner.fleet.members import members
from tuner.fleet.results import UNFINISHED, Fleet
from tuner.mirror import place
from tuner.mirror.process import mirror_is_on, standby
from tuner.mirror.syncing import sync
from tuner.notes import say
from tuner.oco.devices import device_of
from tuner.oco.families import load_problem
from tuner.report.summary import summary
from tuner.results import Results
from tuner.samplers import Goal
from tuner.space import Space
from tuner.storage import folders
from tuner.storage.identity import Edited
from tuner.studyfile.document import StudyFile


def run_each(
    study: str | os.PathLike[str] | Mapping[str, Any] | StudyFile,
    store: str | os.PathLike[str] = ".",
    *,
    trials: int | None = None,
    workers: int | None = None,
    executor: Any = None,
    edited: Edited | None = None,
    progress: bool = True,
    mirror: bool = True,
) -> Fleet:
    """Tune every series of the study's trace as a study of its own, named NAME.SERIES.

    A series that fails is reported, and spares the others. Running again resumes.

    Args:
        workers: How many series to tune at once. The results do not depend on it.
        executor: As for `Study.optimize`. Its workers must see `store` at the same path.
    """
    file = StudyFile.of(study).with_values({} if trials is None else {"trials": trials})
    if executor is None:  # Another machine's workers may have a device that this one lacks.
        device_of(file)
    files, store = members(file), Path(store).expanduser().resolve()
    tune = _Tune(store, folders.fleet(store, file.name), file.name, edited)
    options = Options(workers=workers or file.head.workers, executor=executor)
    options.check(tune, Space({}), Goal())
    tune.folder.mkdir(parents=True, exist_ok=True)
    found: dict[str, dict[str, Any]] = {
        name: {"name": each.name, "error": UNFINISHED} for name, each in files.items()
    }
    fleet = Fleet(file.name, found, tune.folder, file.source)
    fleet.record()
    with ExitStack() as held:
        held.callback(fleet.record)
        mirrored, background = {}, held.enter_context(ThreadPoolExecutor(1))
        if mirror := mirror and mirror_is_on():
            held.enter_context(standby())
        held.callback(background.shutdown, cancel_futures=True)
        runner = held.enter_context(
            runner_for(ObjectiveSender(tune, [], set()), options, len(files))
        )
        for count, (name, outcome) in enumerate(_finished(runner, files), 1):
            if outcome.error:
                found[name] = {"name": files[name].name, "error": _cause(outcome.error)}
                say(f"{name} failed: {found[name]['error']}")
                continue
            results = Results.open(files[name].name, store)
            found[name] = summary(results)
            if mirror and results.folder:
                mirrored[name] = results.folder, background.submit(sync, store, [results.folder])
            if progress:
                say(f"{count} of {len(files)} series: {name}")
        problems = {report.result()[0].problem for _, report in mirrored.values()} - {None}
    for name, (folder, _) in mirrored.items():
        found[name]["mlflow"] = place.link(folder)
    for problem in problems:
        say(f"MLflow is behind ({problem}). `tuner sync` in {store} fills in what is missing.")
    if all("error" in each for each in found.values()):
        raise StudyError(f"Every series failed. The last cause was: {found[name]['error']}")
    fleet.save()
    return fleet


@dataclass(frozen=True)
class _Tune:
    """What a worker does with one series. Its results are in the store."""

    store: Path
    folder: Path
    experiment: str
    edited: Edited | None

    def __call__(self, file: StudyFile) -> float:
        if not self.folder.is_dir():
            raise InputError(
                f"this worker cannot see {self.store}. Keep the store on a disk that every worker "
                "has at that path."
            )
        task = load_problem(file)
        task.notes = []  # The verdict repeats those that concern one series.
        quiet = {"progress": False, "mirror": False, "report": False}
        study = task.run(self.store, edited=self.edited, experiment=self.experiment, **quiet)  # type: ignore[arg-type]
        return float(study.best.value or 0.0)


def _finished(runner: Runner, files: dict[str, StudyFile]) -> Iterator[tuple[str, Outcome]]:
    """Keep every worker busy, and give each series' outcome as it ends."""
    running: dict[Future[list[Outcome]], str] = {}
    waiting = list(enumerate(files.items()))[::-1]
    while waiting or running:
        while waiting and len(running) < runner.width():
            number, (name, file) = waiting.pop()
            running[runner.submit(Job([file], number=number), False)] = name
        for done in wait(running, 1.0, FIRST_COMPLETED).done:
            yield running.pop(done), done.result()[0]


def _cause(error: str) -> str:
    """One of our own errors without its class and its calls, which say nothing to the user."""
    ours = re.fullmatch(r"(?:tuner|oco_core)\.errors\.\w+: (.*?)(\n  in .*)?", error, re.DOTALL)
    return ours[1] if ours else error
