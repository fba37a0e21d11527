import csv
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tuner
from tests.study.helpers import SPACE, Nearby, bowl, search
from tuner.cli.main import main
from tuner.study import Exhausted


def study_of(space=SPACE, **options):
    return tuner.Study(space, **{"store": None, "sampler": "random", **options})


def test_a_told_trial_is_updated_in_place_and_the_lowest_is_best():
    study = study_of()
    first, second = study.ask(), study.ask()
    assert [trial.state for trial in study.trials] == ["running", "running"]
    study.tell(second, 1.0)
    study.tell(first.number, 2.0)
    assert (first.state, first.value) == ("complete", 2.0)
    assert study.best is second


def test_maximize_keeps_values_as_given():
    study = tuner.maximize(bowl, SPACE, 8, store=None, sampler="random", progress=False)
    assert study.best.value == max(trial.params["x"] ** 2 for trial in study.trials)


def test_defaults_and_then_starts_come_first_and_only_once():
    space = {"x": tuner.Real(-1, 1, default=0.25), "n": tuner.Int(1, 9, default=2)}
    study = search(space=space, starts=[{"n": 7}, {"x": 0.25}], trials=3)
    assert [(trial.params, trial.origin) for trial in study.trials[:2]] == [
        ({"x": 0.25, "n": 2}, "default"),
        ({"x": 0.25, "n": 7}, "start"),
    ]
    assert study.trials[2].origin == "nearby"


@pytest.mark.parametrize(
    ("given", "value", "metrics", "stderr"),
    [
        (np.float32(0.5), 0.5, {}, None),
        (np.array([3]), 3.0, {}, None),
        ((0.5, 0.1), 0.5, {}, 0.1),
        ({"loss": 1, "seconds": 2, "stderr": 0.5, "model": object()}, 1.0, {"seconds": 2}, 0.5),
        ({"accuracy": 0.9}, 0.9, {"accuracy": 0.9}, None),
        ({"loss": 2.0, "status": "ok"}, 2.0, {}, None),
        (tuner.Result(1.0, {"a": math.inf}, math.nan), 1.0, {"a": math.inf}, None),
    ],
)
def test_results_come_in_many_forms(given, value, metrics, stderr):
    study = study_of()
    trial = study.tell(study.ask(), given)
    assert trial.state == "complete"
    assert (trial.value, trial.metrics, trial.stderr) == (value, metrics, stderr)


@pytest.mark.parametrize("given", ["0.5", [1, 2, 3], {"a": 1, "b": 2}, (1.0, -1.0), 1j])
def test_a_slip_in_tell_is_refused_and_the_trial_can_still_be_told(given):
    study = study_of()
    trial = study.ask()
    with pytest.raises(tuner.InputError, match="objective gave"):
        study.tell(trial, given)
    assert study.tell(trial, 1.0).state == "complete"


def test_a_trial_is_told_once_and_only_to_its_own_study():
    study, other = study_of(), study_of(seed=1)
    trial = study.ask()
    with pytest.raises(tuner.InputError, match="not trial 0"):
        study.tell(other.ask(), 1.0)
    study.tell(trial, 1.0)
    with pytest.raises(tuner.InputError, match="already complete"):
        study.tell(trial, 0.0)
    assert study.best.value == 1.0


def test_editing_the_params_of_an_asked_trial_does_not_edit_the_record():
    study = study_of()
    trial = study.ask()
    asked = dict(trial.params)
    study.tell(trial, trial.params.pop("x"))
    assert study.best.params == asked


def test_added_results_count_and_are_checked():
    study = study_of()
    study.add({"x": 0.0, "n": 3}, -1.0)
    with pytest.raises(tuner.InputError, match="'x'"):
        study.add({"x": 7.0, "n": 3}, -2.0)
    study.optimize(bowl, 3, progress=False)
    assert [trial.origin for trial in study.trials] == ["added", "random", "random"]
    assert study.best.number == 0


def test_limits_decide_the_best_and_a_missing_metric_is_named(capsys):
    def objective(params):
        return {"loss": params["x"], "cost": -params["x"]}

    study = search(objective, sampler="random", trials=20, limits={"cost": 0.0})
    assert study.best.value == min(t.value for t in study.trials if t.params["x"] >= 0)
    search(objective, limits={"cost": -5.0})
    assert "No trial keeps the limits" in capsys.readouterr().err
    assert "'cost'" in search(limits={"cost": 0.0}, trials=1).trials[0].error


def test_several_objectives_give_the_front_that_brute_force_does():
    def objective(params):
        return params["x"], params["n"] - params["x"]

    study = search(objective, sampler="random", trials=30, objectives=["a", "b"])
    points = [objective(trial.params) for trial in study.trials]
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    assert [(t.metrics["a"], t.metrics["b"]) for t in study.pareto] == sorted(front)


def test_asking_an_exhausted_space_says_so():
    study = study_of({"n": tuner.Int(1, 3)})
    assert sorted(trial.params["n"] for trial in study.ask_many(5)) == [1, 2, 3]
    with pytest.raises(Exhausted, match="exhausted"):
        study.ask()


def test_threads_may_share_a_study(tmp_path):
    def work(_):
        trial = study.ask()
        study.tell(trial, bowl(trial.params))

    with study_of(store=tmp_path, name="s") as study, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(80)))
    stored = tuner.Study.open("s", tmp_path).trials
    assert [trial.value for trial in stored] == [bowl(trial.params) for trial in study.trials]
    assert len(stored) == 80


def test_the_users_random_generators_are_untouched(tmp_path):
    before = random.getstate(), np.random.get_state()[1].tolist()
    search(store=tmp_path, sampler="random", workers=2)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_a_verdict_stands_until_another_trial_ends(tmp_path):
    search(name="s", store=tmp_path).conclude({"best": np.float64(1.5)})
    assert search(name="s", store=tmp_path).findings == {"best": 1.5}
    assert search(name="s", store=tmp_path, trials=7).findings is None


def test_no_store_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = search(name="a")
    study.conclude({"verdict": "fine"})
    assert study.findings == {"verdict": "fine"}
    assert (study.folder, study.link, list(tmp_path.iterdir())) == (None, None, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials = 0"),
        ({"trials": 2.5}, "whole number"),
        ({"workers": -1}, "workers"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"sed": 2}, "Did you mean 'seed'"),
        ({"seed": -1}, "seed"),
        ({"trial_timeout": math.nan}, "positive number"),
        ({"executor": 4}, "use workers"),
        ({"name": "a\nb"}, "printable"),
        ({"name": "n" * 500}, "at most 200"),
        ({"starts": [{"y": 1}]}, "no parameter 'y'"),
        ({"edited": "yes"}, "afresh"),
        ({"warm_start": "nothing"}, "neither a study"),
        ({"prune": True, "objectives": ["a", "b"]}, "several objectives"),
        ({"objective": SPACE, "space": bowl}, "the space comes after it"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(tuner.InputError, match=message):
        search(store=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_warm_start_takes_the_results_that_fit_and_keeps_them_when_resumed(tmp_path):
    class Recording(Nearby):
        def suggest(self, space, goal, trials, count, seed, prior=()):
            self.prior = sorted(trial.params["x"] for trial in prior)
            return super().suggest(space, goal, trials, count, seed, prior)

    earlier = search(name="earlier", store=tmp_path, sampler="random", trials=12)
    fitting = sorted(t.params["x"] for t in earlier.trials if t.params["x"] >= 0)
    narrower, sampler = {"x": tuner.Real(0, 1)}, Recording()
    for source in ("earlier", [earlier]):
        study = search(space=narrower, store=tmp_path, sampler=sampler, warm_start=source)
        assert (sampler.prior, len(study.trials)) == (fitting, 6)
    options = {"space": narrower, "name": "b", "store": tmp_path, "warm_start": "earlier"}
    search(sampler=sampler, trials=1, **options)
    search(name="earlier", store=tmp_path, sampler="random", trials=30)
    search(sampler=sampler, trials=2, **options)
    assert sampler.prior == fitting


def test_trials_as_a_frame_and_as_csv_in_which_a_formula_stays_text(tmp_path, capsys):
    space = {"x": tuner.Real(-1, -0.5), "=cmd": "=1+1", "shape": tuner.Choice([(1, 2)])}
    study = search(lambda p: {"loss": p["x"], "m": 2}, space, 3, name="s", store=tmp_path)
    frame = study.to_frame()
    assert frame["value"].tolist() == frame["params.x"].tolist() != []
    study.to_csv(tmp_path / "a.csv")
    arguments = ["list", "s", "--store", str(tmp_path), "--csv", str(tmp_path / "b.csv"), "--json"]
    assert main(arguments) == 0
    assert len(json.loads(capsys.readouterr().out)["trials"]) == 3
    text = (tmp_path / "a.csv").read_text()
    assert text == (tmp_path / "b.csv").read_text()
    rows = list(csv.DictReader(text.splitlines()))
    assert {row["params.=cmd"] for row in rows} == {"'=1+1"}
    assert [float(row["value"]) for row in rows] == frame["value"].tolist()


def test_list_shows_every_version_and_survives_a_damaged_journal(tmp_path, capsys):
    best = [search(name="a", store=tmp_path, seed=seed).best.value for seed in (0, 1)]
    broken = search(name="b", store=tmp_path).folder / "journal.jsonl"
    broken.write_text("?\n" + broken.read_text())
    assert main(["list", "--store", str(tmp_path), "--json"]) == 0
    out, err = capsys.readouterr()
    listed = [(s["version"], s["complete"], s["best"]["value"]) for s in json.loads(out)["studies"]]
    assert listed == [(1, 6, best[0]), (2, 6, best[1])]
    assert "line 1" in err
    assert main(["list", "aa", "--store", str(tmp_path)]) == 2
    assert "Did you mean 'a'" in capsys.readouterr().err
