"""Drawing the charts that a task hands over as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FixedLocator

from tuner.findings import Chart, number
from tuner.report.canvas import (
    BLUE,
    FULL,
    HALF,
    INK,
    MUTED,
    PALETTE,
    Picture,
    dots,
    finish,
    listed,
    name_rows,
    new_axes,
    scatter,
)
from tuner.report.scales import LARGEST, Scale

MAX_BARS = 24
MAX_MARKED_POINTS = 30
DIVERGED = 100
"""A series that reaches this many times as far as any other is left to run off the scale."""

APART = 15
"""Positive series whose medians differ by this factor get a logarithmic axis."""

ROUNDING = 1e-9
"""A series that stays under this is as good as zero, and is no yardstick for the others."""

_DASHES = ("--", ":", "-.")


class Colours(dict[str, str]):
    """A colour for each label, so that a contender keeps its own from chart to chart."""

    def among(self, labels: Sequence[str]) -> list[str]:
        for label in labels:
            if label not in self:
                taken = [self[other] for other in labels if other in self]
                self[label] = min(PALETTE, key=taken.count)
        chosen: list[str] = []
        for label in labels:
            chosen.append(min([self[label], *PALETTE], key=chosen.count))
        return chosen


def draw(chart: Chart, colours: Colours, log_y: bool = False, twin: str = "") -> Picture:
    """The picture of a chart.

    `log_y` asks for a logarithmic axis if every value is positive. A line whose label ends in
    `twin` is dashed, in the colour of the line without that ending.
    """
    values = [np.array(series.y, dtype=float).clip(-LARGEST, LARGEST) for series in chart.series]
    labels = [series.label for series in chart.series]
    if chart.kind != "lines":
        return (_bars if chart.kind == "bars" else _spread)(chart, values, colours.among(labels))
    owners = [label.removesuffix(twin) for label in labels]
    distinct = list(dict.fromkeys(owners))
    chosen = dict(zip(distinct, colours.among(distinct), strict=True))
    looks = [
        {"color": chosen[owner], "linestyle": "-" if owner == label else "--"}
        for owner, label in zip(owners, labels, strict=True)
    ]
    return _lines(chart, values, looks, log_y)


def shared_scale(series: Sequence[np.ndarray], log: bool = False) -> tuple[Scale, list[bool]]:
    """One scale for several series, and whether each is on it."""
    known = [values[np.isfinite(values)] for values in series]
    reach = np.array([np.abs(values).max(initial=0) for values in known])
    ladder = np.sort(reach[reach > ROUNDING])
    # At least half of the series stay, so one that is nearly zero cannot push the others off.
    middle = max(len(ladder) - 1, 0) // 2
    factor = DIVERGED if len(ladder) > 2 else DIVERGED**2
    jumps = np.flatnonzero(ladder[middle + 1 :] > factor * ladder[middle:-1])
    shown = reach <= (ladder[middle + jumps[0]] if jumps.size else np.inf)
    kept = [values for values, on in zip(known, shown, strict=True) if on and values.size]
    medians = [np.median(values) for values in kept] or [0]
    apart = log or max(medians) > APART * min(medians)
    everything = np.concatenate([np.empty(0), *kept])
    return Scale.around(everything, log=apart and bool((everything > 0).all())), shown.tolist()


def _lines(
    chart: Chart, values: list[np.ndarray], looks: list[dict[str, Any]], log_y: bool
) -> Picture:
    places = [_places(series.x) for series in chart.series]
    dated = any(x.dtype == object for x in places)
    detailed = not (chart.stepped or chart.log_x) and max(map(len, values), default=0) > 100
    axes = new_axes(FULL if dated or detailed else HALF)
    scale, shown = shared_scale(values, log_y)
    for at, (series, x, y) in enumerate(zip(chart.series, places, values, strict=True)):
        axes.plot(
            x,
            y,
            **looks[at],
            marker="o" if len(y) <= MAX_MARKED_POINTS else "",
            markersize=3.5,
            zorder=3 - at / len(values),
            linewidth=1.1 if detailed else 1.6,
            **listed(series.label + ("" if shown[at] else " (off the scale)")),
        )
    scale.apply(axes.yaxis)
    if dated:
        locator = AutoDateLocator(minticks=4, maxticks=10)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.margins(x=0.01)
    else:
        every = np.concatenate([list(chart.marks.values()), *places])
        whole = all((x == x.round()).all() for x in places)
        Scale.around(every, chart.log_x).apply(axes.xaxis, 6, margin=0.02, whole=whole)
        if chart.log_x and whole and _are_far_apart(points := np.unique(np.concatenate(places))):
            axes.xaxis.set_major_locator(FixedLocator(points.tolist()))
    _mark(axes, chart)
    return finish(axes, chart.key, chart.title, (chart.x_label, chart.y_label), chart.caption)


def _are_far_apart(points: np.ndarray) -> bool:
    """Whether each has room for its own label on a logarithmic axis."""
    steps = np.diff(np.log(points[points > 0]))
    return bool(steps.size and steps.min() >= steps.sum() / 6)


def _bars(chart: Chart, values: list[np.ndarray], colours: list[str]) -> Picture:
    """Bars lie on their side, where labels of any length can be read."""
    axes, caption = new_axes(), chart.caption
    by_name = [
        dict(zip(map(str, series.x), y, strict=True))
        for series, y in zip(chart.series, values, strict=True)
    ]
    names = list(dict.fromkeys(name for bars in by_name for name in bars))
    if len(names) > MAX_BARS:
        caption = f"The {MAX_BARS} largest of {len(names):,}. {caption}"
        names.sort(key=lambda name: -max(np.nan_to_num(abs(b.get(name, 0))) for b in by_name))
        del names[MAX_BARS:]
    thickness, alone = 0.7 / max(len(by_name), 1), len(by_name) == 1
    for at, (series, bars) in enumerate(zip(chart.series, by_name, strict=True)):
        lengths = np.array([bars.get(name, np.nan) for name in names])
        rows = np.arange(len(names)) + thickness * (at - (len(by_name) - 1) / 2)
        drawn = axes.barh(
            rows, np.nan_to_num(lengths), thickness, color=BLUE if alone else colours[at]
        )
        if not alone and drawn.patches:
            drawn.patches[0].set(**listed(series.label))
        for row, length in zip(rows, lengths, strict=True):
            text = "" if np.isnan(length) else f"\N{EN SPACE}{number(float(length))}"
            axes.text(max(length, 0) if text else 0, row, text, va="center", color=MUTED, size=8)
    scale = Scale.around(np.concatenate([[0], *values]), log=False)
    room = 0.25 * (scale.high - scale.low) or 1
    Scale(scale.low, scale.high + room).apply(axes.xaxis, 4, margin=0)
    height = name_rows(axes, names) * max(1, 0.6 * len(by_name))
    return finish(axes, chart.key, chart.title, (chart.y_label, chart.x_label), caption, height)


def _spread(chart: Chart, values: list[np.ndarray], colours: list[str]) -> Picture:
    """A row for each series: its sample, its middle half and its median."""
    axes = new_axes()
    scale, shown = shared_scale(values)
    for row, sample in enumerate(values):
        sample = sample[np.isfinite(sample)]
        if not sample.size:
            continue
        dots(
            axes, sample, row + scatter(len(sample)), color=colours[row], alpha=0.45, markersize=3.5
        )
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
        axes.plot([low, high], [row, row], color=INK, **listed("middle half"))
        dots(axes, [median], [row], "median", marker="D", color=INK, markersize=6)
    scale.apply(axes.xaxis, 4)
    _mark(axes, chart)
    names = [
        series.label + ("" if on else " (off the scale)")
        for series, on in zip(chart.series, shown, strict=True)
    ]
    height = 1.5 * name_rows(axes, names)
    return finish(
        axes, chart.key, chart.title, (chart.y_label, chart.x_label), chart.caption, height
    )


def _mark(axes: Axes, chart: Chart) -> None:
    for at, (label, place) in enumerate(chart.marks.items()):
        dashes = _DASHES[at % len(_DASHES)]
        axes.axvline(place, color=MUTED, linestyle=dashes, linewidth=1, **listed(label))


def _places(x: Sequence[Any]) -> np.ndarray:
    """Numbers, or times as the trace's own clock showed them."""
    if not x or not isinstance(x[0], str | datetime):
        return np.array(x, dtype=float)
    return np.array([datetime.fromisoformat(str(time)).replace(tzinfo=None) for time in x])
