"""Judging the outcome of a search on data that it never saw, and saying what to deploy."""

from __future__ import annotations

import math
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from oco_core.controller import Controller
from oco_core.errors import OcoError
from tuner.findings import Findings, Rival, Row, Standing, standing
from tuner.oco import headlines
from tuner.oco.contenders import Choice, choose, contenders
from tuner.oco.deployment import controller_for, save
from tuner.oco.evidence import Evidence, HeldOut
from tuner.oco.family import Contender, Family
from tuner.study import Study

CONTROLLER, TUNED, BASELINE = "controller.json", "controller-tuned.json", "controller-baseline.json"


def judge(
    evidence: Evidence[Any], study: Study, incumbent: Contender | None = None
) -> tuple[Findings, list[Path]]:
    """The findings, and the controllers saved.

    Those are the one to deploy, the tuned one if that is another, and any that clearly beat it.
    """
    family: Family = evidence.family
    tuned = family.setting(study.best.params)
    entries = contenders(family, tuned, len(study.trials))
    choice = choose(evidence, entries)
    if incumbent:
        entries["incumbent"] = incumbent
    table = _Table(evidence, entries)
    deploy, rows, rival = choice.deploy, table.rows(), table.rival(choice)
    sentences = []
    if incumbent and deploy in table.outcomes:
        old, new = table.outcomes.get("incumbent"), table.outcomes[deploy]
        keep = old is not None and table.standing(deploy, "incumbent") != "ahead"
        if old and (old.flaw or new.flaw):
            keep = table.rank("incumbent") <= table.rank(deploy)
        sentences = [
            headlines.replacement(
                table.compared(deploy, "incumbent"), keep, old.flaw if old else ""
            )
        ]
        deploy = "incumbent" if keep else deploy
    findings = Findings(
        headline="",
        recommended=deploy if deploy in table.outcomes else None,
        setting=tuned,
        judged_on=evidence.judged_on,
        loss_label=family.loss_label,
        goal_label=family.goal_label,
        rows=rows,
    )
    others = [key for key in table.outcomes if key != deploy]
    sound = [key for key in others if not table.outcomes[key].flaw]
    flaw = table.outcomes[deploy].flaw if deploy in table.outcomes else ""
    better = [key for key in sound if flaw or table.standing(deploy, key) == "behind"]
    best = min(better, key=lambda key: table.outcomes[key].loss, default=None)
    keys = {CONTROLLER: deploy, TUNED: None if deploy == "tuned" else "tuned", BASELINE: best}
    saved = {name: save(study, name, partial(table.controller, key)) for name, key in keys.items()}
    if deploy not in table.outcomes:
        name = headlines.name_of(entries[deploy])
        findings.headline = f"Do not use {name}: on held-out data {table.errors[deploy]}"
        return findings, []

    comparison = table.compared(choice.deploy, rival)
    if comparison.saving:
        label = comparison.other.label
        findings.rival = Rival(label=label, loss=comparison.loss, saving=comparison.saving)
    sentences.append(evidence.argument(comparison))
    file = CONTROLLER if saved[CONTROLLER] else None
    advice = headlines.advice(family, deploy, entries[deploy], file)
    findings.headline = " ".join([advice, *sentences])
    if best:
        file = BASELINE if saved[BASELINE] else None
        findings.remarks.append(headlines.beaten(table.compared(best, deploy), file, flaw))
    findings.remarks += [
        f'The baseline "{entries[key].label}" ties with {headlines.name_of(entries[deploy])}.'
        for key in sound
        if key not in ("tuned", "default", "incumbent", rival, best)
        and table.standing(deploy, key) == "tied"
        and entries[key].params != entries[deploy].params
    ]
    shown = {key: entries[key].params for key in (deploy, *others)}
    findings.series = evidence.by_series(shown[choice.deploy], shown.get(rival))
    findings.remarks += headlines.series_remarks(findings.series, comparison)
    findings.remarks += evidence.remarks(shown[deploy])
    findings.charts = evidence.charts(shown)
    findings.figures = evidence.figures(shown[deploy])
    return findings, [path for paths in saved.values() for path in paths]


class _Table:
    """How each contender did on the held-out data: an outcome, or else an error."""

    def __init__(self, evidence: Evidence[Any], entries: dict[str, Contender]) -> None:
        self._evidence, self._entries = evidence, entries
        self.outcomes: dict[str, HeldOut] = {}
        self.errors: dict[str, str] = {}
        for key, entry in entries.items():
            try:
                self.outcomes[key] = evidence.enter(entry)
            except OcoError as error:
                self.errors[key] = str(error)

    def rank(self, key: str) -> tuple[bool, float]:
        """A sorting key that puts those first that keep the limits, and then the lower value."""
        score = self._evidence.score(self._entries[key].params)
        return bool(score.flaw), self._evidence.family.value(score)

    def rival(self, choice: Choice) -> str:
        """The headline compares with what runs today, or a yardstick that keeps the limits."""
        entries = self._entries
        keys = [k for k in self.outcomes if entries[k].is_yardstick and k != choice.deploy]
        fair = (k for k in keys if entries[k].is_current or not self.outcomes[k].flaw)
        return next(chain(fair, keys), choice.rival)

    def standing(self, ours: str, other: str) -> Standing | None:
        return self.compared(ours, other).standing

    def compared(self, ours: str, other: str) -> headlines.Comparison:
        first, second = self.outcomes.get(ours), self.outcomes.get(other)
        saving = self._evidence.saving(second, first) if first and second else None
        return headlines.Comparison(
            self._evidence.family,
            self._entries[ours],
            self._entries[other],
            saving,
            second.loss if second else math.nan,
            self._evidence.least or 0.0,
            standing(saving, second.loss) if saving and second else None,
        )

    def controller(self, key: str | None) -> Controller | None:
        if key not in self.outcomes or not self._entries[key].runs_live:
            return None
        entry, evidence = self._entries[key], self._evidence
        losses = evidence.score(entry.params).losses
        return controller_for(entry.family or evidence.family, entry.params, losses)

    def rows(self) -> list[Row]:
        evidence = self._evidence
        rows = [
            Row(key=key, label=entry.label, params=entry.params, error=self.errors[key])
            if key in self.errors
            else self._row(key, entry, self.outcomes[key])
            for key, entry in self._entries.items()
        ]
        return rows + [
            self._row(key, Contender(label, {}), evidence.summarised(score))
            for key, (label, score) in evidence.hindsight.items()
        ]

    def _row(self, key: str, entry: Contender, outcome: HeldOut) -> Row:
        tuned = None if key == "tuned" else self.outcomes.get("tuned")
        return Row(
            key=key,
            label=entry.label,
            params=entry.params,
            loss=outcome.loss,
            flaw=outcome.flaw,
            metrics={name: v for name, v in outcome.metrics.items() if math.isfinite(v)},
            saving=self._evidence.saving(outcome, tuned) if tuned else None,
        )
