import json
import math

import pytest

import tuner
from tests.report.studies import HOSTILE, Parsed, study_of, verdict
from tuner.cli.main import main
from tuner.report import study_html, write_report


def page_of(study, folder):
    return Parsed(write_report(study, folder / "out.html").read_text(encoding="utf-8"))


def test_it_opens_with_the_verdict_and_refers_to_nothing_outside(tmp_path):
    study = study_of([3, 2, ValueError("no disk"), 1, 4])
    study.conclude(verdict())
    page = page_of(study, tmp_path)
    assert page.texts("p")[1:3] == ["Use tuned.", "1 of 5 trials failed."]
    assert {"0.5 (-0.1 to 1.1)", "tie"} <= set(page.texts("td"))
    assert any("no disk" in cell for cell in page.texts("td"))
    links = [value for name, value in page.attributes if name in ("src", "href", "xlink:href")]
    assert links and all(link.startswith(("#", "data:")) for link in links)


def test_a_users_words_stay_text_and_write_nothing_outside_the_store(tmp_path):
    space = {name: tuner.Choice(HOSTILE) for name in HOSTILE[:2]}
    space |= {name: tuner.Real(0, 1) for name in HOSTILE[2:]}
    name = "../" + " ".join(HOSTILE)
    store = tmp_path / "deep" / "store"
    with study_of([3, 1, ValueError(HOSTILE[0]), 2], space, name=name, store=store) as study:
        study.conclude(verdict(HOSTILE[0] + HOSTILE[4]))
        page = Parsed(write_report(study).read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert page.texts("h1") == [name]
    assert set(HOSTILE) <= set(page.texts("th")) & set(page.texts("text"))
    assert all(store in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_credentials_in_an_error_do_not_reach_the_page(tmp_path):
    study = study_of([OSError("postgresql://me:hunter2@db/runs is down")])
    assert "hunter2" not in write_report(study, tmp_path / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("values", "said", "pictures"),
    [
        ([], "No trial is complete yet", 0),
        ([2.5], "Trial 0 has the best loss, 2.5.", 1),
        ([math.nan] * 3, "All 3 trials failed", 1),
        ([7, 7, 7, 7], "Trial 0 has the best loss, 7.", 2),
        ([1e300, -1e300, 0, 5e-324], "Trial 1 has the best loss, -1e+300", 3),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_degenerate_studies_still_read(values, said, pictures, tmp_path):
    page = page_of(study_of(values), tmp_path)
    assert said in " ".join(page.texts("p")[1:3])
    assert page.tags.count("svg") == pictures


def test_findings_of_the_users_own_shape_are_left_out(tmp_path):
    study = study_of([2, 1], direction="maximize")
    study.conclude(["anything"])
    x, rule = study.best.params.values()
    opening = [f"Use x = {x:.4g}, rule = {rule}.", "Trial 0 has the best value, 2."]
    assert page_of(study, tmp_path).texts("p")[1:3] == opening


def test_a_winner_at_the_end_of_its_range_is_pointed_out(tmp_path):
    study = study_of([], {"edge": tuner.Real(1e-3, 1, log=True), "inside": tuner.Int(1, 9)})
    study.add({"edge": 1.0, "inside": 2}, 0.0)
    assert {"0.001 to 1, log; best at its end", "1 to 9"} <= set(page_of(study, tmp_path).texts())


def test_a_notebook_gets_an_element_and_not_a_document():
    study = study_of([2, 1])
    tags = Parsed(study._repr_html_()).tags
    assert tags[0] == "article" and "body" not in tags and "svg" in tags
    assert study_html(study) == study._repr_html_()


def test_an_unusable_path_is_refused(tmp_path):
    with pytest.raises(tuner.InputError, match="Give a path"):
        write_report(study_of([]))
    with pytest.raises(tuner.InputError, match="cannot be written"):
        write_report(study_of([]), tmp_path)


def test_the_command_rebuilds_the_same_report_from_the_journal(tmp_path, capsys):
    with study_of([3, 1, 2, 5], name="taxi", store=tmp_path) as study:
        first = write_report(study)
    written = first.read_bytes()
    (tmp_path / "file.toml").write_text('name = "taxi"')
    for named in ([], ["taxi"], [str(tmp_path / "file.toml")]):
        first.unlink()
        assert main(["report", *named, "--store", str(tmp_path), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["report"] == str(first)
        assert first.read_bytes() == written
    assert main(["report", "taxy", "--store", str(tmp_path)]) == 2
    assert "Did you mean 'taxi'" in capsys.readouterr().err


@pytest.mark.slow
def test_two_thousand_trials_on_a_million_rounds_stay_under_ten_megabytes(tmp_path):
    from benchmarks.report import large_study

    assert write_report(large_study(), tmp_path / "out.html").stat().st_size < 10e6
