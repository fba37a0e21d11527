"""Tuning one contender once for each search seed, and averaging what the searches found."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from tuner.compare.standings import Entry, Gap, Score, Search
from tuner.errors import StudyError
from tuner.findings import Chart, Findings, Interval, Row, Series
from tuner.intervals import mean_interval
from tuner.notes import say
from tuner.oco.evidence import HeldOut
from tuner.oco.task import OcoTask
from tuner.study import Study
from tuner.trial import Params, Result


@dataclass
class Tuned:
    """A contender's entry, with what is needed to pair it with others.

    Attributes:
        held_out: For "tuned", the result of each search's winner; for "default", the one result.
        findings: The verdict of each search.
        study: The first search.
    """

    entry: Entry
    held_out: dict[str, list[HeldOut]] = field(default_factory=dict)
    findings: list[Findings] = field(default_factory=list)
    study: Study | None = None


def tune(
    kind: str,
    task: OcoTask,
    names: Mapping[int, str],
    store: Path | None,
    options: Mapping[str, Any],
) -> Tuned:
    """Run a study for each seed in `names`, on the same data. The first gets a report.

    If any search fails, so does the contender, since leaving that search out would flatter it.
    """
    studies: list[Study] = []
    for seed, name in list(names.items())[: None if task.space else 1]:
        try:
            study = task.run(store, name=name, seed=seed, report=not studies, **options)
            _ = study.best
        except StudyError as error:
            say(f"{name} is left unranked. {error}")
            failed = Score(error=str(error))
            return Tuned(Entry(kind=kind, study=task.file.name, tuned=failed, default=failed))
        studies.append(study)
        task.notes = []

    findings = [Findings.model_validate(study.findings) for study in studies]
    winners = [_row(found, "tuned") for found in findings]
    scores = [_judged(task, study, row) for study, row in zip(studies, winners, strict=True)]
    default = _judged(task, studies[0], _row(findings[0], "default"))
    told = {_foresight(task, score.params) for score in (*scores, default) if not score.error}
    entry = Entry(
        kind=kind,
        study=task.file.name,
        searches=[_search(study, score) for study, score in zip(studies, scores, strict=True)],
        tuned=_mean(scores),
        default=default,
        foresight=sorted(told - {""}),
        theory=findings[0].figures.get("theory_exponents", {}),
    )
    held_out = {
        key: [task.evidence.hold_out(score.params) for score in each]
        for key, each in (("tuned", scores), ("default", [default]))
        if not entry.scores[key].error
    }
    if len(held_out) == 2:
        entry.saved = gap(task, held_out["default"], held_out["tuned"])
    return Tuned(entry, held_out, findings, studies[0])


def gap(task: OcoTask, first: Sequence[HeldOut], second: Sequence[HeldOut]) -> Gap:
    """The mean loss of `first` less that of `second`. Each has one result, or one for each seed."""
    ours = _averaged(first)
    by_seed = np.subtract([each.loss for each in first], [each.loss for each in second])
    return Gap.of(widened(task.evidence.saving(ours, _averaged(second)), by_seed), ours.loss)


def widened(over_data: Interval, by_seed: np.ndarray) -> Interval:
    """Add the luck of the search to an interval that covers the luck of the held-out data.

    The two are independent, so their margins add as the sides of a right triangle do. That of the
    search is Student's, for the differences at each seed.
    """
    if len(by_seed) < 2:
        return over_data
    over_seeds, mean = mean_interval(by_seed, serial=False), over_data.mean
    margin = over_seeds.high - over_seeds.mean
    below, above = (math.hypot(mean - end, margin) for end in (over_data.low, over_data.high))
    return Interval(mean=mean, low=mean - below, high=mean + above)


def tuned_charts(contenders: Sequence[Tuned]) -> list[Chart]:
    """Chart the tuned curves and spreads of all contenders together, averaged over searches."""
    charts: dict[str, Chart] = {}
    for tuned in (each for each in contenders if each.entry.rank):
        for same in zip(*map(_shared_charts, tuned.findings), strict=True):
            curves = [next(s for s in chart.series if s.label == "tuned") for chart in same]
            mean = np.array([curve.y for curve in curves], float).mean(0)
            joint = charts.setdefault(same[0].key, same[0].model_copy(update={"series": []}))
            joint.series.append(Series.of(tuned.entry.kind, curves[0].x, mean))
    return list(charts.values())


def score_of(row: Row) -> Score:
    return Score(**row.model_dump(include={"params", "loss", "metrics", "flaw", "error"}))


def _shared_charts(findings: Findings) -> list[Chart]:
    return [chart for chart in findings.charts if chart.stepped or chart.kind == "spread"]


def _row(findings: Findings, key: str) -> Row:
    return next(row for row in findings.rows if row.key == key)


def _judged(task: OcoTask, study: Study, row: Row) -> Score:
    """A row as a score, which has a flaw if it breaks the study's `limits`."""
    score = score_of(row)
    if row.loss is not None and not row.flaw:
        # A limit on what only the search measures, such as one fold's cost, stands as it was.
        metrics = study.best.metrics | task.evidence.hold_out(row.params).metrics
        score.flaw = "" if study.goal.feasible(Result(row.loss, metrics)) else "over the limits"
    return score


def _search(study: Study, score: Score) -> Search:
    return Search(
        study=study.name,
        seed=study.seed,
        trials=sum(trial.state != "running" for trial in study.trials),
        tuned=score,
        chosen={name: score.params[name] for name in study.best.params},
        report=_report(study),
    )


def _report(study: Study) -> str | None:
    path = study.folder and study.folder.absolute() / "report.html"
    return str(path) if path and path.exists() else None


def _mean(scores: Sequence[Score]) -> Score:
    """The mean result of several searches, with the setting of the first."""
    losses = [score.loss for score in scores if score.loss is not None]
    if len(losses) < len(scores):
        return next(score for score in scores if score.error)
    names = [name for name in scores[0].metrics if all(name in s.metrics for s in scores)]
    flaws = [score.flaw for score in scores if score.flaw]
    some = f" in {len(flaws)} of {len(scores)} searches" * (len(flaws) < len(scores))
    return Score(
        params=scores[0].params,
        loss=fmean(losses),
        metrics={name: fmean(score.metrics[name] for score in scores) for name in names},
        flaw=flaws[0] + some if flaws else "",
    )


def _averaged(results: Sequence[HeldOut]) -> HeldOut:
    earlier = [each.earlier for each in results if each.earlier is not None]
    losses = np.mean([each.losses for each in results], 0)
    return HeldOut(losses, earlier=np.mean(earlier, 0) if earlier else None)


def _foresight(task: OcoTask, params: Params) -> str:
    """What a setting is told of the future that neither the past nor the user's data tells it."""
    outside, tables = task.family.build(params)[1].outside, task.file.content
    if outside == "future":
        return "The true values of the coming rounds"
    if outside == "supplied" and "noise" in tables:
        return "Forecasts from the noise model"
    if outside == "supplied" and "forecast" not in tables:
        return "Oracle hints, made from the true costs,"
    return ""
