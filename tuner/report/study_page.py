"""The report of one study: which sentences, tables and pictures it has."""

import os
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

from tuner.answer import SUPERSEDED, Answer
from tuner.errors import InputError
from tuner.findings import Chart, Findings, Series
from tuner.notes import counted
from tuner.outputs import check_output
from tuner.report import charts, parameters, search
from tuner.report import study_tables as tables
from tuner.report.canvas import Picture, style
from tuner.report.causes import causes_table
from tuner.report.page import Page, save
from tuner.report.scales import Scale
from tuner.results import Results
from tuner.samplers import explain
from tuner.storage import folders

_HOW_TO_DEPLOY = (
    "The controller is in the study's folder. `tuner control controller.json` runs it: give it "
    "each new reading on a line, and it answers with the next decision."
)


def write_report(study: Results, path: str | os.PathLike[str] | None = None) -> Path:
    """Write the report, by default into the study's folder, and return where it is."""
    if path is not None:
        return save(check_output(path, "report"), _page(study).html())
    if study.folder is None:
        raise InputError("This study is kept in memory, so it has no folder. Give a path.")
    if study.answer.successor is None:
        _mark_superseded(study.name, study.folder)
    return save(study.folder / "report.html", _page(study).html())


def _mark_superseded(name: str, folder: Path) -> None:
    """Redraw the report of the version before this one, if it still says what to deploy."""
    others = [other for other in folders.versions(folder.parent) if other != folder]
    reported = (other for other in others if (other / "report.html").exists())
    if before := max(reported, key=folders.last_written, default=None):
        with suppress(InputError, OSError):  # A damaged version must not cost this one its report.
            if SUPERSEDED.encode() not in (before / "report.html").read_bytes():
                earlier = Results.open(
                    name, folders.store_of(folder), folders.version_number(before)
                )
                save(before / "report.html", _page(earlier).html())


def study_html(study: Results) -> str:
    """Return the report as one HTML element, for a notebook."""
    return _page(study).html(whole=False)


def figures(study: Results) -> dict[str, Figure]:
    """Return the Matplotlib figures of a study's report, by name."""
    return _page(study).figures()


@style()
def _page(study: Results) -> Page:
    answer = study.answer
    findings, colours = answer.findings or Findings(headline=""), charts.Colours()
    colours.assign([row.label for row in findings.rows])
    drawn = [charts.draw(_named(c, findings), colours) for c in findings.charts if c.series]
    sections: dict[str, list[object]] = {
        "": [tables.held_out_table(findings), tables.series_table(findings)],
        "On the held-out data": list(drawn),
        "The search": [
            answer.best and tables.setting_table(study, answer),
            causes_table(study.trials),
            *_search_pictures(study, answer.value_label),
        ],
        "Details": [
            answer.best and tables.best_table(study, answer),
            tables.figures_table(findings),
            tables.baselines_table(findings),
        ],
    }
    verdict = answer.sentences
    if findings.recommended and not answer.successor and "controller.json" in answer.state.attached:
        verdict.append(_HOW_TO_DEPLOY)
    return Page(study.name, _facts(study, answer), verdict, sections, study.about.source)


def _named(chart: Chart, findings: Findings) -> Chart:
    """A chart that calls each contender what the table calls it."""
    labels = {row.key.replace("_", " "): row.label for row in findings.rows}
    series = [s.model_copy(update={"label": labels.get(s.label, s.label)}) for s in chart.series]
    return chart.model_copy(update={"series": series})


def _facts(study: Results, answer: Answer) -> list[str]:
    facts, data = [counted(len(study.trials), "trial")], study.about.data
    facts += answer.counts_in_words if answer.counts["complete"] < len(study.trials) else []
    facts += [f"sampler {study.sampler.name}", f"seed {study.seed}"]
    return facts + ([f"{data['name']}, {counted(data['rows'], 'row')}"] if data else [])


def _search_pictures(study: Results, label: str) -> list[Picture]:
    names, pictures = parameters.searched(study.space), []
    if study.recommendation is not None:
        values = search.values_of([trial for trial in study.trials if trial.scored])
        scale = Scale.of_results(values, study.goal.sign).including(study.best.value)
        model = explain.explain(study.space, study.goal, study.trials) if names else None
        shares, slices = (model.importances, model.slices) if model else ({}, {})
        pictures = [search.progress(study, scale, label), *search.fronts(study, label)]
        if len(names) > 1 and shares:
            pictures.append(_importances({n: share for n, share in shares.items() if n in names}))
        names.sort(key=lambda name: -shares.get(name, 0))
        active = [name for name in names if not model or name in model.best]
        if active and len(values) > 1:
            pictures += parameters.surrogate(study, active, slices, scale, label)
    if names and any(trial.state == "failed" for trial in study.trials):
        pictures += parameters.failures(study, names)
    return pictures


def _importances(shares: dict[str, float]) -> Picture:
    percent = {name: round(100 * share, 1) for name, share in shares.items() if share > 0.0005}
    rest = len(shares) - len(percent)
    chart = Chart(
        key="importances",
        title="Which parameters matter",
        kind="bars",
        x_label="",
        y_label="share of the variation (%)",
        series=[Series(label="share", x=list(percent), y=list(percent.values()))],
        caption="According to the surrogate, over the ranges searched."
        + f" {counted(rest, 'more parameter')} had no effect." * bool(rest),
    )
    return charts.draw(chart, charts.Colours())
