"""The look of every figure, and its passage to SVG.

Figures are laid out here, from the lengths of their labels: Matplotlib's layout engines draw
each figure twice, which would double the time that a report takes.
"""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unicodedata import east_asian_width

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tuner.notes import redact

INK, MUTED, RULE = "#1c2430", "#5d6877", "#e3e7ec"
# After Okabe and Ito, so that readers who are colour-blind can tell them apart.
BLUE, ORANGE, GREEN, PINK, RED = "#0a66b2", "#e08a00", "#009e73", "#b8569a", "#d03b20"
GREY = "#98a2b0"
PALETTE = (BLUE, ORANGE, GREEN, PINK, "#56b4e9", RED, "#6a4fb3", "#8a6d3b", INK, GREY)

HALF, FULL = 5.4, 11.2
"""Widths in inches: the page has two columns."""

LETTER, LINE = 0.072, 0.19
"""The width of a letter and the height of a line, in inches."""

MAX_VECTOR_POINTS = 700

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tuner",
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": RULE,
    "xtick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.left": False,
    "lines.linewidth": 1.6,
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Our settings in place of the user's, which are back afterwards."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcParams.update({k: v for k, v in defaults.items() if mpl.rcParams[k] != v} | _STYLE)
        # The reader's browser sets the text, and has fonts for scripts that Matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Drawing(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot is in use."""

    def _repr_svg_(self) -> str:
        with style():
            return svg(self)


@dataclass(frozen=True)
class Picture:
    """A figure with its name among a study's figures, and what the page says under it."""

    key: str
    title: str
    figure: Figure
    caption: str = ""

    @property
    def wide(self) -> bool:
        return self.figure.get_figwidth() > HALF


def svg(figure: Figure) -> str:
    """The `<svg>` element alone, with no address in it but its namespaces."""
    buffer = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", dpi=150, metadata=blank)
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def new_axes(width: float = HALF) -> Axes:
    """A figure's only plot, to draw on and then hand to `finish`."""
    axes = Drawing((width, 3)).add_axes((0.1, 0.1, 0.8, 0.8))
    axes.grid(axis="y")
    return axes


def finish(
    axes: Axes,
    key: str,
    title: str,
    labels: tuple[str, str],
    caption: str = "",
    height: float = 2.2,
) -> Picture:
    """Name the axes, add the title and the legend, and size the figure to hold them all."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    width = figure.get_figwidth()
    height = max(height, min(text_width(labels[1]), 2))
    y_label = wrapped(labels[1], height + 0.3)
    left = tick_room(axes) + LINE * _lines(y_label) + 0.15
    x_label = wrapped(labels[0], width - left)
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    bottom = 0.34 + LINE * _lines(x_label)
    total = head(figure, title, [axes], bottom + height)
    axes.set_position((left / width, bottom / total, 1 - (left + 0.25) / width, height / total))
    return Picture(key, title, figure, caption)


def head(figure: Figure, title: str, plots: Sequence[Axes], below: float) -> float:
    """Put the title and the plots' legend over `below` inches, and give the figure's height."""
    width = figure.get_figwidth()
    title = wrapped(title, width / 1.35)
    entries = {
        str(artist.get_label()): artist
        for axes in plots
        for artist in [*axes.lines, *axes.collections, *axes.patches]
        if artist.get_gid() == "legend"
    }
    names = [shortened(name, int((width - 0.8) / LETTER)) for name in entries]
    columns = _legend_columns([text_width(name) + 0.55 for name in names], width)
    title_room = 0.12 + 0.22 * _lines(title)
    total = below + title_room + LINE * math.ceil(len(names) / columns) + 0.14
    figure.set_figheight(total)
    figure.text(0.04 / width, 1 - 0.06 / total, title, va="top", size=11, weight="bold")
    if entries:
        figure.legend(
            list(entries.values()),
            names,
            loc="upper left",
            bbox_to_anchor=(0.04 / width, 1 - title_room / total),
            ncols=columns,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.4,
            handlelength=1.7,
            handletextpad=0.5,
        )
    for artist in entries.values():
        artist.set_gid(None)
    return total


def listed(label: str | None) -> dict[str, Any]:
    """Arguments that put an artist in the legend. Matplotlib's rule would drop the label "_x"."""
    return {"label": label, "gid": "legend"} if label else {}


def dots(axes: Axes, x: Any, y: Any, label: str | None = None, **look: Any) -> None:
    """Markers, if there are any; very many become one bitmap, to keep the page small."""
    if len(x):
        look = {"marker": "o", "markersize": 4, "markeredgewidth": 0, "color": GREY, **look}
        many = len(x) > MAX_VECTOR_POINTS
        axes.plot(x, y, linestyle="", rasterized=many, **listed(label), **look)


def scatter(count: int) -> np.ndarray:
    """Small offsets that keep equal values in a row from hiding each other."""
    return ((np.arange(count) * 0.618 + 0.5) % 1 - 0.5) / 2


def name_rows(axes: Axes, names: Sequence[str]) -> float:
    """Label rows 0, 1, ... from the top, and give the height that they need."""
    axes.set_yticks(np.arange(len(names)), [shortened(name, 32) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False)
    axes.grid(axis="x")
    return max(0.3 * len(names), 0.9)


def tick_room(axes: Axes) -> float:
    """The inches that the labels of the y ticks take."""
    labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    return max(map(text_width, labels), default=0) + 0.1


def text_width(text: str) -> float:
    wide = sum(east_asian_width(letter) in "WF" for letter in text)
    return LETTER * (len(text) + wide + 0.25 * sum(map(str.isupper, text)))


def shortened(text: Any, letters: int) -> str:
    """Text on one line, with its middle left out if it is too long, and no credentials."""
    line = "".join(letter if letter.isprintable() else " " for letter in redact(str(text)))
    if len(line) <= letters:
        return line
    return f"{line[: letters // 2]}…{line[len(line) - (letters - 1) // 2 :]}"


def wrapped(text: str, inches: float) -> str:
    """Text on at most three lines of about that width."""
    letters = int(inches / LETTER)
    return "\n".join(textwrap.wrap(shortened(text, 2 * letters), letters))


def _lines(text: str) -> int:
    return len(text.splitlines())


def _legend_columns(widths: list[float], room: float) -> int:
    for columns in range(len(widths), 1, -1):
        if sum(column.max() for column in np.array_split(np.array(widths), columns)) <= room:
            return columns
    return 1
