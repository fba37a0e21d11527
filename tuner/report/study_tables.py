"""The tables of a study's report."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tuner.findings import Findings, Row, in_words, number, standing
from tuner.report.canvas import shortened
from tuner.report.parameters import searched
from tuner.report.tables import METRIC_NAMES, TIES, TextTable, interval_text, metrics_beside
from tuner.results import Results
from tuner.space import Choice
from tuner.space.parameters import Parameter, Range
from tuner.trial import Trial

MAX_BEST, MAX_FRONT, MAX_CAUSES, MAX_COLUMNS, MAX_FIGURES = 10, 50, 10, 12, 60
EDGE = 0.01  # A value within this share of its range from an end is said to be at that end.


def setting_table(study: Results, findings: Findings) -> TextTable:
    """Show the winner's setting beside the default and the range that was searched."""
    best = study.best
    setting = findings.setting or study.space.to_json(best.params)
    defaults = [row.params for row in findings.rows if row.key == "default"]
    default = defaults[0] if defaults else study.space.to_json(study.space.defaults())
    rows = [
        [
            name,
            _cell(value),
            *([_cell(default[name]) if name in default else ""] if default else []),
            _range(study.space.parameters.get(name), value),
        ]
        for name, value in setting.items()
    ]
    columns = ["parameter", "chosen", *(["default"] if default else []), "searched"]
    return TextTable(
        f"The setting (trial {best.number})", columns, rows, words=(0, len(columns) - 1)
    )


def held_out_table(findings: Findings) -> TextTable:
    """Show each contender on the data that the search never saw."""
    metrics = metrics_beside(findings.loss_label, (row.metrics for row in findings.rows))
    rows = [
        [
            row.label + " (deploy)" * (row.key == findings.recommended),
            "failed" if row.error else number(row.loss),
            *(number(row.metrics.get(name)) for name in metrics),
            interval_text(row.saving),
            _standing(row),
        ]
        for row in findings.rows
    ]
    columns = ["", findings.loss_label, *map(METRIC_NAMES.__getitem__, metrics)]
    return TextTable(
        f"On {findings.judged_on}, which the search never saw",
        [*columns, "above tuned (95%)", ""],
        rows,
        TIES,
        words=(0, len(columns) + 1),
        strong={at for at, row in enumerate(findings.rows) if row.key == findings.recommended},
    )


def series_table(findings: Findings) -> TextTable:
    """Show how each series does, since one large series can decide the total."""
    rows = [
        [
            shortened(row.name, 60),
            number(row.loss),
            number(row.rival_loss),
            interval_text(row.saving),
            {"ahead": "better", "tied": "tie", "behind": "worse"}[
                standing(row.saving, row.rival_loss)
            ],
        ]
        for row in findings.series
    ]
    columns = [
        "series",
        findings.loss_label,
        findings.rival.label if findings.rival else "",
        "saving (95%)",
        "",
    ]
    return TextTable("Each series on the held-out rounds", columns, rows, words=(0, 4))


def baselines_table(findings: Findings) -> TextTable:
    rows = [[row.label, in_words(row.params)] for row in findings.rows if row.params]
    return TextTable("The contenders' settings", ["", "setting"], rows, words=(0, 1))


def figures_table(findings: Findings) -> TextTable:
    """Show the task's other results, such as the theory's bounds."""
    rows = list(islice(_flattened(findings.figures, ""), MAX_FIGURES))
    summed = "shadow_prices" in findings.figures
    note = "These shadow prices are summed over the rounds; the chart's are per round." * summed
    return TextTable("Other results", ["", "value"], rows, note)


def best_table(study: Results, label: str) -> TextTable:
    """Show the Pareto front, or the best few trials."""
    if len(study.goal.objectives) > 1:
        front = study.pareto
        return _trials(study, "Trials on the Pareto front", front[:MAX_FRONT], label)
    ranked = sorted((trial for trial in study.trials if trial.scored), key=study.goal.rank)
    return _trials(study, "The best trials", ranked[:MAX_BEST], label)


def causes_table(trials: Sequence[Trial]) -> TextTable:
    """Show why trials failed. Messages that differ only in their numbers count as one cause."""
    causes = defaultdict(list)
    for trial in trials:
        if trial.state == "failed":
            causes[re.sub(r"\d+", "", trial.error or "")].append(trial)
    commonest = sorted(causes.values(), key=len, reverse=True)[:MAX_CAUSES]
    rows = [
        [f"{len(group):,}", str(group[0].number), shortened(group[0].error, 600)]
        for group in commonest
    ]
    return TextTable("Why trials failed", ["trials", "first", "cause"], rows, words=(2,))


def _trials(study: Results, title: str, trials: list[Trial], label: str) -> TextTable:
    goal = study.goal
    metrics = [name for name in goal.metrics if name != label]
    used = [name for name in searched(study.space) if any(name in t.params for t in trials)]
    names = used[:MAX_COLUMNS]
    rows = []
    for trial, value in zip(trials, _told_apart([trial.value for trial in trials]), strict=True):
        params = study.space.to_json(trial.params)
        measured = [goal.measured(trial, name) for name in metrics]
        cells = [_cell(params[name]) if name in params else "" for name in names]
        rows.append([str(trial.number), value, *map(number, measured), *cells])
    note = "As the search measured them."
    if len(used) > len(names):
        note += f" {len(used) - len(names):,} more parameters are not shown."
    chosen = {at for at, trial in enumerate(trials) if trial.number == study.best.number}
    return TextTable(title, ["trial", label, *metrics, *names], rows, note, (), chosen)


def _told_apart(values: list[Any]) -> list[str]:
    """Format the values of the best trials, with more digits if most would read alike."""
    texts = list(map(number, values))
    return texts if 2 * len(set(texts)) > len(set(values)) else [f"{v:,.8g}" for v in values]


def _cell(value: Any) -> str:
    return "None" if value is None else shortened(number(value), 120)


def _range(parameter: Parameter | None, value: Any) -> str:
    if parameter is None or parameter.size == 1:
        return "fixed"
    if isinstance(parameter, Choice):
        return shortened(", ".join(map(_cell, parameter.labels)), 120)
    assert isinstance(parameter, Range)
    text = f"{number(parameter.low)} to {number(parameter.high)}{', log' if parameter.log else ''}"
    is_real = parameter.size is None and isinstance(value, int | float)
    is_near = is_real and not EDGE < parameter.encode(value) < 1 - EDGE
    at_end = is_near or value in (parameter.low, parameter.high)
    return f"{text}; chosen at its end" if at_end else text


def _standing(row: Row) -> str:
    if row.error:
        return shortened(row.error, 200)
    if row.flaw:
        return row.flaw
    if row.saving is None or row.loss is None or not row.params:
        return ""
    return {"ahead": "worse", "tied": "tie", "behind": "better"}[standing(row.saving, row.loss)]


def _flattened(results: Mapping[str, Any], prefix: str) -> Iterator[list[str]]:
    for key, value in results.items():
        name = prefix + (key if prefix else key.replace("_", " "))
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{name}: ")
        elif isinstance(value, list):
            yield [name, shortened(", ".join(map(number, value)), 300)]
        else:
            yield [name, number(value)]
