"""The table remembers what it has read, and that never shows."""

from dataclasses import replace

import numpy as np
import pytest

from tuner.samplers.draws import Tried
from tuner.samplers.table import TrialTable
from tuner.space import Int, Space
from tuner.trial import Trial


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_a_plain_reading_whatever_was_read_before(seed):
    rng, space, study = np.random.default_rng(seed), Space({"x": Int(0, 9)}), []
    for number in range(60):
        study.append(Trial(number, {"x": int(rng.integers(10))}, share=rng.choice([0.5, 1])))
        for trial in study:  # They finish out of order.
            if trial.state == "running" and rng.random() < 0.4:
                trial.state, trial.value = "complete", rng.normal()
        cut = rng.integers(len(study))
        other = [*study[:cut], replace(study[cut], params={"x": 0}), *study[cut + 1 :]]
        trials = [study, study, study, study[:cut], study[::2], other][rng.integers(6)]
        table, xs = TrialTable(space, trials), [trial.params["x"] for trial in trials]
        np.testing.assert_array_equal(table.values, np.array([t.value for t in trials], float))
        assert [space.decode(codes)["x"] for codes in table.codes] == xs
        assert table.settings.tolist() == [xs.index(x) for x in xs]
        full = {trial.params["x"] for trial in trials if trial.share == 1}
        for looks, expected in ((True, set(xs)), (False, full)):
            assert {x for x in range(10) if {"x": x} in Tried(table, looks)} == expected


def test_a_finished_trial_is_read_once():
    space, trials, read = Space({"x": Int(0, 99)}), [], []
    for number in range(100):
        trials.append(Trial(number, {"x": number}, "complete", 1.0))
        TrialTable(space, trials).column("seen", lambda trial: read.append(trial.number) or 0.0)
    assert read == list(range(100))
