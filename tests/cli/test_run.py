import json
from pathlib import Path

import pytest

import oco_core
from tests.cli.running import daily_load, tuner, write_trace

STUDY = """
trials = 3
[problem]
kind = "tracking"
trace = "load.csv"
column = "value"
switching_cost = 10.0
[algorithm]
kind = "mpc"
lookahead = { low = 1, high = 12 }
[predictor]
kind = "ewma"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_trace(tmp_path / "load.csv", daily_load())
    (tmp_path / "study.toml").write_text(STUDY)


def test_the_main_job_gives_a_verdict_a_controller_and_a_report():
    job = ("run", "load.csv", "--column", "value", "--switching-cost", 10, "--trials", 8)
    result = tuner(*job, "--json").json
    assert (result["complete"], result["failed"]) == (8, 0)
    held_out = result["held_out"]
    assert held_out["optimum"] < held_out["tuned"] < held_out["static"]
    assert {"default", "lookahead_1", "least_squares"} < set(held_out)
    assert "uning" in Path(result["report"]).read_text(encoding="utf-8")
    controller = oco_core.Controller.load(result["controller"])
    assert controller.rounds == 480
    assert controller.decision == pytest.approx(100, abs=20)

    again = tuner(*job)
    assert "Resuming" in again.err
    assert "offline optimum" in again.out
    assert result["verdict"].split(".")[0] in again.out


def test_the_summary_says_how_many_trials_were_cheap_looks():
    Path("study.toml").write_text("looks = { count = 4, share = 0.25 }" + STUDY)
    assert "6 complete; cheap looks among them: 4" in tuner("run", "study.toml").out


def test_more_trials_go_on_as_an_unbroken_run_would():
    tuner("run", "study.toml", "--trials", 4, "--store", "broken")
    resumed = tuner("run", "study.toml", "--trials", 9, "--store", "broken", "--json").json
    unbroken = tuner("run", "study.toml", "--trials", 9, "--store", "whole", "--json").json
    assert resumed["best"] == unbroken["best"]


def test_a_renamed_trace_resumes_and_a_changed_one_does_not():
    first = tuner("run", "study.toml", "--json").json["controller"]
    Path("load.csv").rename("moved.csv")
    Path("study.toml").write_text(STUDY.replace("load.csv", "moved.csv").replace("10.0", "10"))
    assert tuner("run", "study.toml", "--json").json["controller"] == first
    write_trace(Path("moved.csv"), daily_load(seed=1))
    assert tuner("run", "study.toml", "--json").json["controller"] != first


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("switching_cost", "swiching_cost", "Did you mean 'switching_cost'"),
        ("lookahead", "lookahed", "Did you mean 'lookahead'"),
        ("[predictor]", "[predictr]", "Did you mean 'predictor'"),
        ("trials", "trails", "Did you mean 'trials'"),
        ("trials = 3", "trials = 0", "trials"),
        ("trials = 3", "trials = true", "trials"),
        ("trials = 3", "format = 2", "Upgrade"),
        ("trials = 3", 'sampler = "gpp"', "gpp"),
        ("trials = 3", 'device = "gpu"', "gpu"),
        ("trials = 3", 'device = "mps"', "no float64"),
        ("trials = 3", 'device = "mps:0"', "no float64"),
        ("trials = 3", 'device = "meta"', 'Write "cpu"'),
        ("trials = 3", "limits = { regrett = 1 }", "Did you mean 'regret'"),
        ("load.csv", "lost.csv", "lost.csv"),
        ('"value"', '"valeu"', "valeu"),
        ("low = 1, high = 12", "low = 12, high = 1", "lookahead"),
        ("low = 1, high = 12", "low = 0, high = 12", "at least 1"),
        ("low = 1, high = 12", "low = 1, high = 1000000", "at most"),
        ("low = 1, high = 12", "low = 1.5, high = 12", "lookahead"),
        ("low = 1, high = 12", "low = 1, hihg = 12", "Did you mean 'high'"),
        ("{ low = 1, high = 12 }", '"far"', "whole number"),
        ('"mpc"', '"mcp"', "mcp"),
        ('"mpc"', "[]", "kind"),
        ('"mpc"', '"rhgd"', "quadratic"),
        ('"ewma"', '"supplied"', "[forecast]"),
        ('"tracking"', '"traking"', "Did you mean 'tracking'"),
        ('"ewma"', '"ewma"\nseed = 1', "above the first table"),
        ('"ewma"', '"ewma"\nrate = 1' + "0" * 310, "at most 1"),
        ("10.0", "10.0\nK = [2.0]", "K with 2.0"),
        ("10.0", "10.0\ninitial = [0, 1]", "has 2 entries"),
        ("10.0", "10.0\nupper = nan", "upper"),
        ("10.0", "-1.0", "switching_cost"),
        ("10.0", "nan", "switching_cost"),
        ("10.0", "10,0", "line 7"),
        ("10.0", "10.0\nK = [[0.0]]", "rank"),
        ("10.0", "10.0\nK = [[1.0], [2.0]]", "K has 2 rows"),
        ("10.0", "10.0\nwarm_up = 400", "too short"),
        ("10.0", "10.0\nheld_out = 0.001", "too short"),
        ("10.0", "10.0\nlower = 5\ninitial = 0", "initial"),
        ("10.0", '10.0\ntune_on = "forecast-error"', "cannot be searched"),
    ],
)
def test_bad_input_gets_one_message_before_any_trial(old, new, said):
    Path("study.toml").write_text(STUDY.replace(old, new))
    done = tuner("run", "study.toml")
    assert (done.code, done.out) == (2, "")
    assert said in done.err
    assert len(done.err.strip().splitlines()) == 1
    assert not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["lost.toml"], "lost.toml"),
        (["lost.csv", "--switching-cost", 1], "lost.csv"),
        (["load.csv"], "--switching-cost"),
        (["short.csv", "--switching-cost", 1], "too short"),
        (["two.csv", "--switching-cost", 1], "--column"),
    ],
)
def test_bad_arguments_get_one_message(arguments, said):
    write_trace(Path("short.csv"), daily_load(12))
    Path("two.csv").write_text("a,b\n" + "".join(f"{y},{y / 2}\n" for y in daily_load()))
    done = tuner("run", *arguments)
    assert done.code == 2
    assert said in done.err


def test_a_file_of_the_wrong_kind_or_place_is_named():
    assert tuner("run", "study.toml").code == 0
    Path("folder").mkdir()
    for arguments, said in [
        (["inspect", "study.toml"], "is a study file"),
        (["list", "study", "--csv", "folder"], "--csv folder"),
    ]:
        done = tuner(*arguments)
        assert (done.code, said in done.err) == (2, True)


def test_a_baseline_that_the_verdict_prefers_has_its_path_printed():
    Path("study.toml").write_text(STUDY.replace('"ewma"', '"last-value"'))
    result = tuner("run", "study.toml", "--json").json
    assert "so prefer it" in " ".join(result["remarks"])
    assert oco_core.Controller.load(result["baseline"]).predictor.kind != "last-value"
    assert result["baseline"] in tuner("run", "study.toml").out


def test_a_study_file_saved_by_windows_is_the_same_study():
    first = tuner("run", "study.toml", "--json").json
    Path("study.toml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    assert tuner("run", "study.toml", "--json").json["controller"] == first["controller"]


def test_a_function_that_prints_and_sometimes_crashes_is_maximised():
    Path("helper.py").write_text("PEAK = 0.3\n")
    Path("train.py").write_text(
        "import os\nfrom helper import PEAK\nprint('loading')\n"
        "def score(p):\n"
        "    print('training')\n"
        "    if p['x'] > 0.75: os._exit(1)\n"
        "    return -(p['x'] - PEAK) ** 2\n"
    )
    Path("own.toml").write_text(
        'direction = "maximize"\ntrials = 12\n[objective]\nfunction = "train.py:score"\n'
        "[space]\nx = { low = 0.0, high = 1.0, default = 0.9 }\n"
    )
    done = tuner("run", "own.toml", "--json")
    result = json.loads(done.out)
    assert result["failed"] >= 1
    assert result["best"]["params"]["x"] == pytest.approx(0.3, abs=0.05)


def test_infinite_bounds_and_whole_numbers_typed_as_reals_change_nothing():
    usual = tuner("simulate", "study.toml", "--json").json
    typed = STUDY.replace("10.0", "10.0\nlower = -inf\nupper = [inf]")
    Path("study.toml").write_text(typed.replace("low = 1, high = 12", "low = 1.0, high = 12.0"))
    assert tuner("simulate", "study.toml", "--json", "--save", "c.json").json == usual
    assert oco_core.Controller.load("c.json").step(100.0) == pytest.approx(100, abs=30)


def test_the_trace_option_replaces_generated_data():
    study = Path(__file__).parents[2] / "studies" / "quickstart.toml"
    assert tuner("simulate", study, "--trace", "load.csv", "--json").json["rounds"] == 480


def test_the_trace_option_keeps_a_noise_model_that_is_fitted_to_the_trace():
    Path("study.toml").write_text(STUDY + '[noise]\nkind = "fitted"\nscenarios = 2\n')
    assert tuner("run", "study.toml", "--trace", "load.csv", "--json").json["noise"]["season"] == 24


@pytest.mark.slow
def test_the_main_job_runs_on_the_taxi_trace(shared_data):
    trace = shared_data / "nab_nyc_taxi.csv"
    result = tuner("run", trace, "--column", "value", "--switching-cost", 2000, "--json").json
    assert result["complete"] == 60
    assert result["held_out"]["tuned"] < result["held_out"]["lookahead_1"]
