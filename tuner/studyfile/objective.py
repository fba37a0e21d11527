"""The task for `[objective]` and `[space]`: a user's function or command."""

from __future__ import annotations

import os
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from tuner.errors import InputError, StudyError, nearest
from tuner.execution.code_hash import code_of
from tuner.execution.command import Command
from tuner.execution.jobs import Job, perform
from tuner.execution.outcomes import ResultReader, describe
from tuner.findings import Findings, number
from tuner.samplers import Goal
from tuner.space import Int, as_space
from tuner.storage.header import About
from tuner.study import Study
from tuner.studyfile.document import StudyFile
from tuner.studyfile.ranges import read_parameter
from tuner.studyfile.tables import Table, read_table
from tuner.studyfile.task import Task
from tuner.trial import Params


class ObjectiveKeys(Table):
    """What to run for each trial."""

    function: str | None = Field(
        None, description='a Python function of the parameters, as "file.py:name"'
    )
    command: list[str | int | float] | None = Field(
        None, description='a program and its arguments, with "{name}" for a parameter'
    )


class ObjectiveTask(Task):
    """Any black box. It runs in a process of its own, so that a crash costs one trial."""

    isolate = True

    def __init__(self, file: StudyFile) -> None:
        super().__init__(file)
        file.refuse("algorithm", "predictor", "noise", "forecast", because="beside [objective]")
        self.space = _read_space(file)
        try:
            self._space = as_space(self.space)
        except InputError as error:
            raise InputError(f"{file.where('space')}: {error}") from None
        self.notes = [
            f"{name} takes only the whole numbers 0 and 1. For a real range, write 0.0 and 1.0."
            for name, parameter in self.space.items()
            if isinstance(parameter, Int) and (parameter.low, parameter.high) == (0, 1)
        ]
        self._objective = self._read_objective()

    @property
    def defaults(self) -> Params:
        return self._space.complete({})

    @property
    def objective(self) -> Any:
        return self._objective

    @property
    def about(self) -> About:
        return About(
            identity={"objective": self.file.table("objective")},
            source=self.file.source,
            path=str(self.file.path) if self.file.path else None,
            code=code_of(self._objective),
        )

    def evaluate(self, params: Mapping[str, Any]) -> float:
        goal = Goal(self.file.head.direction, self.file.head.objectives)
        setting = self._space.check({**params, **self._space.complete(params)})
        (outcome,) = perform(self._objective, Job([setting], ResultReader.of(goal)))
        if outcome.value is None:
            raise StudyError(f"The objective failed: {outcome.error}")
        return outcome.value

    def judge(self, study: Study) -> tuple[Findings, list[Path]]:
        best, first = study.best, study.trials[0]
        headline, *_ = study.answer.advice
        remarks = []
        if first.origin == "default" and first.scored and first.number != best.number:
            remarks.append(f"The defaults gave {number(first.value)}.")
        remarks += study.hints
        setting = study.space.to_json(best.params)
        label = study.goal.value_label
        return Findings(headline=headline, remarks=remarks, setting=setting, loss_label=label), []

    def _read_objective(self) -> Any:
        where = self.file.where("objective")
        keys = read_table(ObjectiveKeys, self.file.table("objective"), where)
        if (keys.function is None) == (keys.command is None):
            raise InputError(
                f'{where} needs exactly one of function = "train.py:loss" and '
                'command = ["python", "train.py", "--lr", "{lr}"].'
            )
        try:
            if keys.function is not None:
                return _load_function(keys.function, self.file.folder)
            command = Command(keys.command or [], self.file.folder)
            command.bind(self.space)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        return command


def _read_space(file: StudyFile) -> dict[str, Any]:
    space = {}
    for name, given in file.table("space").items():
        parameter = read_parameter(given, f"{file.where('space')} {name}")
        space[name] = given if parameter is None else parameter
    if not space:
        raise InputError(
            f"{file.place} has nothing to search. Add [space], with a line for each parameter, "
            "such as lr = { low = 1e-5, high = 0.1, log = true }."
        )
    return space


def _load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Run a file as Python would run a script, but for its name, and take one function from it."""
    file, _, name = reference.rpartition(":")
    path = (folder / file).resolve()
    if not file:
        raise InputError(f'function = {reference!r} names no file. Write "file.py:function".')
    if not path.is_file():
        raise InputError(f"function = {reference!r} names {path}, which does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    arguments, sys.argv = sys.argv, [os.fspath(path)]
    try:
        names = runpy.run_path(str(path), run_name=f"_objective_{path.stem}")
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed to run: {describe(error)}") from None
    finally:
        sys.argv = arguments
    functions = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{path} has no function {name!r}. {nearest(name, functions)}".strip())
    function: Callable[..., Any] = functions[name]
    return function
