"""A comparison's pictures, and its HTML page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tuner.compare import tables, verdict
from tuner.compare.growth import GROWING
from tuner.compare.standings import Board, Entry, Score, Standings
from tuner.compare.sweep import Sweep, point_text, short_key, value_text, without
from tuner.findings import Chart, Interval, Series
from tuner.notes import counted
from tuner.report import canvas, charts
from tuner.report.canvas import Picture, dots, finish, name_rows, new_axes
from tuner.report.page import Page
from tuner.report.scales import Scale
from tuner.report.tables import METRIC_NAMES

MAX_SWEEP_CHARTS = 16
MAX_WITH_DEFAULTS = 3


@canvas.style()
def page(standings: Standings, folder: Path | None = None) -> Page:
    """Lay out the page. One that will be saved in `folder` links to the contenders' reports."""
    facts = [counted(len(standings.kinds), standings.by)]
    facts += [f"{counted(len(v), 'value')} of {short_key(k)}" for k, v in standings.sweep.items()]
    colours, board = charts.Colours(), standings.boards[0]
    table, details = tables.leaderboard(standings, folder), tables.settings(standings, folder)
    colours.assign(standings.kinds)
    if standings.sweep:
        horizon, dashed = Sweep(standings.sweep).horizon, f", {board.default_label}"
        along = [(horizon, metric) for metric in GROWING] if horizon else []
        along += [(key, "loss") for key in standings.sweep]
        found = (chart for key, metric in along for chart in _along(standings, key, metric))
        items = [
            tables.growth(standings),
            *(_exponents(standings, metric) for metric in GROWING),
            *(
                charts.draw(c, colours, c.key.startswith(GROWING), dashed)
                for c in islice(found, MAX_SWEEP_CHARTS)
            ),
            tables.changes(standings),
            table,
        ]
    else:
        items = [table, _gaps(board), *(charts.draw(chart, colours) for chart in board.charts)]
    sections: dict[str, Sequence[object]] = {"": items, "Details": [details]}
    said = verdict.sentences(standings)
    if not standings.sweep and table.links.get((0, 1)) and board.entries[0].within_limits:
        said.append(f"To deploy {board.entries[0].kind}, follow its link to its own report.")
    return Page(standings.name, facts, said, sections, standings.source)


def _gaps(board: Board) -> Picture:
    """Draw how far each contender is behind the leader."""
    axes, none = (
        new_axes(f"{board.loss_label}, less the leader's", ""),
        Interval(mean=0, low=0, high=0),
    )
    named = {e.kind + " (over a limit)" * bool(e.tuned.flaw): e for e in board.entries if e.rank}
    rows = {name: (e.tuned.behind or none, e.default.behind) for name, e in named.items()}
    means = [gap.mean for gaps in zip(*rows.values(), strict=True) for gap in gaps if gap]
    scale = Scale.of_results([0, *means])
    ends = [
        end for gap, _ in rows.values() if gap.mean <= scale.high for end in (gap.low, gap.high)
    ]
    axes.axvline(0, color=canvas.GREY, linewidth=1)
    _intervals(axes, [scale.low, scale.high, *ends], list(rows.values()), board.default_label)
    caption = "Bars are paired 95% intervals. One that crosses zero ties with the leader."
    return finish(axes, "leaderboard", "Behind the leader", caption, 1.2 * name_rows(axes, [*rows]))


def _exponents(standings: Standings, metric: str) -> Picture | None:
    """Draw the fitted exponents of one metric beside the theory's."""
    rows: dict[str, list[Interval | None]] = defaultdict(lambda: [None, None])
    theory = {}
    for exponent in standings.exponents:
        if exponent.metric == metric and exponent.fitted:
            name = _series_name(standings, exponent.kind, exponent.point)
            rows[name][exponent.setting == "default"], theory[name] = (
                exponent.fitted,
                exponent.theory,
            )
    if not rows:
        return None
    axes, bounds = new_axes("exponent of the horizon", ""), np.array([*theory.values()], float)
    every = np.array([(i.mean, i.low, i.high) for row in rows.values() for i in row if i])
    # Few horizons give intervals so wide that they would hide the estimates.
    shown = [*bounds, *every[:, 0], *every[:, 1:].clip(-0.5, 1.5).flat]
    _intervals(axes, shown, list(rows.values()), standings.boards[0].default_label)
    known = np.flatnonzero(~np.isnan(bounds))
    dots(
        axes,
        bounds[known],
        known,
        "theory's bound",
        marker="|",
        markersize=14,
        markeredgewidth=2,
        color=canvas.INK,
    )
    title, height = f"The exponent of {METRIC_NAMES[metric]}", 1.3 * name_rows(axes, list(rows))
    return finish(axes, f"exponent.{metric}", title, "Bars are 95% intervals.", height)


def _intervals(
    axes: Axes, shown: list[float], rows: Sequence[Sequence[Interval | None]], default_label: str
) -> None:
    """Draw the tuned and the default interval of each row, on an axis that holds `shown`."""
    scale = Scale.around(shown, log=False)
    left, right = scale.padded()
    for at, (label, colour) in enumerate((("tuned", canvas.BLUE), (default_label, canvas.ORANGE))):
        found = [(y, i.mean, i.low, i.high) for y, row in enumerate(rows) if (i := row[at])]
        y, mean, low, high = np.array(found).reshape(-1, 4).T
        y, inside = y + 0.26 * at - 0.13, scale.holds(mean)
        barred = inside & np.isfinite(low)
        axes.hlines(y[barred], low[barred].clip(left), high[barred].clip(max=right), color=colour)
        dots(axes, mean[inside], y[inside], label, color=colour, markersize=6)
        edge: dict[str, Any] = {
            "marker": ">",
            "markersize": 6,
            "color": canvas.MUTED,
            "clip_on": False,
        }
        dots(axes, mean[~inside].clip(left, right), y[~inside], "off the scale", **edge)
    scale.apply(axes.xaxis, 4)


def _along(standings: Standings, key: str, metric: str) -> Iterator[Chart]:
    """Chart a metric against one swept key, once for each value of the other keys."""
    values = standings.sweep[key]
    numeric = all(type(value) in (int, float) for value in values)
    label = METRIC_NAMES.get(metric, standings.boards[0].loss_label)
    for at, (where, runs) in enumerate(_panels(standings, key).items()):
        series = []
        for name, run in runs.items():
            points = sorted(run, key=itemgetter(0)) if numeric else run
            x = [value if numeric else value_text(value) for value, _ in points]
            tuned = [_measured(entry.tuned, metric) for _, entry in points]
            default = [_measured(entry.default, metric) for _, entry in points]
            series.append(Series(label=name, x=x, y=tuned))
            if len(runs) <= MAX_WITH_DEFAULTS and default != tuned:
                untuned = f"{name}, {standings.boards[0].default_label}"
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


def _panels(standings: Standings, key: str) -> dict[str, dict[str, list[tuple[Any, Entry]]]]:
    """Group the values of a key, with their entries, by chart and then by curve."""
    horizon = Sweep(standings.sweep).horizon
    held = {horizon: max(standings.sweep[horizon])} if horizon and horizon != key else {}
    panels: dict[str, dict[str, list[tuple[Any, Entry]]]] = defaultdict(dict)
    for board in standings.boards:
        if not held.items() <= board.point.items():
            continue
        others = without(board.point, key)
        # One contender's curves share a chart; several contenders get a chart for each point.
        where = others if len(standings.kinds) > 1 else held
        rest = {other: value for other, value in others.items() if other not in where}
        for kind in standings.kinds:
            run = panels[point_text(where)].setdefault(_series_name(standings, kind, rest), [])
            run.append((board.point[key], board.entry(kind)))
    return panels


def _measured(score: Score, metric: str) -> float | None:
    return score.loss if metric == "loss" else score.metrics.get(metric)


def _series_name(standings: Standings, kind: str, point: dict[str, Any]) -> str:
    names = [kind] if len(standings.kinds) > 1 or not point else []
    return ", ".join(filter(None, [*names, point_text(point)]))
