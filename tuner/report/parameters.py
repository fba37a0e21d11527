"""Pictures with a panel for each parameter: the surrogate's beliefs, and where trials failed."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from tuner.findings import number
from tuner.report.canvas import (
    BLUE,
    FULL,
    GREEN,
    LETTER,
    LINE,
    Drawing,
    Picture,
    dots,
    head,
    listed,
    scatter,
    shortened,
    text_width,
    tick_room,
    wrapped,
)
from tuner.report.scales import Scale
from tuner.report.search import BEST, FAILED, results, values_of
from tuner.space import Choice, Space
from tuner.space.parameters import Parameter, Range
from tuner.trial import Trial

if TYPE_CHECKING:
    from tuner.results import Results
    from tuner.samplers.explain import Explanation, Slice

MAX_PANELS = 12
MAX_OPTIONS_NAMED = 12
STRIP = 0.18
"""The share of a panel's height that the acquisition function has, under the rest."""


def searched(space: Space) -> list[str]:
    """The parameters that can take more than one value."""
    return [name for name, parameter in space.parameters.items() if parameter.size != 1]


def surrogate(
    study: Results, names: Sequence[str], beliefs: Explanation | None, scale: Scale, label: str
) -> Picture:
    """Every trial against each parameter, and the model along it through the best trial."""
    panels, scored = _Panels(study.space, names), [t for t in study.trials if t.scored]
    slices = beliefs.slices if beliefs else {}
    best = study.best
    for name, axes in panels.plots.items():
        parameter = study.space.parameters[name]
        trials = [trial for trial in scored if name in trial.params]
        x = _places(parameter, [trial.params[name] for trial in trials])
        results(axes, scale, x, values_of(trials), "trial", markersize=3.5, alpha=0.7)
        scale.apply(axes.yaxis, 4)
        if slices:
            axes.set_ylim(bottom=scale.padded(STRIP / (1 - STRIP) + 0.1)[0])
        if name in slices:
            _slice(axes, _places(parameter, slices[name].values), slices[name], scale)
        if name in best.params:
            dots(axes, _places(parameter, [best.params[name]]), [best.value], "chosen", **BEST)
    sentences = ["Dots are all the trials, whatever their other parameters."] * (len(names) > 1)
    if slices and sentences:
        sentences.insert(0, "Each curve moves one parameter, with the others as chosen.")
    if slices:
        sentences.append("Green, scaled to its panel, is where another trial should gain most.")
    title = "What the surrogate believes" if slices else "Trials by parameter"
    return panels.finish("surrogate", title, label, " ".join(sentences), height=1.9)


def failures(study: Results, names: Sequence[str]) -> Picture:
    """The failed trials and the others, along each parameter."""
    panels = _Panels(study.space, names)
    failed = [trial for trial in study.trials if trial.state == "failed"]
    others = [trial for trial in study.trials if trial.state in ("complete", "pruned")]
    for name, axes in panels.plots.items():
        _row(axes, study.space.parameters[name], name, failed, 1, FAILED)
        _row(axes, study.space.parameters[name], name, others, 0, {"alpha": 0.7})
        axes.set_yticks([0, 1], ["ran", "failed"])
        axes.set_ylim(-0.6, 1.6)
    caption = "Crosses that gather on one side point to a range that should be narrowed."
    return panels.finish("failures", "Where trials failed", "outcome", caption, height=0.8)


class _Panels:
    """Plots in a grid, with a parameter along each and the same y axis in all."""

    def __init__(self, space: Space, names: Sequence[str]) -> None:
        self._space, self._left_out = space, max(len(names) - MAX_PANELS, 0)
        self._figure = Drawing((FULL, 3))
        self.plots = {name: self._figure.add_axes((0, 0, 1, 1)) for name in names[:MAX_PANELS]}

    def finish(self, key: str, title: str, y_label: str, caption: str, height: float) -> Picture:
        plots = list(self.plots.values())
        rows = math.ceil(len(plots) / 4)
        columns = math.ceil(len(plots) / rows)
        y_label = wrapped(y_label, height + 0.3)
        left = tick_room(plots[0]) + LINE * len(y_label.splitlines()) + 0.15
        step = (FULL - left) / columns
        width = step - 0.35
        feet = [
            _along(axes, self._space.parameters[name], name, width)
            for name, axes in self.plots.items()
        ]
        foot = [max(feet[at : at + columns]) for at in range(0, len(plots), columns)]
        total = head(self._figure, title, plots, sum(foot) + rows * (height + 0.1))
        for at, axes in enumerate(plots):
            row, column = divmod(at, columns)
            bottom = sum(foot[row:]) + (rows - 1 - row) * (height + 0.1)
            x = left + column * step
            axes.set_position((x / FULL, bottom / total, width / FULL, height / total))
            axes.grid(axis="y")
            if column:
                axes.tick_params(labelleft=False)
            else:
                axes.set_ylabel(y_label)
        if self._left_out:
            caption += f" {self._left_out:,} more parameters are not shown."
        return Picture(key, title, self._figure, caption)


def _along(axes: Axes, parameter: Parameter, name: str, width: float) -> float:
    """Lay a parameter along the x axis, and give the inches that its labels need under it."""
    axes.set_xlabel(shortened(name, int(width / LETTER)))
    foot = 0.4 + LINE
    if isinstance(parameter, Range):
        scale = Scale.around([parameter.low, parameter.high], parameter.log)
        whole = type(parameter.usual()) is int
        scale.apply(axes.xaxis, 3 if width < 3 else 5, margin=0.04, whole=whole)
    elif isinstance(parameter, Choice):
        codes = range(0, parameter.size, math.ceil(parameter.size / MAX_OPTIONS_NAMED))
        labels = [shortened(number(parameter.labels[code]), 20) for code in codes]
        letters = max(int((width / len(labels) - 0.06) / LETTER), 1)
        folded = [textwrap.wrap(label, letters, break_long_words=False) for label in labels]
        if all(len(line) <= letters for lines in folded for line in lines):
            axes.set_xticks(codes, list(map("\n".join, folded)))
            foot += LINE * (max(map(len, folded)) - 1)
        else:
            axes.set_xticks(codes, labels, rotation=90)
            foot += max(map(text_width, labels)) - 0.1
        axes.set_xlim(-0.5, parameter.size - 0.5)
    return foot


def _places(parameter: Parameter, values: Sequence[Any]) -> np.ndarray:
    if isinstance(parameter, Choice):
        return np.array([parameter.encode(value) for value in values])
    return np.array(values, dtype=float)


def _slice(axes: Axes, x: np.ndarray, beliefs: Slice, scale: Scale) -> None:
    # Cut at the scale's edge, below which the acquisition function has its strip.
    floor, ceiling = scale.padded()[0], scale.padded(1)[1]
    low, high = beliefs.low.clip(floor, ceiling), beliefs.high.clip(floor, ceiling)
    # After one enormous trial, the tail beyond the band can carry the mean out of it.
    mean = beliefs.mean.clip(low, high)
    gain = STRIP * beliefs.acquisition / (beliefs.acquisition.max() or 1)
    band: dict[str, Any] = {"color": BLUE, "alpha": 0.18, "linewidth": 0, **listed("95% band")}
    strip: dict[str, Any] = {"color": GREEN, "alpha": 0.55, "linewidth": 0}
    strip |= {"transform": axes.get_xaxis_transform(), **listed("expected improvement")}
    if beliefs.categorical:
        # Each option is a short level stretch, with a gap after it.
        x = (x[:, None] + [-0.3, 0.3, np.nan]).ravel()
        low, high, mean, gain = (np.repeat(values, 3) for values in (low, high, mean, gain))
    axes.plot(x, mean, color=BLUE, **listed("surrogate's mean"))
    axes.fill_between(x, low, high, **band)
    axes.fill_between(x, 0, gain, **strip)


def _row(
    axes: Axes, parameter: Parameter, name: str, trials: list[Trial], row: int, look: dict[str, Any]
) -> None:
    x = _places(parameter, [trial.params[name] for trial in trials if name in trial.params])
    dots(axes, x, row + scatter(len(x)), **look)
