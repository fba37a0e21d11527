"""Judging the winner of a search on data that it never saw."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from oco_core.errors import OcoError
from tuner.findings import Findings, Interval, Row, number
from tuner.oco.task import HeldOut, OcoTask
from tuner.trial import Params

if TYPE_CHECKING:
    from tuner.study import Study

CONTROLLER_FILE = "controller.json"


def judge(task: OcoTask, study: Study) -> tuple[Findings, list[Path]]:
    """The findings, and the winner's controller if the study has a folder to save it in."""
    tuned = task.setting(study.best.params)
    contenders = {"tuned": ("tuned", tuned), "default": (task.default_label, task.setting({}))}
    contenders |= task.baselines(tuned)
    outcomes = {key: _attempt(task, params) for key, (_, params) in contenders.items()}
    winner = outcomes["tuned"]
    rows = [_row(task, key, *contenders[key], outcomes[key], winner) for key in contenders]
    findings = Findings(
        headline=_headline(rows[0], rows[1], task),
        remarks=_rivals(rows[2:]),
        setting=tuned,
        judged_on=task.judged_on,
        loss_label=task.loss_label,
        rows=rows + [_row(task, k, label, {}, o, winner) for k, (label, o) in task.references().items()],
    )
    if isinstance(winner, OcoError):
        return findings, []
    findings.remarks += task.remarks(tuned)
    findings.charts = task.charts({row.key: row.params for row in rows if row.error is None})
    findings.figures = task.figures(tuned)
    if study.folder is None or (controller := task.controller(tuned)) is None:
        return findings, []
    controller.save(study.folder / CONTROLLER_FILE)
    return findings, [study.folder / CONTROLLER_FILE]


def _attempt(task: OcoTask, params: Params) -> HeldOut | OcoError:
    try:
        return task.hold_out(params)
    except OcoError as error:
        return error


def _row(
    task: OcoTask,
    key: str,
    label: str,
    params: Params,
    outcome: HeldOut | OcoError,
    winner: HeldOut | OcoError,
) -> Row:
    if isinstance(outcome, OcoError):
        return Row(key=key, label=label, params=params, error=str(outcome))
    saving = None
    if key != "tuned" and isinstance(winner, HeldOut):
        saving = task.saving(outcome, winner)
    return Row(
        key=key,
        label=label,
        params=params,
        loss=outcome.loss,
        metrics={name: value for name, value in outcome.metrics.items() if math.isfinite(value)},
        saving=saving,
    )


def _headline(tuned: Row, default: Row, task: OcoTask) -> str:
    usual = f"the {default.label.removeprefix('the ')}"
    if tuned.error:
        return f"Do not use the tuned setting: on held-out data {tuned.error}"
    if default.saving is None or default.loss is None:
        return f"Tuning helped: on held-out data {usual} failed, and the tuned setting did not."
    if tuned.params == default.params:
        return f"Tuning did not help: no setting that was tried beat {usual}. Keep it."
    change = f"on held-out data its {task.loss_label} is {_change(default.saving, default.loss)}"
    if default.saving.low > 0:
        return f"Tuning helped. Use the tuned setting: {change.format(usual)}."
    if default.saving.high < 0:
        return f"Tuning did not help. Keep {usual}, not the winner: {change.format(usual)}."
    return f"Tuning did not help measurably. The winner only ties: {change.format(usual)}."


def _change(saving: Interval, loss: float) -> str:
    """A saving in words, as a share of `loss` where that means something; {} is the rival."""
    sign, way = (1, "below") if saving.mean >= 0 else (-1, "above")
    relative = loss > 0 and saving.mean <= loss
    size, *ends = (sign * end for end in (saving.mean, saving.low, saving.high))
    shown = [f"{value / loss:.1%}" if relative else number(value) for value in (size, *sorted(ends))]
    return f"{shown[0]} {way} that of {{}} (95% interval {shown[1]} to {shown[2]})"


def _rivals(baselines: list[Row]) -> list[str]:
    """Where a simpler setting does as well, say so."""
    remarks = []
    for row in baselines:
        if row.saving is None or row.saving.low == row.saving.high == 0:
            continue
        if row.saving.high < 0:
            remarks.insert(0, f'The baseline "{row.label}" beats the tuned setting. Prefer it.')
        elif row.saving.tie:
            remarks.append(f'The baseline "{row.label}" ties with the tuned setting.')
    return remarks
