import re
import sys
from itertools import combinations

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import tuner
from tests.report.studies import HOSTILE, study_of, verdict
from tuner.findings import Chart, Series
from tuner.report import figures
from tuner.report.canvas import new_axes, style
from tuner.report.charts import Colours, draw
from tuner.report.scales import Scale, shared_scale
from tuner.samplers import explain


def line(figure, label):
    return next(line for axes in figure.axes for line in axes.lines if line.get_label() == label)


@pytest.mark.parametrize("sign", [1, -1])
def test_best_so_far_is_the_running_best_and_a_diverged_trial_does_not_flatten_it(sign):
    values = sign * np.array([14.0, 15, 12, 1e12, 13, 10, 11])
    drawn = figures(study_of(values, direction="minimize" if sign > 0 else "maximize"))
    record = line(drawn["best_so_far"], "best so far").get_ydata()
    assert list(sign * record[:7]) == [14, 14, 12, 12, 12, 10, 10]
    assert list(line(drawn["best_so_far"], "off the scale").get_xdata()) == [3]
    for axes in [*drawn["best_so_far"].axes, *drawn["surrogate"].axes]:
        assert 5 < np.ptp(axes.get_ylim()) < 10


def test_a_trial_outside_the_limits_is_never_the_best_so_far():
    outcomes = [{"loss": loss, "size": size} for loss, size in [(5, 0), (1, 9), (4, 0)]]
    drawn = figures(study_of(outcomes, limits={"size": 1}))
    assert min(line(drawn["best_so_far"], "best so far").get_ydata()) == 4
    assert list(line(drawn["limit.size"], "infeasible").get_xydata()[0]) == [9, 1]


def test_the_front_drawn_is_the_trials_that_none_beats():
    points = np.random.default_rng(0).random((20, 2))
    study = study_of([{"a": a, "b": b} for a, b in points], objectives=["a", "b"])
    unbeaten = [list(p) for p in points if not (points < p).all(axis=1).any()]
    assert line(figures(study)["pareto"], "on the front").get_xydata().tolist() == sorted(unbeaten)


def test_the_surrogate_follows_the_objective_and_ranks_what_matters():
    study = study_of([], {"idle": tuner.Real(0, 1), "x": tuner.Real(0, 1)})
    study.optimize(lambda p: (p["x"] - 0.3) ** 2, 24, progress=False)
    drawn = figures(study)
    assert drawn["importances"].axes[0].get_yticklabels()[0].get_text() == "x"
    x, mean = line(drawn["surrogate"], "surrogate's mean").get_data()
    assert np.abs(mean - (x - 0.3) ** 2)[x < 0.9].max() < 0.03
    legend = {text.get_text() for text in drawn["surrogate"].legends[0].get_texts()}
    assert {"95% band", "expected improvement"} <= legend


def test_an_enormous_trial_does_not_carry_the_mean_out_of_its_band(monkeypatch):
    # As for a loss of 1 to 2, but with a chance of 1% that it is 1e12.
    ones, x = np.ones(3), [0.0, 0.5, 1.0]
    skewed = explain.Slice(x, 1e10 * ones, ones, 2 * ones, ones, False)
    beliefs = explain.Explanation({"x": 0.5}, {"x": 1.0}, {"x": skewed})
    monkeypatch.setattr(explain, "explain", lambda *given: beliefs)
    drawn = figures(study_of([1, 2, 3, 1e12], {"x": tuner.Real(0, 1)}))
    assert list(line(drawn["surrogate"], "surrogate's mean").get_ydata()) == [2, 2, 2]


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("size", [1.0, -3e7, 1e-9])
def test_axes_are_named_and_no_text_overlaps_or_leaves_its_figure(size):
    long = "a rather long name for one parameter of a predictor " * 2
    space = {
        long: tuner.Real(1e-7, 1e5, log=True),
        "narrow": tuner.Real(1_000_000, 1_000_003),
        "kind": tuner.Choice([f"algorithm number {at}" for at in range(30)]),
        **{name: tuner.Int(1, 2) for name in HOSTILE[:5]},
    }
    study = study_of([size * (100 + at % 5) for at in range(9)] + [None], space)
    study.conclude(verdict(long))
    for key, figure in figures(study).items():
        assert all(axes.get_xlabel() for axes in figure.axes)
        renderer = FigureCanvasAgg(figure).get_renderer()
        figure.draw(renderer)
        texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
        boxes = [(text.get_text(), text.get_window_extent(renderer)) for text in texts]
        for text, box in boxes:
            assert all(figure.bbox.padded(1).contains(*at) for at in box.corners()), (key, text)
        for (first, one), (second, other) in combinations(boxes, 2):
            assert not one.padded(-1).overlaps(other), (key, first, second)


def test_the_users_matplotlib_settings_neither_change_nor_matter():
    had_pyplot = "matplotlib.pyplot" in sys.modules
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(dict.items(mpl.rcParams))
        drawing = figures(study_of([2, 1]))["best_so_far"]
        assert "Best so far</text>" in drawing._repr_svg_()
        assert dict(dict.items(mpl.rcParams)) == before
    assert ("matplotlib.pyplot" in sys.modules) == had_pyplot


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 1e12], Scale(1, 2)),
        ([5, 5, 5, 5, 5, 5, 6, 1e9], Scale(5, 6)),
        ([9, 7, 8, *[1 + at / 1e6 for at in range(50)]], Scale(1, 9)),
        ([10, 1, 0.1, 0.01, 1e-3, 1e30], Scale(1e-3, 10, log=True)),
        ([-4, -3, -2, -1, 1e6], Scale(-4, -1)),
    ],
)
def test_a_scale_holds_the_search_but_not_what_diverged(values, expected):
    assert Scale.of_results(values) == expected


def test_a_diverged_curve_runs_off_the_scale_and_a_flat_one_does_not_push_others_off():
    rounds = np.arange(10.0)
    assert shared_scale([rounds, 2 * rounds, 1e9 * rounds]) == (Scale(0, 18), [True, True, False])
    assert shared_scale([1e-15 * rounds, rounds, 2 * rounds]) == (Scale(0, 18), [True] * 3)
    assert shared_scale([1e-15 * rounds, rounds]) == (Scale(0, 9), [True] * 2)


@pytest.mark.parametrize(
    "scale",
    [
        *(Scale(0.1, 0.4), Scale(-2500, 0), Scale(1_000_000, 1_000_003), Scale(0, 2e9)),
        *(Scale(0, 2.5e-7), Scale(0.9999, 0.999999), Scale(3, 4, True), Scale(1e-7, 1e5, True)),
    ],
)
def test_tick_labels_are_short_and_exact(scale):
    with style():
        axes = new_axes("x", "y")
        scale.apply(axes.yaxis)
        axes.figure.draw_without_rendering()
    labels = [text.get_text().replace("−", "-").replace(",", "") for text in axes.get_yticklabels()]
    # Matplotlib writes a common factor and an offset once, as in "1e-5+9.999e-1".
    common = axes.yaxis.offsetText.get_text().replace("−", "-")
    factor, offset = re.fullmatch(r"(1e-?\d+)?([-+].*)?", common).groups()
    read = [float(label) * float(factor or 1) + float(offset or 0) for label in labels]
    assert read == pytest.approx(axes.get_yticks(), rel=1e-12, abs=1e-20)
    assert 2 <= len(labels) <= 8 and max(map(len, labels)) <= 9


def test_times_are_drawn_on_the_traces_own_clock():
    times = [f"2024-03-0{day}T23:00:00+09:00" for day in (1, 2, 3)]
    series = [Series(label="load", x=times, y=[1, None, 3])]
    chart = Chart(key="k", title="t", x_label="time", y_label="load", series=series)
    with style():
        drawn = line(draw(chart, Colours()).figure, "load")
    assert [(time.day, time.hour) for time in drawn.get_xdata()] == [(1, 23), (2, 23), (3, 23)]
