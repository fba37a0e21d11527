"""A study's state, as the sum of its journal's records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.storage.folders import TRIALS
from tuner.storage.journal import Reader, Record
from tuner.trial import Params, State, Trial


class StudyState:
    """What the records so far add up to.

    Attributes:
        header: The first record, which says what the study is.
        trials: By number.
        finished: The trials that are not running, in the order in which they ended.
        outcomes: A trial's number for each time that one ended, was retried or was withdrawn.
        owners: For each running trial that someone is working on, who that is.
        dead: The owners that were found to have died while they had trials.
        reruns: For each trial, how often it was handed out again.
        deaths: For each trial, how often its process died while it was running.
        revisions: For each trial, how often it was retried or withdrawn.
        opening: The record with which the study was last opened for writing.
        closing: The record that recommends a trial, unless a trial has changed since.
        conclusion: The latest verdict's record, unless an outcome has changed since.
        verdicts: How many there have been.
        attached: For each file in the study's folder that MLflow should have, its hash.
        of_verdict: Those of the files that were attached to a verdict, and go out of date with it.
        code: The hash of the objective's code.
        within: The user's own MLflow run that the study was last run under.
        logged: The numbers of the trials that may have started MLflow runs of their own.
        updates: How many records there are, not counting those of a process joining.
    """

    def __init__(
        self, folder: Path | None = None, restore: Callable[[Params], Params] = dict
    ) -> None:
        """`folder` holds the trials' files. `restore` turns a journalled setting into a trial's."""
        self._folder = str(folder) if folder else None
        self._restore = restore
        self.header: Record = {}
        self.trials: list[Trial] = []
        self.finished: list[Trial] = []
        self.outcomes: list[int] = []
        self.owners: dict[int, str] = {}
        self.dead: set[str] = set()
        self.reruns: Counter[int] = Counter()
        self.deaths: Counter[int] = Counter()
        self.revisions: Counter[int] = Counter()
        self.opening: Record | None = None
        self.closing: Record | None = None
        self.conclusion: Record | None = None
        self.verdicts = 0
        self.attached: dict[str, str] = {}
        self.of_verdict: set[str] = set()
        self.code: str | None = None
        self.within: str | None = None
        self.logged: set[int] = set()
        self.updates = 0
        self._running: dict[int, Params] = {}

    @staticmethod
    def load(folder: Path) -> StudyState:
        """The state of the study in a folder, with settings as they were journalled."""
        state = StudyState(folder)
        state.catch_up(Reader(folder))
        return state

    @property
    def experiment(self) -> str:
        """The name of the study's MLflow experiment, which related studies may share."""
        return str(self.header["about"].get("experiment") or self.header["name"])

    @property
    def running(self) -> list[Trial]:
        """The trials that were asked for and have no outcome."""
        return [self.trials[number] for number in self._running]

    def as_asked(self) -> list[Trial]:
        """The trials, without any edit that a caller has made to a running one's setting."""
        trials = list(self.trials)
        for number, params in self._running.items():
            trials[number] = replace(trials[number], params=params)
        return trials

    def catch_up(self, reader: Reader) -> None:
        """Apply the records that `reader` has not yet given."""
        for record in reader.read():
            try:
                self.apply(record)
            except (KeyError, IndexError, TypeError):
                raise reader.damaged() from None

    def apply(self, record: Record) -> None:
        """Take in one record. Taking in the latest a second time changes no trial."""
        self.updates += record["event"] != "open"
        match record["event"]:
            case "study":
                self.header = record
                self.code = record["code"]
            case "open":
                self.opening = record
                self.within = record["within"] or self.within
            case "code":
                self.code = record["code"]
            case "ask":
                self._ask(record)
            case "tell":
                self._tell(record)
            case "add":
                self._ask(record)
                self._tell(record)
            case "claim":
                for number in record["numbers"]:
                    self._claim(self.trials[number], record["owner"])
            case "release":
                self._release(record["owner"], record.get("died", False))
            case "retry":
                for number in record["numbers"]:
                    self._revise(self.trials[number], "running", record["time"])
            case "withdraw":
                for number in record["numbers"]:
                    self._revise(self.trials[number], "withdrawn", record["time"])
            case "conclude":
                self.verdicts += record != self.conclusion
                self.conclusion = record
            case "attach":
                self.attached[name := Path(record["file"]).name] = record["hash"]
                (self.of_verdict.add if self.conclusion else self.of_verdict.discard)(name)
            case "close":
                self.closing = record

    def _ask(self, record: Record) -> None:
        number = record["number"]
        if number < len(self.trials):
            return
        if number > len(self.trials):
            raise IndexError(number)
        trial = Trial(
            number,
            self._restore(record["params"]),
            origin=record["origin"],
            carry=record.get("carry"),
            share=record.get("share", 1.0),
            started=record["time"],
            _path=self._folder and f"{self._folder}/{record.get('folder', f'{TRIALS}/{number}')}",
        )
        if "owner" in record:
            self.owners[number] = record["owner"]
        self._running[number] = dict(trial.params)
        self.trials.append(trial)
        self.closing = None

    def _tell(self, record: Record) -> None:
        trial = self.trials[record["number"]]
        if trial.number not in self._running:
            return
        trial.params = self._running.pop(trial.number)  # Whoever asked may have edited theirs.
        trial.value = record.get("value")
        trial.metrics = record.get("metrics", {})
        trial.stderr = record.get("stderr")
        trial.error = record.get("error")
        trial.intermediate = record.get("intermediate", [])
        trial.steps = record.get("steps", [])
        trial.finished = record["time"]
        if "seconds" in record:
            trial.started = record["time"] - record["seconds"]
        if record.get("logged"):
            self.logged.add(trial.number)
        trial.state = record["state"]  # Last, since other threads take it to mean the rest is set.
        self._changed(trial)

    def _claim(self, trial: Trial, owner: str) -> None:
        if self.owners.get(trial.number) != owner:
            self.owners[trial.number] = owner
            self.reruns[trial.number] += 1
            trial.intermediate, trial.steps = [], []
            self.closing = None

    def _release(self, owner: str, died: bool) -> None:
        for number in [number for number, its in self.owners.items() if its == owner]:
            del self.owners[number]
            self.deaths[number] += died
        if died:
            self.dead.add(owner)

    def _revise(self, old: Trial, state: State, time: float) -> None:
        """Put a trial without an outcome in the place of one.

        It is a new object, because samplers keep what they have read from a finished trial.
        """
        if old.state == state:
            return
        if old.state != "running":
            self.finished.remove(old)
        if old.state == "complete":
            # The sampler's notes on later trials, such as its fitted model, rest on that result.
            for later in self.trials[old.number + 1 :]:
                later.carry = None
        params = self._running.pop(old.number, old.params)
        kept = {key: getattr(old, key) for key in ("origin", "carry", "share", "started", "_path")}
        trial = self.trials[old.number] = Trial(old.number, dict(params), state, **kept)
        if state == "running":
            self._running[trial.number] = dict(params)
        else:
            trial.finished = old.finished or time
        self.revisions[trial.number] += 1
        self._changed(trial)

    def _changed(self, trial: Trial) -> None:
        self.owners.pop(trial.number, None)
        if trial.state != "running":
            self.finished.append(trial)
        self.outcomes.append(trial.number)
        self.conclusion = self.closing = None


def without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that say something: the journal leaves the others out."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}
