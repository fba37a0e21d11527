"""Drawing the charts that a task hands over as plain data."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from tuner.findings import Chart, number
from tuner.report import canvas
from tuner.report.canvas import INK, MUTED, PALETTE, Picture, dots, finish, name_rows, new_axes
from tuner.report.scales import LARGEST, Scale, shared_scale

MAX_BARS = 24
MAX_MARKED_POINTS = 30
MAX_NARROW_POINTS = 100
_DATE_FORMATS: dict[str, Any] = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
    "show_offset": False,
}


class Colours(dict[str, str]):
    """A colour for each label, so that a contender keeps its own from chart to chart."""

    def assign(self, labels: Sequence[str]) -> dict[str, str]:
        """Give the labels of one chart colours that differ, reusing earlier ones if possible."""
        for label in labels:
            taken = [self[other] for other in labels if other in self]
            self.setdefault(label, min(PALETTE, key=taken.count))
        chosen: dict[str, str] = {}
        for label in dict.fromkeys(labels):
            chosen[label] = min([self[label], *PALETTE], key=list(chosen.values()).count)
        return chosen


def draw(chart: Chart, colours: Colours, log_y: bool = False, dashed: str = "") -> Picture:
    """Draw a chart. `log_y` asks for a logarithmic axis if every value is positive.

    A line whose label ends in `dashed` is dashed, in the colour of the line without that ending.
    """
    values = [np.array(series.y, dtype=float).clip(-LARGEST, LARGEST) for series in chart.series]
    owners = [series.label.removesuffix(dashed) for series in chart.series]
    palette = colours.assign(owners)
    if chart.kind == "lines":
        lines = partial(_lines, chart, values, palette, owners, log_y)
        if chart.stepped or chart.log_x or max(map(len, values), default=0) <= MAX_NARROW_POINTS:
            return lines(canvas.HALF)
        return replace(lines(canvas.FULL), narrow=lines(canvas.HALF).figure)
    if chart.kind == "bars":
        return _bars(chart, values, list(colours.assign([s.label for s in chart.series]).values()))
    return _spread(chart, values, [palette[owner] for owner in owners])


def _lines(
    chart: Chart,
    values: list[np.ndarray],
    palette: dict[str, str],
    owners: list[str],
    log_y: bool,
    width: float,
) -> Picture:
    places = [_places(chart.times or series.x) for series in chart.series]
    dated = any(x.dtype == object for x in places)
    detailed = not chart.stepped and max(map(len, values), default=0) > MAX_NARROW_POINTS
    axes = new_axes("" if dated else chart.x_label, chart.y_label, width)
    scale, shown = shared_scale(values, log_y)
    for at, series in enumerate(chart.series):
        axes.plot(
            places[at],
            values[at],
            color=palette[owners[at]],
            linestyle="-" if owners[at] == series.label else "--",
            marker="o" if len(series.y) <= MAX_MARKED_POINTS else "",
            markersize=3.5,
            zorder=3 - at / len(values),
            linewidth=1.1 if detailed else 1.6,
            label=series.label + ("" if shown[at] else " (off the scale)"),
        )
    scale.apply(axes.yaxis)
    if dated:
        locator = AutoDateLocator(minticks=2, maxticks=int(width) + 2)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, **_DATE_FORMATS))
        first, last = min(x[0] for x in places), max(x[-1] for x in places)
        axes.set_xlabel(
            f"{_day(first)} to {_day(last)}" if first.date() < last.date() else _day(first)
        )
        axes.margins(x=0.01)
    else:
        every = np.concatenate([list(chart.marks.values()), *places])
        whole = all((x == x.round()).all() for x in places)
        Scale.around(every, chart.log_x).apply(axes.xaxis, 6, margin=0.02, whole=whole)
        if chart.log_x and whole and len(points := np.unique(every[every > 0])) > 1:
            steps = np.diff(np.log(points))
            if steps.min() >= steps.sum() / 6:  # Each point has room for a label of its own.
                axes.set_xticks(points)
    _mark(axes, chart)
    return finish(axes, chart.key, chart.title, chart.caption)


def _bars(chart: Chart, values: list[np.ndarray], colours: list[str]) -> Picture:
    """Draw the bars on their side, where labels of any length can be read."""
    axes, caption, count = new_axes(chart.y_label, chart.x_label), chart.caption, len(values)
    bars = [
        dict(zip(map(str, s.x), y, strict=True)) for s, y in zip(chart.series, values, strict=True)
    ]
    names = list(dict.fromkeys(name for by_name in bars for name in by_name))
    if len(names) > MAX_BARS:
        caption = f"The {MAX_BARS} largest of {len(names):,}. {caption}"
        names.sort(key=lambda name: -max(np.nan_to_num(abs(b.get(name, 0))) for b in bars))
        del names[MAX_BARS:]
    for at, (series, colour) in enumerate(zip(chart.series, cycle(colours))):
        lengths = [float(bars[at].get(name, np.nan)) for name in names]
        rows = np.arange(len(names)) + 0.7 / count * (at - (count - 1) / 2)
        look: dict[str, Any] = (
            {"color": colour, "label": series.label} if count > 1 else {"color": canvas.BLUE}
        )
        drawn = axes.barh(rows, np.nan_to_num(lengths), 0.7 / count, **look)
        texts = ["" if np.isnan(length) else number(length) for length in lengths]
        axes.bar_label(drawn, texts, padding=4, color=MUTED, size=8, in_layout=False)
    scale = Scale.around(np.concatenate([[0], *values]), log=False)
    room = 0.3 * (scale.high - scale.low) or 1
    Scale(scale.low - room * (scale.low < 0), scale.high + room).apply(axes.xaxis, 4, margin=0)
    return finish(
        axes, chart.key, chart.title, caption, name_rows(axes, names) * max(1, 0.6 * count)
    )


def _spread(chart: Chart, values: list[np.ndarray], colours: list[str]) -> Picture:
    """Draw a row for each series, with its sample, its interquartile range and its median."""
    axes, names = new_axes(chart.y_label, chart.x_label), []
    scale, shown = shared_scale(values)
    for row, series in enumerate(chart.series):
        names.append(series.label + ("" if shown[row] else " (off the scale)"))
        if len(sample := values[row][np.isfinite(values[row])]):
            dots(axes, sample, row + canvas.jitter(len(sample)), color=colours[row], alpha=0.45)
            low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
            axes.plot([low, high], [row, row], color=INK, label="middle half")
            dots(axes, [median], [row], "median", marker="D", color=INK, markersize=6)
    scale.apply(axes.xaxis, 4)
    _mark(axes, chart)
    return finish(axes, chart.key, chart.title, chart.caption, 1.5 * name_rows(axes, names))


def _day(time: datetime) -> str:
    return f"{time.day} {time:%b %Y}"


def _mark(axes: Axes, chart: Chart) -> None:
    for (label, place), dashes in zip(chart.marks.items(), cycle(("--", ":", "-."))):
        axes.axvline(place, color=MUTED, linestyle=dashes, linewidth=1, label=label)


def _places(x: Sequence[Any]) -> np.ndarray:
    """Convert x values to numbers, or to times as the trace's own clock showed them."""
    if not x or not isinstance(x[0], str | datetime):
        return np.array(x, dtype=float)
    return np.array([datetime.fromisoformat(str(time)).replace(tzinfo=None) for time in x])
