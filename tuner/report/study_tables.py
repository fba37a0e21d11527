"""The tables of a study's report."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from typing import Any

from tuner.answer import Answer, written
from tuner.findings import Findings, Row, digits_to_tell, in_words, number, standing, told_apart
from tuner.report.canvas import shortened
from tuner.report.parameters import searched
from tuner.report.tables import METRIC_NAMES, TIES, TextTable, interval_text, metrics_beside
from tuner.results import Results
from tuner.samplers import Goal
from tuner.space import Choice
from tuner.space.parameters import Parameter, Range

MAX_BEST, MAX_FRONT, MAX_COLUMNS, MAX_FIGURES = 10, 50, 9, 60
EDGE = 0.01  # A value within this share of its range from an end is said to be at that end.


def setting_table(study: Results, answer: Answer) -> TextTable:
    """Show the best trial's setting beside the default and the range that was searched."""
    best, space, findings = study.best, study.space, answer.findings or Findings(headline="")
    setting = findings.setting or space.to_json(best.params)
    defaults = [row.params for row in findings.rows if row.key == "default"]
    shown = {"tuned" if findings.rows else "best": setting}
    shown |= {"default": defaults[0] if defaults else space.to_json(space.defaults())}
    texts = {key: written(space, params) for key, params in shown.items() if params}
    names = searched(space)
    varied = [name for name in setting if name in names or name.endswith(".kind") or not names]
    rows = [
        [
            name,
            *(shortened(text.get(name, ""), 120) for text in texts.values()),
            _range(space.parameters.get(name), setting[name]),
        ]
        for name in varied
    ]
    columns = ["parameter", *(_deployed(key, key, findings) for key in texts), "searched"]
    fixed = in_words({name: value for name, value in setting.items() if name not in varied})
    note = fixed and f"Not searched: {shortened(fixed, 1000)}."
    title = f"The search's best setting (trial {best.number})"
    return TextTable(title, columns, rows, note, words=(0, len(columns) - 1))


def _deployed(label: str, key: str, findings: Findings) -> str:
    return label + " (deploy)" * (key == findings.recommended)


def held_out_table(findings: Findings) -> TextTable:
    """Show each contender on the data that the search never saw."""
    metrics = metrics_beside(findings.loss_label, (row.metrics for row in findings.rows))
    if "competitive_ratio" in metrics:  # A static action is no yardstick for following a signal.
        metrics = [name for name in metrics if name != "regret"]
    rows = [
        [
            _deployed(row.label, row.key, findings),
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
        [*columns, "above tuned (95% interval)", ""],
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
        "saving (95% interval)",
        "",
    ]
    return TextTable("Each series on the held-out rounds", columns, rows, words=(0, 4))


def baselines_table(findings: Findings) -> TextTable:
    """Show each contender's setting, or how it differs from the tuned one if that is shorter."""
    rows, tuned = [], findings.setting
    for row in (row for row in findings.rows if row.params):
        changed = {name: value for name, value in row.params.items() if tuned.get(name) != value}
        text = in_words(row.params)
        if row.key != "tuned" and row.params.keys() == tuned.keys():
            text = f"as tuned, but {in_words(changed)}" if changed else "as tuned"
        rows.append([_deployed(row.label, row.key, findings), text])
    return TextTable("The contenders' settings", ["", "setting"], rows, words=(0, 1))


def figures_table(findings: Findings) -> TextTable:
    """Show the task's other results, such as the theory's bounds."""
    rows = list(islice(_flattened(findings.figures, ""), MAX_FIGURES))
    summed = "shadow_prices" in findings.figures
    note = "These shadow prices are summed over the rounds; the chart's are per round." * summed
    return TextTable("Other results", ["", "value"], rows, note)


def best_table(study: Results, answer: Answer, with_settings: bool = True) -> TextTable:
    """Show the Pareto front, or else the best few trials. Infeasible ones come last, marked."""
    goal, label, best = study.goal, answer.value_label, answer.best
    assert best
    trials = answer.front[:MAX_FRONT] or answer.ranked[:MAX_BEST]
    metrics = [name for name in goal.metrics if name != label]
    used = [name for name in searched(study.space) if any(name in t.params for t in trials)]
    names = used[: max(MAX_COLUMNS - len(metrics), 0) * with_settings]
    values = sorted(trial.value or 0.0 for trial in trials)
    needed = sorted(digits_to_tell(value, [above]) for value, above in pairwise(values))
    digits = needed[len(needed) // 2] if needed else 0  # Most rows then differ from the next.
    rows = []
    for trial in trials:
        params = written(study.space, study.space.to_json(trial.params))
        rows.append(
            [
                f"{trial.number}" + " (infeasible)" * (not goal.feasible(trial)),
                number(trial.value, max(digits, digits_to_tell(trial.value, ()))),
                *(told_apart(goal.measured(trial, name), _ends(goal, name)) for name in metrics),
                *(shortened(params.get(name, ""), 120) for name in names),
            ]
        )
    note = "As the search measured them."
    if best.estimated:
        note += (
            f" Results are noisy, so trial {best.trial.number} is the best by a model of all the "
            f"trials, which expects {answer.best_value} of it."
        )
    if len(used) > len(names):
        note += f" {len(used) - len(names):,} more parameters are not shown."
    title = "Trials on the Pareto front" if answer.front else "The best trials"
    chosen = {at for at, trial in enumerate(trials) if trial.number == best.trial.number}
    return TextTable(title, ["trial", label, *metrics, *names], rows, note, (0,), chosen)


def _ends(goal: Goal, name: str) -> list[float]:
    """The limits on a metric, from which a value that just breaks one must be told apart."""
    return [end for end in goal.limits.get(name, ()) if math.isfinite(end)]


def _range(parameter: Parameter | None, value: Any) -> str:
    if parameter is None or parameter.size == 1:
        return "fixed"
    if isinstance(parameter, Choice):
        return shortened(", ".join(map(str, parameter.labels)), 120)
    assert isinstance(parameter, Range)
    low, high = parameter.low, parameter.high
    text = (
        f"{told_apart(low, [high])} to {told_apart(high, [low])}{', log' if parameter.log else ''}"
    )
    is_real = parameter.size is None and isinstance(value, int | float)
    is_near = is_real and not EDGE < parameter.encode(value) < 1 - EDGE
    return f"{text}; best at its end" if is_near or value in (low, high) else text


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
