"""What a study has found, and all that can be done with it without running a trial."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner import hooks
from tuner.errors import InputError, StudyError
from tuner.execution.options import check_whole
from tuner.hints import bound_hints
from tuner.mirror import place
from tuner.mirror.process import Mirroring, mirror_is_on
from tuner.samplers import SAMPLERS, Goal, Recommendation, Sampler, make_sampler, pareto
from tuner.space import Space
from tuner.storage import conclusion, export, folders
from tuner.storage.header import About, about_of
from tuner.storage.journal import Record
from tuner.storage.journal_storage import JournalStorage
from tuner.storage.state import StudyState, without_blanks
from tuner.trial import State, Trial

if TYPE_CHECKING:
    import pandas as pd

    from tuner.answer import Answer
    from tuner.samplers.botorch.surrogate import Surrogate


class Results:
    """A study's trials and its best one, to read, export or correct."""

    space: Space
    goal: Goal
    sampler: Sampler
    seed: int
    _recommended: tuple[int, Recommendation | None]

    @staticmethod
    def open(name: str, store: folders.Store = ".", version: int | None = None) -> Results:
        """A stored study, as it is now: the version given, or else the one last worked on.

        It may still be running. A choice's options are their labels, as in the journal.
        """
        folder = folders.find(store, name, version)
        identity = folders.header(folder)["identity"]
        results = Results()
        results.space = Space.from_description(identity["space"])
        results.goal = Goal(**identity["goal"])
        results.seed = identity["seed"]
        results.sampler = make_sampler(
            identity["sampler"] if identity["sampler"] in SAMPLERS else "gp"
        )
        results._take(
            JournalStorage(
                StudyState(folder),
                folder,
                Mirroring() if mirror_is_on() else None,
                results._summary,
            )
        )
        return results

    @property
    def name(self) -> str:
        return str(self._storage.state.header["name"])

    @property
    def about(self) -> About:
        """The problem and the data behind the objective."""
        return about_of(self._storage.state)

    @property
    def trials(self) -> list[Trial]:
        """Every trial, by number."""
        return list(self._storage.refresh().trials)

    @property
    def recommendation(self) -> Recommendation | None:
        """The trial to use and the value to expect of it, or None if no trial is complete."""
        outcomes = len(self._storage.refresh().outcomes)
        if self._recommended[0] != outcomes:
            self._recommended = outcomes, self.sampler.recommend(self.space, self.goal, self.trials)
        return self._recommended[1]

    @property
    def best(self) -> Trial:
        """The trial to use. Under noise its value is the model's estimate, not the lucky draw."""
        found = self.recommendation
        if found is None:
            failures = [trial for trial in self.trials if trial.error]
            cause = f" Trial {failures[-1].number} failed: {failures[-1].error}" if failures else ""
            raise StudyError(f"Study {self.name!r} has no complete trial, so none is best.{cause}")
        if found.estimated:
            return replace(found.trial, value=found.value, stderr=found.stderr)
        return found.trial

    @property
    def cautions(self) -> list[str]:
        """What to bear in mind about the best trial."""
        return self.recommendation.cautions(self.goal) if self.recommendation else []

    @property
    def answer(self) -> Answer:
        """What the terminal, the report and MLflow all say of the study."""
        from tuner.answer import Answer

        answer = Answer(self._storage.refresh(), self.folder)
        answer.space, answer.best = self.space, self.recommendation
        return answer

    @property
    def hints(self) -> list[str]:
        """A sentence for each range that may be too narrow, as the good trials sit on its bound."""
        return bound_hints(self.space, self.goal, self.trials)

    @property
    def pareto(self) -> list[Trial]:
        """The trials within the limits that no other beats on every objective."""
        return pareto(self.goal, self.trials)

    @property
    def findings(self) -> Any:
        """The JSON given to `conclude`, or None if there is none or a trial has ended since."""
        return (self._storage.state.conclusion or {}).get("findings")

    @property
    def folder(self) -> Path | None:
        """Where the journal and the study's other files are."""
        return self._storage.folder

    @property
    def link(self) -> str | None:
        """The address of the runs table in MLflow's UI, once MLflow has the study."""
        return place.link(self.folder) if self.folder else None

    def surrogate(self) -> Surrogate:
        """The model of the objective, fitted to the complete trials, as a BoTorch model."""
        if (found := self.sampler.surrogate(self.space, self.goal, self.trials)) is None:
            raise StudyError(
                f"Study {self.name!r} has no model yet. Run it until two complete trials differ."
            )
        return found

    def retry(self, *trials: Trial | int) -> None:
        """Forget the outcomes of trials, so that they are run before any new one, or told again.

        Each keeps its number, its setting and its folder, and is a new object in `trials`.
        """
        self._revise(trials, "retry", "running")

    def withdraw(self, *trials: Trial | int) -> None:
        """Strike out the outcomes of trials, so that neither the sampler nor `best` takes them in.

        Each still counts in the budget, and its setting is not proposed again.
        """
        self._revise(trials, "withdraw", "withdrawn")

    def attach(self, *files: str | os.PathLike[str]) -> None:
        """Keep files in the study's folder, and give them to its run in MLflow."""
        with self._storage.held():
            for file in files:
                conclusion.attach(self._storage, file)

    def has_changed(self, file: str) -> bool:
        """Whether a file in the study's folder has been rewritten since it was attached."""
        return conclusion.has_changed(self._storage, file)

    def to_frame(self) -> pd.DataFrame:
        """A row for each trial."""
        import pandas as pd

        columns, rows = export.trial_table(self.trials)
        return pd.DataFrame(rows, columns=columns)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a row for each trial, with options as their labels."""
        shown = [replace(trial, params=self.space.to_json(trial.params)) for trial in self.trials]
        export.write_csv(path, shown)

    def figures(self) -> Any:
        """The figures of the study's report."""
        return hooks.figures(self)

    def _repr_html_(self) -> str:
        return hooks.study_html(self)

    def __repr__(self) -> str:
        return f"<Study {self.name!r} with {len(self._storage.state.trials)} trials>"

    def _revise(self, trials: Iterable[Trial | int], event: str, state: State) -> None:
        with self._storage.held():
            if numbers := [own.number for own in map(self._own, trials) if own.state != state]:
                self._storage.write({"event": event, "numbers": numbers})

    def _own(self, trial: Trial | int) -> Trial:
        """This study's own object for a trial or a number."""
        trials = self._storage.state.trials
        if not trials:
            raise InputError("This study has no trial yet. Call ask() first, or use add().")
        number = trial.number if isinstance(trial, Trial) else trial
        own = trials[check_whole("The trial's number", number, 0, len(trials) - 1)]
        if isinstance(trial, Trial) and trial is not own and trial.params != own.params:
            raise InputError(f"This is not trial {number} of study {self.name!r}. Use add().")
        return own

    def _take(self, storage: JournalStorage) -> None:
        self._storage = storage
        self._recommended = (0, None)

    def _summary(self) -> Record:
        if (found := self.recommendation) is None:
            return {}
        fields = {"best": found.trial.number, "value": found.value, "stderr": found.stderr}
        return without_blanks(fields)
