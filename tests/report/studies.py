"""Small studies with known results, and a reader for the pages made of them."""

from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tuner
from tests.cli.running import daily_load
from tuner.findings import Chart, Findings, Interval, Row, Series

HOSTILE = ["<script>alert(1)</script>", "=1+1", "a_b%", "../x", r"$\frac{$", "_hidden", "負荷"]


def study_of(values, space=None, **options):
    """A study whose trials gave these values, at quasi-random settings."""
    space = space or {"x": tuner.Real(0, 1), "rule": tuner.Choice(["a", "b"])}
    study = tuner.Study(space, **{"store": None, "sampler": "sobol", **options})
    for value in values:
        study.tell(study.ask(), value)
    return study


def dated_study(switching_cost=10, folder=Path()):
    """The path of a quick study named "s", of an hourly trace from 1 March 2024."""
    times = pd.date_range("2024-03-01", periods=480, freq="h")
    pd.DataFrame({"time": times, "load": daily_load()}).to_csv(folder / "load.csv", index=False)
    (folder / "s.toml").write_text(
        'sampler = "sobol"\n[problem]\nkind = "tracking"\ntrace = "load.csv"\n'
        f'switching_cost = {switching_cost}\n[algorithm]\nkind = "mpc"\n[predictor]\nkind = "ewma"'
    )
    return folder / "s.toml"


def interrupt_after(task, trials, store="."):
    """Go on with a study, and press Ctrl-C during the trial that follows so many."""
    measure, done = type(task.family).measure, []

    def interrupted(family, *arguments):
        if done and done[-1].number + 1 >= trials:
            raise KeyboardInterrupt
        return measure(family, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(task.family), "measure", interrupted)
        task.run(store, trials=100, callbacks=[lambda study, trial: done.append(trial)])


def verdict(text="tuned", rounds=50):
    """Findings with a chart of each kind, and `text` wherever a task may put the user's words."""
    x = np.arange(rounds)
    named = {"title": text, "x_label": text, "y_label": text, "caption": text}
    lines = [Series.of(text, x, np.sqrt(x)), Series.of("default", x, x)]
    return Findings(
        headline=f"Use {text}.",
        setting={text: text},
        judged_on=text,
        loss_label=text,
        rows=[
            Row(key="tuned", label=text, params={text: 1}, loss=1.0, metrics={"regret": 5.0}),
            Row(
                key="default",
                label="default",
                params={text: 2},
                loss=1.5,
                saving=Interval(mean=0.5, low=-0.1, high=1.1),
            ),
        ],
        charts=[
            Chart(key="lines", series=lines, marks={text: 3}, **named),
            Chart(key="bars", kind="bars", series=[Series.of(text, [text, "b"], [2, 1])], **named),
            Chart(key="spread", kind="spread", series=[Series.of(text, [], x)], **named),
        ],
        figures={text: {text: 1.5}},
    ).model_dump()


class Parsed(HTMLParser):
    """A page's tags, attributes, and runs of text by the tag that they follow."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.runs = [], [], []
        self.feed(html.replace("<wbr>", ""))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if data.strip() and self.tags[-1] not in ("style", "title"):
            self.runs.append((self.tags[-1], data.strip()))

    def texts(self, tag=None):
        return [text for within, text in self.runs if tag in (None, within)]
