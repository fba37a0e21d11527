"""The style of every figure, its title and legend, and its conversion to SVG."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from tuner.notes import redact

INK, MUTED, GREY = "#1c2430", "#5d6877", "#98a2b0"
# These follow Okabe and Ito, so that readers who are colour-blind can tell them apart.
BLUE, ORANGE, GREEN, PINK, RED = "#0a66b2", "#e08a00", "#009e73", "#b8569a", "#d03b20"
PALETTE = (BLUE, ORANGE, GREEN, PINK, "#56b4e9", RED, "#6a4fb3", "#8a6d3b", INK, GREY)

HALF, FULL = 4.8, 10.0  # These are widths in inches, for a page with two columns.
LETTERS_PER_INCH = 13
MAX_VECTOR_POINTS = 700

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tuner",
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.offset_threshold": 8,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e3e7ec",
    "xtick.color": GREY,
    **dict.fromkeys(["axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], MUTED),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "axes.spines.left"], False),
    **dict.fromkeys(["ytick.left", "legend.frameon"], False),
}


@contextmanager
def style() -> Iterator[None]:
    """Use our Matplotlib settings in place of the user's, and restore theirs afterwards."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    with mpl.rc_context(defaults | _STYLE), warnings.catch_warnings():
        # The reader's browser sets the text, and has fonts for scripts that Matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class ReportFigure(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot is in use."""

    def _repr_svg_(self) -> str:
        """Return the `<svg>` element alone, with no address in it but its namespaces."""
        buffer, blank = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with style():
            self.savefig(buffer, format="svg", dpi=150, metadata=blank)
        return "<svg" + buffer.getvalue().partition("<svg")[2]


@dataclass(frozen=True)
class Picture:
    """A figure, with its key among a study's figures and the caption that the page gives it.

    Attributes:
        narrow: For a wide figure, the same content at half the width, for a phone.
    """

    key: str
    title: str
    figure: Figure
    caption: str = ""
    narrow: Figure | None = None

    @property
    def wide(self) -> bool:
        return self.figure.get_figwidth() > HALF


def new_axes(x_label: str, y_label: str, width: float = HALF) -> Axes:
    """Start a figure with one plot, which is drawn on and then handed to `finish`."""
    labels = {"xlabel": wrapped(x_label, width - 2.5), "ylabel": wrapped(y_label, 2.2)}
    return ReportFigure((width, 3)).add_subplot(**labels)


def finish(axes: Axes, key: str, title: str, caption: str = "", height: float = 2.2) -> Picture:
    """Add a title and a legend to the figure of `axes`, whose plots need `height` inches."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    width = figure.get_figwidth()
    letters = int(LETTERS_PER_INCH * width)
    # Matplotlib's own choice of artists would drop a user's label such as "_x".
    drawn: list[Any] = [a for p in figure.axes for a in [*p.lines, *p.collections, *p.containers]]
    entries = {a.get_label(): a for a in drawn if not re.match("_child|_container", a.get_label())}
    labels = [shortened(label, letters - 12) for label in entries]
    widths = sorted((len(label) + 8 for label in labels), reverse=True)
    columns = max(int((np.cumsum(widths) <= letters).sum()), 1)  # Even the widest labels then fit.
    if entries:
        figure.legend(entries.values(), labels, loc="outside lower left", ncols=columns)
    heading = wrapped(title, width / 1.35)
    figure.suptitle(heading, x=0.08 / width, ha="left", size=11, weight="bold")
    lines = math.ceil(len(entries) / columns) + heading.count("\n") + axes.get_xlabel().count("\n")
    figure.set_figheight(max(height, 2 * bool(axes.get_ylabel())) + 1.1 + 0.2 * lines)
    # A figure that kept its layout engine would be drawn twice whenever it is saved.
    ConstrainedLayoutEngine(h_pad=0.06, w_pad=0.08).execute(figure)
    return Picture(key, title, figure, caption)


def dots(axes: Axes, x: Any, y: Any, label: str | None = None, **look: Any) -> None:
    """Draw markers, if there are any. Very many become one bitmap, to keep the page small."""
    if len(x):
        look = {"marker": "o", "markersize": 4, "markeredgewidth": 0, "color": GREY, **look}
        axes.plot(x, y, linestyle="", rasterized=len(x) > MAX_VECTOR_POINTS, label=label, **look)


def jitter(count: int) -> np.ndarray:
    """Return small offsets that keep equal values in a row from hiding each other."""
    return ((np.arange(count) * 0.618 + 0.5) % 1 - 0.5) / 2


def name_rows(axes: Axes, names: Sequence[str]) -> float:
    """Label rows 0, 1 and so on from the top, and return the inches that they need."""
    axes.set_yticks(np.arange(len(names)), [shortened(name, 28) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False)
    axes.grid(axis="x")
    return max(0.3 * len(names), 0.9)


def shortened(text: Any, letters: int) -> str:
    """Put text on one line, without credentials, and leave out its middle if it is too long."""
    line = "".join(letter if letter.isprintable() else " " for letter in redact(str(text)))
    if len(line) <= letters:
        return line
    return f"{line[: letters // 2]}…{line[len(line) - (letters - 1) // 2 :]}"


def wrapped(text: str, inches: float) -> str:
    """Break text into at most three lines of about that width."""
    letters = int(inches * LETTERS_PER_INCH)
    return textwrap.fill(shortened(text, 2 * letters), letters)
