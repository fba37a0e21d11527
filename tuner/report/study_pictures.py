"""Which pictures a study gets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from pydantic import ValidationError

from tuner.findings import Chart, Findings, Series
from tuner.notes import counted
from tuner.report import charts, parameters, search
from tuner.report.canvas import Picture, style
from tuner.report.scales import Scale

if TYPE_CHECKING:
    from tuner.results import Results


def figures(study: Results) -> dict[str, Figure]:
    """The Matplotlib figures of a study's report, by name."""
    with style():
        pictures = [*search_pictures(study), *verdict_pictures(study)]
    return {picture.key: picture.figure for picture in pictures}


def findings_of(study: Results) -> Findings | None:
    """The verdict, if the study has one in our form: `conclude` takes any JSON."""
    try:
        return Findings.model_validate(study.findings)
    except ValidationError:
        return None


def value_label(study: Results) -> str:
    """What a trial's value measures."""
    findings = findings_of(study)
    if findings and not study.goal.objectives:
        return findings.goal_label or findings.loss_label
    return study.value_label


def search_pictures(study: Results) -> list[Picture]:
    """What the trials show."""
    names, pictures = parameters.searched(study.space), []
    if study.recommendation is not None:
        from tuner.samplers.explain import explain

        label = value_label(study)
        values = search.values_of([trial for trial in study.trials if trial.scored])
        scale = Scale.of_results(values, study.goal.sign).including(study.best.value)
        beliefs = explain(study.space, study.goal, study.trials) if names else None
        pictures = [search.progress(study, scale, label), *search.fronts(study, label)]
        shares = beliefs.importances if beliefs else {}
        if len(names) > 1 and shares:
            pictures.append(_importances({n: share for n, share in shares.items() if n in names}))
        names.sort(key=lambda name: -shares.get(name, 0))
        active = [name for name in names if not beliefs or name in beliefs.best]
        if active and len(values) > 1:
            pictures.append(parameters.surrogate(study, active, beliefs, scale, label))
    if names and any(trial.state == "failed" for trial in study.trials):
        pictures.append(parameters.failures(study, names))
    return pictures


def verdict_pictures(study: Results) -> list[Picture]:
    """What the task's own charts show."""
    findings, colours = findings_of(study), charts.Colours()
    if findings is None:
        return []
    colours.among([row.label for row in findings.rows])
    return [charts.draw(chart, colours) for chart in findings.charts if chart.series]


def _importances(shares: dict[str, float]) -> Picture:
    percent = {name: round(100 * share, 1) for name, share in shares.items()}
    shown = [name for name in percent if percent[name]]
    rest = len(percent) - len(shown)
    chart = Chart(
        key="importances",
        title="Which parameters matter",
        kind="bars",
        x_label="",
        y_label="share of the variation (%)",
        series=[Series(label="share", x=shown, y=[percent[name] for name in shown])],
        caption="According to the surrogate, over the ranges searched."
        + f" {counted(rest, 'more parameter')} had no effect." * bool(rest),
    )
    return charts.draw(chart, charts.Colours())
