"""The terminal and the report say the same of a study. tests/mirror/ holds MLflow to it too."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tuner
from tests.cli.running import tuner as command
from tests.report.studies import Parsed, dated_study, interrupt_after, study_of
from tuner.findings import told_apart
from tuner.report import study_html
from tuner.report.causes import causes_table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page(name, version=None):
    return Parsed(study_html(tuner.Study.open(name, version=version)))


def said(*arguments):
    return " ".join(command(*arguments).out.split())


def counts(errors):
    table = causes_table(study_of(map(RuntimeError, errors)).trials)
    return [int(row[0]) for row in table.rows]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (["HTTP 500"] * 9 + ["HTTP 401"] * 5 + ["HTTP 429"] * 3, [9, 5, 3]),
        (["503 Server Error", "404 Server Error", "it answered 500.", "it answered 502."], [1] * 4),
        (["[Errno 28] failed", "[Errno 13] failed", "exit code 1", "exit code 137"], [1] * 4),
        ([f"HTTP 500 after {at}.5 s, request {at}f3a9c21e" for at in range(9)], [9]),
        ([f"cannot allocate {size} MiB" for size in (20, 450, 512, 2048)], [4]),
        ([f"the loss is {value} at 0x7f{at}a" for at, value in enumerate((1e9, -3.5, 1e-9))], [3]),
    ],
)
def test_causes_are_told_apart_by_their_codes_and_not_by_their_quantities(errors, expected):
    assert counts(errors) == expected


def test_every_failure_is_counted_however_many_causes_there_are():
    assert counts(f"HTTP {code}" for code in range(400, 415)) == [1] * 15
    assert sum(counts(f"HTTP {code}" for code in range(400, 470))) == 70


@pytest.mark.parametrize(
    ("low", "high", "log"),
    [(0.9999, 0.999999, False), (0.9999, 0.999999, True), (1e6, 1e6 + 3, False)],
)
def test_a_best_in_a_narrow_range_is_told_from_its_neighbours_everywhere(low, high, log):
    Path("f.py").write_text("def f(p): return -p['x']")
    Path("s.toml").write_text(
        'trials = 4\nsampler = "sobol"\n[objective]\nfunction = "f.py:f"\n'
        f"[space]\nx = {{ low = {low}, high = {high}, log = {str(log).lower()} }}"
    )
    tuner.load("s.toml").run(isolate=False)
    best = tuner.Study.open("s").best.params["x"]
    listed = re.search(r"\(best\) \S+ (\S+)", said("list", "s"))[1]
    headline = re.search(r"Use x = (\S+)\.$", page("s").texts("p")[1])[1]
    cells = page("s").texts("td")
    name, shown, searched = cells[:3]
    for text in (listed, headline, shown):
        assert float(text.replace(",", "")) == pytest.approx(best, abs=(high - low) / 1000)
    assert [float(end.replace(",", "")) for end in re.findall(r"\d[\d,.]*\d", searched)] == [
        low,
        high,
    ]
    assert f"{name} {shown} {searched}" in said("run", "s.toml")


@pytest.mark.parametrize(
    ("value", "neighbours", "text"),
    [
        (0.99996, [], "0.99996"),
        (0.31234, [0.31231], "0.31234"),
        (0.123456, [0.5], "0.1235"),
        (0.1 + 0.2, [0.3], "0.3"),
        (2_422_625.3, [], "2,422,625"),
    ],
)
def test_a_value_has_no_more_digits_than_tell_it_apart(value, neighbours, text):
    assert told_apart(value, neighbours) == text


def test_trials_that_break_a_limit_are_marked_and_come_last():
    outcomes = [{"loss": loss, "size": size} for loss, size in [(5, 0), (1, 1.00001), (4, 0)]]
    study_of(outcomes, limits={"size": 1}, name="s", store=".").close()
    cells = page("s").texts("td")[-15:]
    assert (cells[::5], cells[-3]) == (["2", "0", "1 (infeasible)"], "1.00001")
    assert "1 infeasible" in page("s").texts("p")[0]
    assert re.search(r"0 complete .* 1 infeasible .* 2 complete \(best\)", said("list", "s"))
    (listed,) = command("list", "--json").json["studies"]
    assert (listed["best"]["number"], listed["complete"], listed["infeasible"]) == (2, 3, 1)


def test_where_no_trial_keeps_the_limits_none_is_offered_as_the_best():
    study_of([{"loss": 1, "size": 9}] * 2, limits={"size": 1}, name="s", store=".").close()
    assert page("s").texts("p")[1].startswith("Loosen the limits")
    assert "none feasible" in said("list")


def test_an_interrupted_study_says_so_and_that_it_was_not_judged():
    task = tuner.load(dated_study())
    task.run(trials=3)
    assert command("list", "--json").json["studies"][0]["status"] == "finished"
    interrupt_after(task, 5)
    (listed,) = command("list", "--json").json["studies"]
    assert (listed["status"], listed["running"]) == ("interrupted", 0)
    unfinished = sum(trial.state == "running" for trial in tuner.Study.open("s").trials)
    assert listed["interrupted"] == unfinished > 0
    facts, *verdict = page("s").texts("p")[:5]
    assert f"{unfinished} interrupted" in facts and "running" not in facts
    assert verdict[0].startswith("Do not deploy yet: these trials have not been judged")
    assert "earlier verdict" in verdict[2]
    assert " ".join(verdict) in said("list", "s")


def test_a_trial_is_running_only_while_its_process_lives():
    script = "import tuner; s = tuner.Study({'x': tuner.Real(0, 1)}, name='s', sampler='random')"
    script += "; s.ask_many(6); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        assert "6 running" in page("s").texts("p")[0]
        process.kill()
    assert "6 interrupted" in page("s").texts("p")[0]


def test_a_trial_that_waits_to_be_retried_is_not_called_interrupted():
    study_of([1, 2], name="s", store=".").close()
    command("retry", "s", 0)
    assert [t["mark"] for t in command("list", "s", "--json").json["trials"]] == [
        "queued",
        "complete",
    ]


def test_a_version_is_superseded_until_it_is_run_again():
    def statuses():
        return [study["status"] for study in command("list", "--json").json["studies"]]

    for cost in (10, 20):
        tuner.load(dated_study(cost)).run(trials=1, report=False)
    report = command("report", "s", "--version", 1, "--json").json["report"]
    assert statuses() == ["superseded", "finished"]
    opening = Parsed(Path(report).read_text(encoding="utf-8")).texts("p")[1:3]
    assert (
        opening[0].startswith("See version 2") and ": problem.switching_cost was 10" in opening[1]
    )
    tuner.load(dated_study(10)).run(trials=1, report=False)
    assert statuses() == ["finished", "superseded"]


def test_the_page_of_an_earlier_version_stops_saying_what_to_deploy():
    first, second = (tuner.load(dated_study(cost)).run(trials=1).folder for cost in (10, 20))
    pages = [Parsed((f / "report.html").read_text(encoding="utf-8")) for f in (first, second)]
    assert [page.texts("p")[1].split()[0] for page in pages] == ["See", "Deploy"]
    assert tuner.Study.open("s").folder == second


def test_a_failure_in_a_worker_names_the_users_file():
    Path("f.py").write_text("def f(p):\n    return 1 / p['x']")
    Path("s.toml").write_text('[objective]\nfunction = "f.py:f"\n[space]\nx = [0, 1]')
    study = tuner.load("s.toml").run(None, trials=2)
    (error,) = (trial.error for trial in study.trials if trial.error)
    assert error.endswith("f.py, line 2)")


@pytest.mark.parametrize("closed", [True, False])
def test_under_noise_nothing_shows_the_luckiest_draw_as_the_best(closed):
    study = study_of([], {"x": tuner.Real(-1, 1)}, noisy=True, name="s", store=".")
    for x, noise in zip(np.linspace(-1, 1, 21), np.resize([0.1, -0.1], 21), strict=True):
        study.add({"x": x}, x**2 + noise - 0.3 * np.isclose(x, 0.5))
    if closed:
        study.close()
    best, luckiest = study.best, min(study.trials, key=lambda trial: trial.value)
    assert best.number != luckiest.number
    listed = command("list", "--json").json["studies"][0]["best"]
    assert (listed["number"], listed["value"]) == (best.number, pytest.approx(best.value))
    assert page("s").texts("td")[-30] == str(best.number)
    study.close()


def test_an_operators_page_has_dates_and_explains_its_terms_or_drops_them():
    study = tuner.load(dated_study()).run(trials=3)
    shown, printed = page("s"), command("run", "s.toml", "--trials", 3).out
    assert re.fullmatch(r"Deploy .* saved as controller\.json\.", shown.texts("p")[1])
    assert {"held-out data", "round", "offline optimum", "competitive ratio"} < {*shown.texts("dt")}
    assert len(shown.texts("dt")) == len({*shown.texts("dt")})
    assert not re.search(r"regret|\bK\b|V\(", " ".join([*shown.texts(), printed]))
    for key in ("decisions", "cumulative_excess"):
        axes = study.figures()[key].axes[0]
        first, *_, last = axes.lines[0].get_xdata()
        # The last quarter of 480 hours from 1 March.
        assert (f"{first:%d %H}", f"{last:%d %H}") == ("16 00", "20 23")
        assert axes.get_xlabel() == "16 Mar 2024 to 20 Mar 2024"


def test_a_users_own_names_are_not_explained_as_our_terms():
    study = study_of([2, 1], {"rounds": tuner.Int(1, 9), "lookahead": tuner.Int(1, 9)})
    assert {*Parsed(study_html(study)).texts("dt")} <= {"surrogate"}


def test_regret_is_explained_where_it_is_the_goal():
    problem = {"kind": "online-lp", "rounds": 40}
    study = tuner.load({"problem": problem, "trials": 1}).run(store=None)
    assert {"regret", "violation", "best fixed action"} < {*Parsed(study_html(study)).texts("dt")}
