import io
import itertools
import math
import time

import pytest

import tuner
from tests.study.helpers import Nearby, bowl, search, sequence
from tuner.execution.proposals import Looks


def raising():
    raise ZeroDivisionError("no rows")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda: math.nan, "nan"),
        (lambda: -math.inf, "-inf"),
        (lambda: -(10**400), "-inf"),
        (lambda: None, "None"),
        (lambda: "0.1", "not a number"),
        (lambda: {"status": "fail"}, "fail"),
        (raising, "ZeroDivisionError: no rows\n  in raising"),
    ],
)
def test_a_bad_trial_fails_with_its_cause_and_the_study_goes_on(bad, cause):
    numbers = iter(range(6))
    study = search(lambda params: bad() if next(numbers) == 3 else bowl(params))
    assert [trial.number for trial in study.trials if trial.state != "complete"] == [3]
    assert (study.trials[3].state, study.trials[3].value) == ("failed", None)
    assert cause in study.trials[3].error
    assert study.best.number != 3


def test_if_the_first_trials_all_fail_it_stops_and_a_mended_objective_goes_on(tmp_path):
    with pytest.raises(tuner.StudyError, match=r"(?s)first 8 trials all failed.*no rows"):
        search(lambda params: raising(), name="s", store=tmp_path, trials=50)
    with pytest.raises(tuner.StudyError, match=r"(?s)no complete trial.*no rows"):
        _ = tuner.Study.open("s", tmp_path).best
    study = search(name="s", store=tmp_path, trials=10)
    assert [trial.state for trial in study.trials] == ["complete"] * 10
    assert len(tuner.Study.open("s", tmp_path, version=1).trials) == 8


def test_a_budget_that_earlier_failures_used_up_is_explained(tmp_path, capsys):
    for explained in (False, True):
        search(lambda params: raising(), name="s", store=tmp_path, trials=2)
        assert ("ask for more trials" in capsys.readouterr().err) == explained


@pytest.mark.parametrize("options", [{}, {"workers": 3}])
def test_a_grid_is_tried_once_and_then_said_to_be_exhausted(capsys, options):
    space = {"a": tuner.Int(1, 3), "b": tuner.Choice(list("wxyz"))}
    study = search(lambda params: params["a"], space, 20, sampler="gp", **options)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(study.trials) == 12
    assert study.stopped == "exhausted"
    assert "exhausted" in capsys.readouterr().err


def test_a_time_budget_starts_no_trial_after_it():
    study = search(lambda params: time.sleep(0.02) or 1.0, trials=None, timeout=0.1)
    assert study.stopped == "time"
    assert 1 <= len(study.trials) <= 5


def test_stopping_early_is_opt_in():
    class Sure(Nearby):
        def converged(self, space, goal, trials):
            return len(trials) >= 4

    assert len(search(sampler=Sure(), trials=9).trials) == 9
    study = search(sampler=Sure(), trials=9, stop_early=True)
    assert (len(study.trials), study.stopped) == (4, "converged")


def test_an_objective_that_yields_may_return_more_and_a_nan_on_the_way_does_not_fail_it():
    def objective(params):
        yield math.nan if params["x"] < 0 else 2.0
        yield 1.0
        return {"loss": 0.5, "size": 3}

    study = search(objective, starts=[{"x": 1}, {"x": -1}], trials=2, prune=True)
    assert [(t.state, t.value, t.metrics, t.curve) for t in study.trials] == [
        ("complete", 0.5, {"size": 3}, [(1, 2.0), (2, 1.0)]),
        ("complete", 0.5, {"size": 3}, [(2, 1.0)]),
    ]


@pytest.mark.parametrize(("prune", "steps"), [(True, 3), (False, 10)])
def test_a_trial_that_has_diverged_fails_and_under_pruning_does_so_early(prune, steps):
    taken = []

    def objective(params):
        for step in range(10):
            taken.append(step)
            yield math.nan

    assert search(objective, trials=1, prune=prune).trials[0].state == "failed"
    assert len(taken) == steps


@pytest.mark.parametrize("steps", [range(10, 101, 10), range(9, 101), range(1, 101)])
def test_trials_are_compared_at_equal_steps_however_often_they_report(steps):
    def objective(params):
        for step in steps if params["x"] == 0 else range(1, 101, 1 if params["x"] < 0.9 else 20):
            yield {"step": step, "loss": params["x"] + 100 / step}

    starts = [{"x": x} for x in (0.1, 0.2, 0.3, 0.4, 0.0, 0.9)]
    *_, best, worst = search(objective, starts=starts, trials=6, prune=True).trials
    assert (best.state, best.value, best.metrics) == ("complete", 1.0, {})
    assert [step for step, _ in best.curve] == list(steps)
    assert (worst.state, worst.steps) == ("pruned", [1, 21])


def test_a_sparse_reporter_does_not_get_the_best_setting_pruned():
    def objective(params):
        for step in range(1, 101) if params["x"] == 0 else range(10, 101, 10):
            yield {"step": step, "loss": params["x"] + 1 / step}

    starts = [{"x": x} for x in (0.1, 0.2, 0.3, 0.4, 0.0)]
    assert search(objective, starts=starts, trials=5, prune=True).best.params["x"] == 0


def test_an_outage_halts_the_study_and_resuming_runs_its_trials_again(tmp_path):
    down = tmp_path / "down"

    def objective(params):
        if down.exists():
            raise ConnectionError("no data")
        if len(calls := list(tmp_path.glob("call*"))) == 4:
            down.touch()
        (tmp_path / f"call{len(calls)}").touch()
        return bowl(params)

    options = {"name": "s", "store": tmp_path, "trials": 60, "sampler": "random"}
    for _ in range(2):
        with pytest.raises(tuner.StudyError, match=r"(?s)last 8 trials failed.*no data"):
            search(objective, **options)
    down.unlink()
    study = search(objective, **options)
    assert sequence(study) == sequence(search(trials=60, sampler="random"))


def test_so_does_an_outage_near_the_end_of_a_study():
    calls = itertools.count()
    with pytest.raises(tuner.StudyError, match="last 6 trials failed"):
        search(lambda params: raising() if next(calls) >= 6 else 1, trials=12)


def test_many_failures_in_a_region_where_the_objective_fails_halt_nothing():
    starts = [{"x": 1}, *({"x": -1 / n} for n in range(1, 21))]
    study = search(lambda p: math.sqrt(p["x"]), starts=starts, trials=22, sampler="random")
    assert [trial.state for trial in study.trials[:21]] == ["complete"] + ["failed"] * 20


class Lanes:
    lanes = 4

    def __init__(self, bad=None):
        self.calls = []
        self.bad = bad

    def measure(self, settings, share=1.0):
        self.calls.append((len(settings), share))
        return [
            self.bad() if self.bad and params["x"] == 1 else tuner.Result(bowl(params) + share - 1)
            for params in settings
        ]


@pytest.mark.parametrize("bad", [raising, lambda: ZeroDivisionError("no rows")])
def test_a_failed_lane_spares_the_rest(bad):
    study = search(Lanes(bad), sampler="random", starts=[{"x": 0}, {"x": 1}])
    assert [trial.number for trial in study.trials if trial.state != "complete"] == [1]
    assert "no rows" in study.trials[1].error


def test_cheap_looks_count_by_their_cost_and_the_best_is_run_in_full():
    objective = Lanes()
    study = search(objective, sampler="random", trials=8, looks=Looks(10, 0.2), starts=[{"x": 1}])
    assert objective.calls == [(4, 0.2), (4, 0.2), (2, 0.2), (4, 1.0), (2, 1.0)]
    looks, full = study.trials[:10], study.trials[10:]
    best_look = min(looks, key=lambda trial: trial.value)
    assert [trial.params for trial in full[:2]] == [looks[0].params, best_look.params]
    assert [trial.origin for trial in full[1:3]] == ["promoted", "random"]
    assert study.best.share == 1
    with pytest.raises(tuner.InputError, match="use up all 2 trials"):
        search(objective, trials=2, looks=Looks(10, 0.2))
    with pytest.raises(tuner.InputError, match="measure"):
        search(looks=Looks(10, 0.2))


def test_a_batch_of_looks_that_opens_with_a_starting_setting_is_still_one_of_looks():
    starts = [{"x": x / 5} for x in range(5)]
    study = search(Lanes(), sampler="gp", trials=5, looks=Looks(12, 0.2), starts=starts)
    origins = {trial.origin for trial in study.trials[5:12]}
    assert "gp" in origins and "gp local" not in origins


def test_progress_off_a_terminal_is_a_plain_line_on_standard_error(capsys):
    study = search(name="s", trials=30, progress=True)
    line = f"s: 30 of 30 trials, best {study.best.value:.6g} (trial {study.best.number})\n"
    assert capsys.readouterr() == ("", line)


def test_progress_on_a_terminal_is_a_bar_with_the_best_so_far(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setenv("COLUMNS", "120")
    study = search(name="[/bold]", progress=True)
    assert "[/bold]" in screen.getvalue()
    assert "━" in screen.getvalue()
    assert f"best {study.best.value:.6g}" in screen.getvalue()
