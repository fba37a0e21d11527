"""What is tuned: a space, an objective, and how to judge the winner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.trial import Params

if TYPE_CHECKING:
    from tuner.findings import Findings
    from tuner.study import Study
    from tuner.studyfile.document import StudyFile


@dataclass(frozen=True)
class About:
    """Where a study comes from.

    Attributes:
        identity: JSON that joins the fingerprint, such as the problem and its data's hash.
        source: The text of the study file.
        path: Where the study file was.
        data: The data set's "name", "hash" and "rows"; empty for generated data.
        code: A hash of the user's own code that the objective runs.
        fixed: Settings that are not searched, which MLflow shows beside those that are.
        experiment: The MLflow experiment, if studies share one; else it has the study's name.
    """

    identity: dict[str, Any] = field(default_factory=dict)
    source: str | None = None
    path: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    code: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    experiment: str | None = None


class Task(ABC):
    """A loaded study file.

    Attributes:
        space: The searched parameters, by name.
        starts: Settings to try after the defaults.
        notes: What the user should hear before the first trial.
        noisy: Whether one setting can score differently twice; None if that is not known.
        isolate: Whether trials run in another process even with one worker.
    """

    space: dict[str, Any]
    starts: Sequence[Params] = ()
    notes: Sequence[str] = ()
    noisy: bool | None = None
    isolate = False

    def __init__(self, file: StudyFile) -> None:
        self.file = file

    @property
    @abstractmethod
    def defaults(self) -> Params:
        """Each searched parameter at its default."""

    @property
    @abstractmethod
    def objective(self) -> Any:
        """What `Study.optimize` runs: a function, or a batch objective."""

    @property
    @abstractmethod
    def about(self) -> About:
        """What tells this study from another of the same name."""

    @abstractmethod
    def evaluate(self, params: Mapping[str, Any]) -> float:
        """The tuning loss of one setting."""

    @abstractmethod
    def judge(self, study: Study) -> tuple[Findings, list[Path]]:
        """The verdict on a study that has a best trial, and the files written to its folder."""

    @property
    def objectives(self) -> list[str] | dict[str, str] | None:
        """The metrics to trade, if several. The winner is the trial that is best on the first."""
        return self.file.head.objectives

    def check_tunable(self) -> None:  # noqa: B027 (most tasks have nothing to check)
        """Refuse data that can be simulated, but is too short to tune on and judge."""

    def run(self, store: str | Path | None = ".", **options: Any) -> Study:
        """Tune, judge the winner and write the report. `options` go to `Study.optimize`."""
        from tuner.studyfile.running import run

        return run(self, store, **options)
