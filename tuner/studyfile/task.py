"""What a study file describes: a space, an objective, and how to judge the winner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner import hooks
from tuner.errors import InputError, suggesting_keywords
from tuner.execution.options import MAX_TRIALS, check_whole
from tuner.execution.proposals import Looks, default_looks
from tuner.findings import Findings
from tuner.notes import say
from tuner.space import Space, as_space
from tuner.storage.header import About
from tuner.storage.identity import Edited
from tuner.study import Study
from tuner.studyfile.document import StudyFile
from tuner.studyfile.rounding import as_stored
from tuner.trial import Params, Trial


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

    @property
    def look_share(self) -> float | None:
        """The share of the cheap looks that the study opens with unless it says otherwise."""
        return None

    def constrained(self, parameters: Mapping[str, Any]) -> Space:
        """The space of these parameters, under the file's constraints."""
        try:
            return as_space(parameters, self.file.head.constraints)
        except InputError as error:
            raise InputError(f"{self.file.place}: {error}") from None

    def check_tunable(self) -> None:  # noqa: B027 (most tasks have nothing to check)
        """Refuse data that can be simulated, but is too short to tune on and judge."""

    @suggesting_keywords
    def run(
        self,
        store: str | Path | None = ".",
        *,
        trials: int | None = None,
        timeout: float | None = None,
        target: float | None = None,
        callbacks: Sequence[Callable[[Study, Trial], Any]] | None = None,
        workers: int | None = None,
        executor: Any = None,
        trial_timeout: float | None = None,
        isolate: bool | None = None,
        prune: bool | None = None,
        stop_early: bool | None = None,
        looks: Looks | None = None,
        progress: bool = True,
        edited: Edited | None = None,
        mirror: bool = True,
        report: bool = True,
        experiment: str | None = None,
        name: str | None = None,
        seed: int | None = None,
    ) -> Study:
        """Run what is left of the study, judge the winner and write the report.

        The keywords are those of `Study` and `Study.optimize`. Where one is None, the study file
        decides. `experiment` names an MLflow experiment that several studies share. `seed` is that
        of the search alone: generated data keeps the file's.

        Of several processes that end together, the first judges and writes for them all.
        """
        head, name = self.file.head, name or self.file.name
        self.check_tunable()
        declared, starts = as_stored(self.space, self.starts, name, store)
        space = self.constrained(declared)
        with Study(
            space,
            name=name,
            store=store,
            seed=_either(seed, head.seed),
            direction=head.direction,
            sampler=head.sampler,
            objectives=self.objectives,
            limits=head.limits,
            noisy=_either(head.noisy, self.noisy),
            warm_start=head.warm_start,
            starts=[start for start in starts if not space.broken_by(space.complete(start))],
            edited=edited,
            mirror=mirror,
            about=replace(self.about, experiment=experiment),
        ) as study:
            for note in self.notes:
                say(note)
            trials, timeout = _either(trials, head.budget), _either(timeout, head.timeout)
            looks = _either(looks, head.looks and Looks(head.looks.count, head.looks.share))
            # Limits and fronts are of full trials, and a timeout could end among the looks.
            plain = not (self.objectives or head.limits) and timeout is None
            if looks is None and plain and (share := self.look_share):
                trials = check_whole("trials", trials, 1, MAX_TRIALS)
                trials, looks = default_looks(study.trials, trials, share, len(starts))
            study.optimize(
                self.objective,
                trials,
                timeout=timeout,
                target=_either(target, head.target),
                callbacks=callbacks,
                workers=_either(workers, head.workers),
                executor=executor,
                trial_timeout=_either(trial_timeout, head.trial_timeout),
                isolate=_either(isolate, self.isolate),
                prune=_either(prune, head.prune),
                stop_early=_either(stop_early, head.stop_early),
                looks=looks,
                progress=progress,
            )
            with study.concluding() as needed:
                if needed and study.recommendation is not None:
                    _conclude(study, *self.judge(study))
                # Even with `report` off, one that the user has asked for before must not go stale.
                if needed and study.folder and (report or (study.folder / "report.html").exists()):
                    study.attach(hooks.write_report(study))
        return study


def _either(given: Any, otherwise: Any) -> Any:
    return otherwise if given is None else given


def _conclude(study: Study, findings: Findings, files: list[Path]) -> None:
    findings.remarks[:0] = study.cautions
    metrics = {
        f"held_out.{row.key}{suffix}": value
        for row in findings.rows
        for suffix, value in {"": row.loss, **{f".{k}": v for k, v in row.metrics.items()}}.items()
    }
    if findings.recommended:  # One name for it, whichever it is, so that studies can be compared.
        metrics["held_out.recommended"] = metrics[f"held_out.{findings.recommended}"]
    curves = {
        f"{chart.key}.{series.label}": {
            int(x): y for x, y in zip(series.x, series.y, strict=True) if y is not None
        }
        for chart in findings.charts
        if chart.stepped
        for series in chart.series
    }
    study.conclude(findings.model_dump(), metrics, curves, files)
