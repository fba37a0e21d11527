import math
import pickle
from functools import partial

import hyperopt
import numpy as np
import pytest
from hyperopt import hp

import tuner
from tuner.errors import InputError
from tuner.hyperopt_bridge import log_trials

SQUARE = {"x": hp.uniform("x", 0, 1), "y": hp.normal("y", 0, 1)}


def bowl(point):
    return (point["x"] - 0.3) ** 2 + (point["y"] - 1) ** 2


def fmin(loss, space, budget, *, algo=None, seed=0, **options):
    rstate = np.random.default_rng(seed)
    return hyperopt.fmin(
        loss, space, algo or tuner.suggest, budget, rstate=rstate, verbose=False, **options
    )


@pytest.mark.parametrize("queue", [1, 4])
def test_fmin_finds_the_minimum(queue):
    trials = hyperopt.Trials()
    assert bowl(fmin(bowl, SQUARE, 28, trials=trials, max_queue_len=queue)) < 1e-3
    assert len(trials) == 28
    assert {"centre", "sobol", "gp"} <= {misc["tuner"]["origin"] for misc in trials.miscs}


def test_fmin_returns_raw_values_and_stops_when_the_space_is_exhausted(capsys):
    space = [hp.choice("w", [4, 8, 16]), hp.quniform("q", 1, 10, 4)]
    seen = []
    found = fmin(lambda point: seen.append(point) or abs(point[0] - 8) + point[1], space, 20)
    assert found == {"w": 1, "q": 0.0}
    assert len(seen) == len(set(seen)) == 9
    said = capsys.readouterr().err
    assert said.count("outside the bounds") == said.count("exhausted") == 1


def test_saved_trials_go_on_as_an_unbroken_search_would():
    whole, part = hyperopt.Trials(), hyperopt.Trials()
    fmin(bowl, SQUARE, 14, trials=whole)
    fmin(bowl, SQUARE, 9, trials=part)
    part = pickle.loads(pickle.dumps(part))
    fmin(bowl, SQUARE, 14, trials=part, seed=5)
    assert part.vals == whole.vals


def test_it_learns_from_trials_that_tpe_made():
    trials = hyperopt.Trials()
    before = bowl(fmin(bowl, SQUARE, 25, trials=trials, algo=hyperopt.tpe.suggest))
    assert bowl(fmin(bowl, SQUARE, 30, trials=trials)) < before / 10


def test_saved_trials_go_on_in_a_space_that_has_gained_a_parameter(capsys):
    trials = hyperopt.Trials()
    fmin(lambda point: 9.0, {"x": SQUARE["x"]}, 3, trials=trials)
    fmin(bowl, SQUARE, 6, trials=trials)
    assert capsys.readouterr().err.count("left out") == 1
    logged = log_trials(trials, SQUARE, store=None).trials
    assert [trial.value for trial in logged] == trials.losses()[3:]


def test_logging_with_the_arguments_swapped_is_refused():
    with pytest.raises(InputError, match="then the space"):
        log_trials(SQUARE, hyperopt.Trials(), store=None)


def test_points_to_evaluate_come_first_even_out_of_bounds():
    space = hp.choice("c", [hp.loguniform("x", -2, 0), hp.uniform("y", 1, 2)])
    seen = []
    points = [{"c": 0, "x": 0.0}, {"c": 1, "y": 50.0}]
    fmin(lambda v: seen.append(v) or v, space, 10, points_to_evaluate=points)
    assert seen[:2] == [0.0, 50.0]
    assert all(math.exp(-2) <= value <= 2 for value in seen[2:])


@pytest.mark.parametrize("failure", ["nan", "status", "raise"])
def test_each_kind_of_failure_is_learnt(failure):
    seen = []

    def loss(x):
        seen.append(x)
        if x > 0.7 and failure == "raise":
            raise ValueError("too far")
        return -x if x <= 0.7 else math.nan if failure == "nan" else {"status": "fail"}

    fmin(loss, hp.uniform("x", 0, 1), 20, catch_eval_exceptions=True)
    assert max(x for x in seen if x <= 0.7) > 0.695
    assert sum(x > 0.75 for x in seen) <= 4


def test_another_sampler_is_chosen_with_partial():
    trials = hyperopt.Trials()
    fmin(bowl, SQUARE, 5, trials=trials, algo=partial(tuner.suggest, sampler="sobol"))
    assert {misc["tuner"]["origin"] for misc in trials.miscs} == {"sobol"}


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_minimize_takes_a_hyperopt_space_and_shows_real_values(sampler):
    space = {"w": hp.choice("w", [4, 8, 16]), "n": hp.uniformint("n", 1, 2)}
    study = tuner.minimize(
        lambda p: abs(p["w"] - 8) + len(range(p["n"])), space, trials=6, store=None, sampler=sampler
    )
    assert study.best.params == {"w": 8, "n": 1}


def test_logging_a_search_records_real_values_and_failures_once(tmp_path):
    def loss(w):
        return {"status": "ok", "loss": abs(w - 8), "size": 2 * w} if w < 16 else math.nan

    space, trials = hp.choice("w", [4, 8, 16]), hyperopt.Trials()
    for budget in (2, 3, 3):
        fmin(loss, space, budget, trials=trials)
        study = log_trials(trials, space, name="search", store=tmp_path)
    recorded = {t.params["w"]: (t.state, t.value, t.metrics.get("size")) for t in study.trials}
    assert len(study.trials) == 3
    assert recorded == {4: ("complete", 4, 8), 8: ("complete", 0, 16), 16: ("failed", None, None)}
