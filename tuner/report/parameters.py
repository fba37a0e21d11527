"""Pictures with a panel for each parameter: the surrogate's posterior, and where trials failed."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tuner.findings import number
from tuner.report import canvas
from tuner.report.canvas import BLUE, GREEN, HALF, Picture, dots, shortened, wrapped
from tuner.report.scales import Scale
from tuner.report.search import BEST, FAILED, plot_trials, values_of
from tuner.results import Results
from tuner.samplers.explain import Slice
from tuner.space import Choice, Space
from tuner.space.parameters import Parameter, Range

MAX_PANELS, COLUMNS = 12, 2
MAX_OPTIONS_NAMED = 12
_STRIP = 0.18  # The acquisition function has this share of a panel's height, under the rest.


def searched(space: Space) -> list[str]:
    """List the parameters that can take more than one value."""
    return [name for name, parameter in space.parameters.items() if parameter.size != 1]


def surrogate(
    study: Results, names: Sequence[str], slices: dict[str, Slice], scale: Scale, label: str
) -> list[Picture]:
    """Draw every trial against each parameter, and the posterior along it at the best trial."""
    return _in_parts(names, lambda part: _surrogate(study, part, slices, scale, label))


def failures(study: Results, names: Sequence[str]) -> list[Picture]:
    """Draw the failed trials and the others along each parameter."""
    return _in_parts(names, lambda part: _failures(study, part))


def _in_parts(names: Sequence[str], draw: Callable[[Sequence[str]], Picture]) -> list[Picture]:
    """Draw many parameters as two pictures, which sit side by side or, on a phone, in turn."""
    shown, left_out = names[:MAX_PANELS], max(len(names) - MAX_PANELS, 0)
    if len(shown) <= MAX_PANELS // 2:
        return [draw(shown)]
    first, second = draw(shown[: MAX_PANELS // 2]), draw(shown[MAX_PANELS // 2 :])
    caption = f"{left_out:,} more parameters are not shown." * bool(left_out)
    return [first, replace(second, key=f"{second.key}.1", caption=caption)]


def _surrogate(
    study: Results, names: Sequence[str], slices: dict[str, Slice], scale: Scale, label: str
) -> Picture:
    panels, best = _panels(study.space, names, label), study.best
    for name, axes in panels.items():
        parameter = study.space.parameters[name]
        trials = [trial for trial in study.trials if trial.scored and name in trial.params]
        x = _places(parameter, [trial.params[name] for trial in trials])
        plot_trials(axes, scale, x, values_of(trials), "trial", markersize=3.5, alpha=0.7)
        scale.apply(axes.yaxis, 4)
        if slices:
            axes.set_ylim(bottom=scale.padded(_STRIP / (1 - _STRIP) + 0.1)[0])
        if name in slices:
            _posterior(axes, _places(parameter, slices[name].values), slices[name], scale)
        if name in best.params:
            dots(axes, _places(parameter, [best.params[name]]), [best.value], "best", **BEST)
    sentences = ["Dots are all the trials, whatever their other parameters."] * (len(names) > 1)
    if slices and sentences:
        sentences.insert(0, "Each curve moves one parameter, with the others as in the best trial.")
    if slices:
        sentences.append("Green, scaled to its panel, is where another trial should gain most.")
    title = "What the surrogate believes" if slices else "Trials by parameter"
    return _finish(axes, names, "surrogate", title, " ".join(sentences), height=1.4)


def _failures(study: Results, names: Sequence[str]) -> Picture:
    rows: list[tuple[Any, Any]] = [(("complete", "pruned"), {"alpha": 0.7}), (("failed",), FAILED)]
    for name, axes in _panels(study.space, names, "").items():
        for row, (states, look) in enumerate(rows):
            values = [
                t.params[name] for t in study.trials if t.state in states and name in t.params
            ]
            x = _places(study.space.parameters[name], values)
            dots(axes, x, row + canvas.jitter(len(x)), **look)
        axes.set(yticks=[0, 1], yticklabels=["ran", "failed"], ylim=(-0.6, 1.6))
    caption = "Crosses that gather on one side point to a range that should be narrowed."
    return _finish(axes, names, "failures", "Where trials failed", caption, height=0.8)


def _panels(space: Space, names: Sequence[str], y_label: str) -> dict[str, Axes]:
    """Make a grid of plots, with one parameter along each and y labels in the first column."""
    figure, panels, rows = canvas.ReportFigure((HALF, 3)), {}, math.ceil(len(names) / COLUMNS)
    columns = math.ceil(len(names) / rows)
    grid, width = figure.add_gridspec(rows, columns), (HALF - 1) / columns - 0.1
    for at, name in enumerate(names):
        fits = len(name) <= int(canvas.LETTERS_PER_INCH * width)
        label = wrapped(name if fits else name.replace(".", ". "), width)
        axes = panels[name] = figure.add_subplot(grid[at], xlabel=label)
        axes.set_ylabel("" if at % columns else wrapped(y_label, 2))
        axes.tick_params(labelleft=not at % columns)
        axes.yaxis.offsetText.set_visible(not at % columns)
        parameter = space.parameters[name]
        if isinstance(parameter, Range):
            scale = Scale.around([parameter.low, parameter.high], parameter.log)
            scale.apply(axes.xaxis, 2 if width < 3 else 5, 0.04, type(parameter.usual()) is int)
        elif isinstance(parameter, Choice):
            codes = range(0, parameter.size, math.ceil(parameter.size / MAX_OPTIONS_NAMED))
            labels = [shortened(number(parameter.labels[code]), 20) for code in codes]
            letters = max(int(canvas.LETTERS_PER_INCH * width / len(labels)) - 1, 1)
            folded = [textwrap.fill(label, letters, break_long_words=False) for label in labels]
            fits = all(len(line) <= letters for label in folded for line in label.splitlines())
            axes.set_xticks(codes, folded if fits else labels, rotation=0 if fits else 90)
            axes.set_xlim(-0.5, parameter.size - 0.5)
    return panels


def _finish(
    axes: Axes, names: Sequence[str], key: str, title: str, caption: str, height: float
) -> Picture:
    rows = math.ceil(len(names) / COLUMNS)
    upright = sum(bool(each.xaxis.majorTicks[0].label1.get_rotation()) for each in axes.figure.axes)
    return canvas.finish(axes, key, title, caption, rows * (height + 0.6) + upright - 0.5)


def _places(parameter: Parameter, values: Sequence[Any]) -> np.ndarray:
    is_choice = isinstance(parameter, Choice)
    return np.array([parameter.encode(x) for x in values] if is_choice else values, dtype=float)


def _posterior(axes: Axes, x: np.ndarray, posterior: Slice, scale: Scale) -> None:
    # The band is cut at the scale's edge, below which the acquisition function has its strip.
    floor, ceiling = scale.padded()[0], scale.padded(1)[1]
    low, high = posterior.low.clip(floor, ceiling), posterior.high.clip(floor, ceiling)
    # After one enormous trial, the tail beyond the band can carry the mean out of it.
    mean = posterior.mean.clip(low, high)
    gain = _STRIP * posterior.acquisition / (posterior.acquisition.max() or 1)
    if posterior.categorical:  # Each option is a short level stretch, with a gap after it.
        x = (x[:, None] + [-0.3, 0.3, np.nan]).ravel()
        low, high, mean, gain = (np.repeat(values, 3) for values in (low, high, mean, gain))
    axes.plot(x, mean, color=BLUE, label="surrogate's mean")
    axes.fill_between(x, low, high, color=BLUE, alpha=0.18, linewidth=0, label="95% band")
    strip = axes.fill_between(x, 0, gain, color=GREEN, alpha=0.55, linewidth=0)
    strip.set(transform=axes.get_xaxis_transform(), label="expected improvement")
