"""Constraints between parameters: what they mean, and that every sampler keeps them."""

import itertools
import math

import numpy as np
import pytest
from hyperopt import hp
from scipy import stats

import tuner
from tuner import Choice, Int, Real
from tuner.compare.contenders import Contenders
from tuner.samplers import SAMPLERS, Proposal, Sampler
from tuner.space import as_space
from tuner.studyfile.document import StudyFile

UNIT = Real(0, 1)
WEIGHTS = dict.fromkeys("abcde", UNIT)
BUDGET = {"text": "a + b + c + d + e <= 1", "function": lambda p: sum(p.values()) <= 1}


def run(loss, space, trials, constraints, **keys):
    keys = {"store": None, "progress": False, **keys}
    return tuner.minimize(loss, space, trials, constraints=constraints, **keys)


def draws(space, count):
    codes = space.draw(np.random.default_rng(0).random((count, len(space.names))))
    return [space.decode(row) for row in codes]


def distance_to(target):
    return lambda p: sum((p[name] - at) ** 2 for name, at in zip("abcde", target, strict=True))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("form", BUDGET)
def test_five_weights_never_sum_to_more_than_one(sampler, form):
    trials = 12 if sampler == "botorch" else 30
    study = run(distance_to([0.5] * 5), WEIGHTS, trials, [BUDGET[form]], sampler=sampler)
    assert len({tuple(t.params.values()) for t in study.trials if t.scored}) == trials
    assert max(sum(trial.params.values()) for trial in study.trials) <= 1


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("target", "least"),
    [
        ([0.5, 0.4, 0.3, 0.2, 0.1], 5 * 0.1**2),  # On the face: each weight gives up 0.1.
        ([0.9, 0.7, -0.1, -0.1, -0.1], 2 * 0.3**2 + 3 * 0.1**2),  # On an edge.
        ([0.2, 0.1, 0.05, 0.15, 0.1], 0),  # Inside.
    ],
)
def test_an_optimum_is_found_on_the_boundary_as_well_as_inside(target, least, seed):
    study = run(distance_to(target), WEIGHTS, 30, BUDGET["text"], seed=seed)
    assert study.best.value == pytest.approx(least, abs=2e-3)  # Random search is 0.03 or more off.


def test_an_optimum_on_a_curved_boundary_is_found_through_a_function():
    def outside_the_disc(p):
        return math.hypot(p["a"], p["b"]) >= 0.7

    study = run(
        lambda p: (p["a"] - 0.3) ** 2 + (p["b"] - 0.4) ** 2,
        dict.fromkeys("ab", UNIT),
        20,
        outside_the_disc,
    )
    assert all(outside_the_disc(trial.params) for trial in study.trials)
    assert study.best.value == pytest.approx(0.2**2, abs=1e-4)


@pytest.mark.parametrize("sampler", ["gp", "tpe", "random"])
def test_an_ordered_pair_of_integers_is_tried_once_each_and_then_exhausted(sampler):
    space = dict.fromkeys(["low", "high"], Int(1, 5))
    study = run(lambda p: p["high"] - p["low"], space, 30, ["low < high"], sampler=sampler)
    tried = sorted((trial.params["low"], trial.params["high"]) for trial in study.trials)
    assert (tried, study.stopped) == (list(itertools.combinations(range(1, 6), 2)), "exhausted")


def test_a_few_feasible_settings_in_a_huge_grid_are_exhausted_too():
    study = run(lambda p: p["a"] - p["b"], dict.fromkeys("ab", Int(0, 10**5)), 9, "a + b <= 2")
    assert (len(study.trials), study.stopped) == (6, "exhausted")


@pytest.mark.parametrize("count", [3, 12])
def test_draws_are_uniform_in_a_simplex_however_small(count):
    names = [f"w{k}" for k in range(count)]
    space = as_space({**dict.fromkeys(names, UNIT), "free": UNIT}, " + ".join(names) + " <= 1")
    drawn = draws(space, 300)
    sums, first = [sum(p[name] for name in names) for p in drawn], [p["w0"] for p in drawn]
    assert stats.kstest(sums, stats.beta(count, 1).cdf).statistic < 0.15
    assert stats.kstest(first, stats.beta(1, count).cdf).statistic < 0.15
    assert stats.kstest([p["free"] for p in drawn], "uniform").statistic < 0.1


def test_a_thin_region_away_from_every_corner_is_found():
    text = ["0.999 <= a + b + c <= 1", "abs(d - 0.37) < 1e-3", "abs(e - 2 * d) < 1e-3"]
    drawn = draws(as_space(WEIGHTS, text), 50)
    assert all(0.999 <= p["a"] + p["b"] + p["c"] <= 1 and abs(p["e"] - 0.74) < 3e-3 for p in drawn)
    assert np.ptp([p["a"] for p in drawn]) > 0.5


@pytest.mark.parametrize("form", ["text", "function"])
def test_a_constraint_binds_only_its_own_branch_which_is_still_searched(form):
    names = "abcdefgh"
    space = {"kind": Choice(["plain", "mix"]), "x": Real(0, 1, when={"kind": "plain"})}
    space |= dict.fromkeys(names, Real(0, 1, when={"kind": "mix"}))

    def total(p):
        return sum(p[name] for name in names)

    constraint = " + ".join(names) + " <= 1" if form == "text" else lambda p: total(p) <= 1
    study = run(lambda p: p["x"] if "x" in p else -p["a"], space, 20, constraint)
    assert all(total(trial.params) <= 1 for trial in study.trials if "a" in trial.params)
    assert study.best.value < -0.9


@pytest.mark.parametrize(
    ("text", "with_adam", "with_sgd"),
    [
        ("momentum < 2 and lr < 2", [1], [(1, 1)]),
        ("not (momentum > 1 or lr > 1)", [1], [(1, 1)]),
        ("rule == 'adam' and lr < 2 or rule == 'sgd' and momentum < 2", [1], [(1, 1), (2, 1)]),
        ("momentum < lr < 2", [1], []),
        ("momentum < 2 or lr < 2", [1, 2], [(1, 1), (1, 2), (2, 1)]),
        ("not momentum < 2", [1, 2], [(1, 2), (2, 2)]),
    ],
)
def test_an_inactive_parameter_lifts_only_the_comparisons_that_read_it(text, with_adam, with_sgd):
    given = {"rule": Choice(["adam", "sgd"]), "lr": Int(1, 2)}
    given["momentum"] = Int(1, 2, when={"rule": "sgd"})
    space = as_space(given, text)
    kept = {("adam", lr) for lr in with_adam} | {("sgd", *pair) for pair in with_sgd}
    for settings in (space.grid(), (p for p in as_space(given).grid() if not space.broken_by(p))):
        assert {tuple(params.values()) for params in settings} == kept


GRID = {
    "n": Int(-2, 3),
    "model.width": Choice([8, 12, 16]),
    "odd-name": Int(1, 3),
    "rule": Choice(["sgd", math.sin, None]),
    "flag": Choice([False, True]),
}
MEANINGS = {
    "-1 <= n < 2": lambda n, **_: -1 <= n < 2,
    "model.width % (n + 3) == 0": lambda n, width, **_: width % (n + 3) == 0,
    "`odd-name` ** 2 // 2 != -n": lambda n, odd, **_: odd**2 // 2 != -n,
    "rule == 'sgd' or not flag and n > 0": lambda rule, flag, n, **_: (
        rule == "sgd" or (not flag and n > 0)
    ),
    "rule in ['sin', None]": lambda rule, **_: rule != "sgd",
    "rule is not None and n in {0, 1}": lambda rule, n, **_: rule is not None and n in {0, 1},
    "not (0 < n < 3 or flag and n not in [3])": lambda n, flag, **_: (
        not (0 < n < 3 or (flag and n != 3))
    ),
    "n not in (0, 1)": lambda n, **_: n not in (0, 1),
    "max(n, 1, `odd-name`) * abs(n) > log2(model.width)": lambda n, odd, width, **_: (
        max(n, 1, odd) * abs(n) > math.log2(width)
    ),
    " sqrt(n) / n < 1\n": lambda n, **_: n > 1,
}


@pytest.mark.parametrize("text", MEANINGS)
def test_text_means_what_it_does_in_python(text):
    keys = ("n", "width", "odd", "rule", "flag")
    every = list(as_space(GRID).grid())
    kept = [p for p in every if MEANINGS[text](**dict(zip(keys, p.values(), strict=True)))]
    space = as_space(GRID, text)
    assert list(space.grid()) == kept == [p for p in every if not space.broken_by(p)]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["a + b > 2"], "No setting was found"),
        (["a < b", "b < a"], "No setting was found that keeps the constraints 'a < b', 'b < a'"),
        ([lambda p: False], "No setting was found"),
        (["a + bb <= 1"], "no parameter 'bb'. Did you mean 'b'"),
        (["a + b == 1"], "exact equality"),
        (["a + b = 1"], "cannot be read"),
        (["lambda < a"], "`lambda`.* in backticks"),
        (["a + b"], "neither true nor false"),
        (["a ^ 2 < 1"], "not understood"),
        (["print(a) < 1"], "not understood"),
        (["1 < 2"], "names no parameter"),
        (["rule == 'adm'"], "Did you mean 'adam'"),
        (["rule + 1 < 2"], "cannot be computed"),
        (["-" * 1990 + "a < 1"], "cannot be read"),
        (["a < 1" + "0" * 2000], "over 2,000 characters"),
        ([lambda p: p["a"] + p["b"] - 1], "Return True"),
        ([lambda p: p["z"] < 1], "failed on .* KeyError: 'z'"),
        ({"a": 1}, "use limits"),
    ],
)
def test_constraints_that_cannot_work_are_refused_before_any_trial(constraints, message, tmp_path):
    space = {"a": UNIT, "b": UNIT, "rule": Choice(["sgd", "adam"])}
    with pytest.raises(tuner.InputError, match=message):
        run(pytest.fail, space, 5, constraints, store=tmp_path)
    assert not list(tmp_path.iterdir())


def test_no_way_into_a_study_lets_an_infeasible_setting_run(capsys):
    class Careless(Sampler):
        def suggest(self, space, goal, trials, count, seed, prior=()):
            return [Proposal({"a": 0.9, "b": 0.9 - len(trials) / 10}, "careless")]

    def loss(p):
        return -p["a"] - p["b"]

    space, text = dict.fromkeys("ab", Real(0, 1, default=0.8)), "a + b <= 1"
    earlier = run(loss, space, 20, None, sampler="sobol")
    for keys in ({}, {"sampler": Careless()}, {"warm_start": earlier}, {"noisy": True}):
        study = run(loss, space, 6, text, **keys)
        assert min(trial.value for trial in study.trials) >= -1
    assert "The defaults break the constraint 'a + b <= 1'" in capsys.readouterr().err
    with pytest.raises(tuner.InputError, match="breaks the constraint"):
        run(loss, space, 6, text, starts=[{"a": 0.5}])
    with pytest.raises(tuner.InputError, match="breaks the constraint"):
        study.add({"a": 1, "b": 1}, -2)


def test_a_hyperopt_space_is_constrained_by_its_labels():
    seen = []
    space = (hp.uniform("low", 0, 1), hp.quniform("high", 0, 1, 0.1))
    run(lambda pair: seen.append(pair) or pair[1] - pair[0], space, 12, "low < high")
    assert len(seen) == 12
    assert all(low < high for low, high in seen)


def test_a_study_resumes_under_its_constraints_and_keeps_what_new_ones_allow(tmp_path):
    def search(trials, constraint, **keys):
        space = dict.fromkeys("ab", UNIT)
        return run(lambda p: -p["a"] * p["b"], space, trials, constraint, mirror=False, **keys)

    stored = {"name": "kept", "store": tmp_path}
    search(5, "a + b <= 1", **stored)
    settings = [trial.params for trial in search(10, "a + b <= 1", **stored).trials]
    assert settings == [trial.params for trial in search(10, "a + b <= 1").trials]
    tighter = search(12, lambda p: p["a"] < 0.5, **stored)
    kept = [trial.params for trial in tighter.trials if trial.origin == "version 1"]
    assert kept == [params for params in settings if params["a"] < 0.5]
    assert search(12, lambda p: p["a"] < 0.4, **stored).folder != tighter.folder


def test_a_study_file_constrains_the_keys_of_its_algorithms():
    tables = {
        "problem": {"kind": "tracking", "switching_cost": 20.0},
        "noise": {"kind": "ar", "ar": 0.8, "rounds": 120, "scenarios": 2},
        "algorithm": {"kind": ["mpc", "afhc"]},
        "predictor": {"kind": "ewma"},
    }
    text = ["algorithm.lookahead * predictor.rate <= 0.5"]
    task = tuner.load({"trials": 8, "constraints": text, **tables})
    study = task.run(store=None, progress=False)
    for trial in study.trials:
        assert trial.params["algorithm.lookahead"] * trial.params["predictor.rate"] <= 0.5
    with pytest.raises(tuner.InputError, match=r"The study: Constraint .* 'algorithm\.lookahead'"):
        tuner.load({"constraints": ["algorithm.lookahed < 3"], **tables}).run(store=None)


def test_in_a_comparison_a_kind_keeps_the_constraints_on_its_own_keys():
    tables = {
        "constraints": ["algorithm.commitment < algorithm.lookahead", "algorithm.lookahead < 4"],
        "problem": {"kind": "tracking", "switching_cost": 20.0},
        "noise": {"kind": "ar", "ar": 0.8, "rounds": 120, "scenarios": 2},
        "algorithm": {"kind": ["mpc", "chc"]},
        "predictor": {"kind": "ewma"},
    }
    contenders = Contenders.read(StudyFile.of(tables), None, 1)
    kept = {kind: contenders.task(kind, {}).file.head.constraints for kind in ("mpc", "chc")}
    assert kept == {"mpc": tables["constraints"][1:], "chc": tables["constraints"]}
