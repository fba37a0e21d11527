"""A comparison's pictures, and its HTML page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.compare import tables
from tuner.compare.growth import GROWING
from tuner.compare.standings import Board, Entry, Score
from tuner.compare.sweep import Sweep, point_text, short_key, value_text, without
from tuner.findings import Chart, Interval, Series
from tuner.notes import counted
from tuner.report import charts
from tuner.report.canvas import (
    BLUE,
    GREY,
    INK,
    MUTED,
    ORANGE,
    Picture,
    dots,
    finish,
    name_rows,
    new_axes,
)
from tuner.report.page import Page, Section
from tuner.report.scales import Scale
from tuner.report.tables import METRIC_NAMES, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tuner.compare.comparison import Comparison

MAX_SWEEP_CHARTS = 16
MAX_WITH_DEFAULTS = 3
NO_GAP = Interval(mean=0, low=0, high=0)


def page(comparison: Comparison) -> Page:
    headline, *remarks = comparison.verdict
    facts = [counted(len(comparison.kinds), comparison.by)]
    facts += [f"{counted(len(v), 'value')} of {short_key(k)}" for k, v in comparison.sweep.items()]
    board, drawn = tables.leaderboard(comparison), pictures(comparison)
    sweeps: list[Table | Picture] = [
        tables.growth(comparison),
        *drawn,
        tables.changes(comparison),
        board,
    ]
    sections = [
        Section("", sweeps if comparison.sweep else [board, *drawn]),
        Section("Details", [tables.settings(comparison)]),
    ]
    return Page(comparison.name, facts, headline, remarks, sections, comparison.source)


def pictures(comparison: Comparison) -> list[Picture]:
    colours, board = charts.Colours(), comparison.boards[0]
    colours.among(comparison.kinds)
    if not comparison.sweep:
        return [_gaps(board), *(charts.draw(chart, colours) for chart in board.charts)]
    horizon = Sweep(comparison.sweep).horizon
    along = [(horizon, metric) for metric in GROWING] if horizon else []
    along += [(key, "loss") for key in comparison.sweep]
    found = (chart for key, metric in along for chart in _along(comparison, key, metric))
    return [
        *filter(None, (_exponents(comparison, metric) for metric in GROWING)),
        *(
            charts.draw(chart, colours, chart.key.startswith(GROWING), f", {board.default_label}")
            for chart in islice(found, MAX_SWEEP_CHARTS)
        ),
    ]


def _gaps(board: Board) -> Picture:
    """How far each contender is behind the leader."""
    axes, entries = new_axes(), [entry for entry in board.entries if entry.rank]
    tuned: list[Interval] = [entry.tuned.behind or NO_GAP for entry in entries]
    defaults = [entry.default.behind for entry in entries]
    means = np.array([0, *(gap.mean for gap in [*tuned, *defaults] if gap)])
    scale = Scale.of_results(means)
    ends = [end for gap in tuned if gap.mean <= scale.high for end in (gap.low, gap.high)]
    scale = Scale.around([scale.low, scale.high, *ends], log=False)
    axes.axvline(0, color=GREY, linewidth=1)
    _intervals(axes, scale, tuned, -0.13, "tuned", BLUE)
    _intervals(axes, scale, defaults, 0.13, board.default_label, ORANGE)
    scale.apply(axes.xaxis, 4)
    height = 1.2 * name_rows(axes, [entry.kind for entry in entries])
    caption = "Bars are paired 95% intervals. One that crosses zero ties with the leader."
    labels = (f"{board.loss_label}, less the leader's", "")
    return finish(axes, "leaderboard", "Behind the leader", labels, caption, height)


def _exponents(comparison: Comparison, metric: str) -> Picture | None:
    """The fitted exponents of one metric, beside the theory's."""
    fitted: dict[str, dict[str, Interval]] = defaultdict(dict)
    theory = {}
    for exponent in comparison.exponents:
        if exponent.metric == metric and exponent.fitted:
            name = _series_name(comparison, exponent.kind, exponent.point)
            fitted[name][exponent.setting], theory[name] = exponent.fitted, exponent.theory
    if not fitted:
        return None
    axes, bounds = new_axes(), np.array(list(theory.values()), dtype=float)
    every = [interval for row in fitted.values() for interval in row.values()]
    # Few horizons give intervals so wide that they would hide the estimates.
    ends = np.clip([(each.low, each.high) for each in every], -0.5, 1.5).ravel()
    scale = Scale.around([*bounds, *ends, *(each.mean for each in every)], log=False)
    default = comparison.boards[0].default_label
    _intervals(axes, scale, [row.get("tuned") for row in fitted.values()], -0.13, "tuned", BLUE)
    _intervals(axes, scale, [row.get("default") for row in fitted.values()], 0.13, default, ORANGE)
    known = np.flatnonzero(~np.isnan(bounds))
    tick: dict[str, Any] = {"marker": "|", "markersize": 14, "markeredgewidth": 2, "color": INK}
    dots(axes, bounds[known], known, "theory's bound", **tick)
    scale.apply(axes.xaxis, 4)
    height = 1.3 * name_rows(axes, list(fitted))
    title, labels = f"The exponent of {METRIC_NAMES[metric]}", ("exponent of the horizon", "")
    return finish(axes, f"exponent.{metric}", title, labels, "Bars are 95% intervals.", height)


def _intervals(
    axes: Axes, scale: Scale, rows: Sequence[Interval | None], shift: float, label: str, colour: str
) -> None:
    found = [(row + shift, each.mean, each.low, each.high) for row, each in enumerate(rows) if each]
    y, mean, low, high = np.array(found).reshape(-1, 4).T
    inside, (left, right) = scale.holds(mean), scale.padded()
    barred = inside & np.isfinite(low)
    axes.hlines(y[barred], low[barred].clip(left), high[barred].clip(max=right), color=colour)
    dots(axes, mean[inside], y[inside], label, color=colour, markersize=6)
    edge = mean[~inside].clip(left, right)
    dots(
        axes,
        edge,
        y[~inside],
        "off the scale",
        marker=">",
        markersize=6,
        color=MUTED,
        clip_on=False,
    )


def _along(comparison: Comparison, key: str, metric: str) -> Iterator[Chart]:
    """A metric against one swept key: one chart, or one for each value of the other keys."""
    values = comparison.sweep[key]
    numeric = all(type(value) in (int, float) for value in values)
    label = METRIC_NAMES.get(metric, comparison.boards[0].loss_label)
    for at, (where, runs) in enumerate(_panels(comparison, key).items()):
        series = []
        for name, run in runs.items():
            points = sorted(run, key=itemgetter(0)) if numeric else run
            x = [value if numeric else value_text(value) for value, _ in points]
            tuned = [_measured(entry.tuned, metric) for _, entry in points]
            default = [_measured(entry.default, metric) for _, entry in points]
            series.append(Series(label=name, x=x, y=tuned))
            if len(runs) <= MAX_WITH_DEFAULTS and default != tuned:
                untuned = f"{name}, {comparison.boards[0].default_label}"
                series.append(Series(label=untuned, x=x, y=default))
        # A power law is a straight line on logarithmic axes, which hold only what is positive.
        positive = [each for each in series if all(y and y > 0 for y in each.y)]
        shown = positive if positive and metric in GROWING else series
        if len(values) > 1 and any(y for each in shown for y in each.y):
            yield Chart(
                key=f"{metric}.{key}" + (f".{at}" if at else ""),
                title=f"Held-out {label} against {short_key(key)}",
                kind="lines" if numeric else "bars",
                x_label=short_key(key),
                y_label=label,
                series=shown,
                caption=f"Tuned afresh at each value{where and f', with {where}'}."
                + (" Curves that are not always above zero are left out." * (shown != series)),
                log_x=numeric and (metric in GROWING or Scale.around(values).log),
            )


def _panels(comparison: Comparison, key: str) -> dict[str, dict[str, list[tuple[Any, Entry]]]]:
    """By chart and then by curve, each value of the key with its entry."""
    horizon = Sweep(comparison.sweep).horizon
    held = {horizon: max(comparison.sweep[horizon])} if horizon and horizon != key else {}
    panels: dict[str, dict[str, list[tuple[Any, Entry]]]] = defaultdict(dict)
    for board in comparison.boards:
        if not held.items() <= board.point.items():
            continue
        others = without(board.point, key)
        # One contender's curves share a chart; several contenders get a chart for each point.
        where = others if len(comparison.kinds) > 1 else held
        rest = {other: value for other, value in others.items() if other not in where}
        for kind in comparison.kinds:
            run = panels[point_text(where)].setdefault(_series_name(comparison, kind, rest), [])
            run.append((board.point[key], board.entry(kind)))
    return panels


def _measured(score: Score, metric: str) -> float | None:
    return score.loss if metric == "loss" else score.metrics.get(metric)


def _series_name(comparison: Comparison, kind: str, point: dict[str, Any]) -> str:
    names = [kind] if len(comparison.kinds) > 1 or not point else []
    return ", ".join(filter(None, [*names, point_text(point)]))
