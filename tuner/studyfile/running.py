"""A task from start to end: the search, the verdict and the report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.findings import Findings
from tuner.notes import say
from tuner.running.plan import Looks
from tuner.study import Study
from tuner.studyfile.rounding import as_stored
from tuner.task import Task


def run(
    task: Task,
    store: str | Path | None,
    *,
    report: bool = True,
    experiment: str | None = None,
    **options: Any,
) -> Study:
    """Run what is left of a study. `options` override the study file's, unless they are None."""
    head = task.file.head
    task.check_tunable()
    given = {key: value for key, value in options.items() if value is not None}
    opening = {key: given.pop(key) for key in ("edited", "mirror") if key in given}
    options = {
        "trials": head.budget,
        "timeout": head.timeout,
        "workers": head.workers,
        "trial_timeout": head.trial_timeout,
        "prune": head.prune,
        "stop_early": head.stop_early,
        "looks": head.looks and Looks(head.looks.count, head.looks.share),
        "isolate": task.isolate,
        **given,
    }
    space, starts = as_stored(task, store)
    with Study(
        space,
        name=task.file.name,
        store=store,
        seed=head.seed,
        direction=head.direction,
        sampler=head.sampler,
        objectives=task.objectives,
        limits=head.limits,
        noisy=task.noisy if head.noisy is None else head.noisy,
        warm_start=head.warm_start,
        starts=starts,
        about=replace(task.about, experiment=experiment),
        **opening,
    ) as study:
        for note in task.notes:
            say(note)
        study.optimize(task.objective, **options)
        if study.recommendation is not None:
            _conclude(study, *task.judge(study))
        if report and study.folder is not None:
            from tuner.report import write_report

            study.attach(write_report(study))
    return study


def _conclude(study: Study, findings: Findings, files: list[Path]) -> None:
    findings.remarks[:0] = study.cautions
    metrics = {
        f"held_out.{row.key}{suffix}": value
        for row in findings.rows
        for suffix, value in {"": row.loss, **{f".{k}": v for k, v in row.metrics.items()}}.items()
    }
    curves = {
        f"{chart.key}.{series.label}": {
            int(x): y for x, y in zip(series.x, series.y, strict=True) if y is not None
        }
        for chart in findings.charts
        if chart.stepped
        for series in chart.series
    }
    study.conclude(findings.model_dump(), metrics, curves, files)
