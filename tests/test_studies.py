"""Every shipped study runs, from its first trial to its verdict."""

from pathlib import Path

import pytest

import tuner
from tuner.studyfile.document import StudyFile

STUDIES = sorted((Path(__file__).parents[1] / "studies").glob("*.toml"))


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_a_shipped_study_reaches_a_verdict(path):
    task = tuner.load(StudyFile.read(path).with_values({"sweep": None, "looks": None}))
    study = task.run(None, trials=3, progress=False)
    assert [trial.state for trial in study.trials] == ["complete"] * 3
    assert not any(row["error"] for row in study.findings["rows"])


def test_the_black_box_is_maximised_in_fifteen_evaluations():
    task = tuner.load(STUDIES[0].with_name("black-box.toml"))
    highest = max(task.evaluate({"x": -2 + step / 100}) for step in range(1201))
    study = task.run(None, progress=False)
    assert len(study.trials) == 15
    assert study.best.value == pytest.approx(highest, abs=1e-3)
