import math
import pickle
import time

import numpy as np
import optuna
import pytest

import tuner
from tests.study.helpers import Nearby, search
from tuner.optuna_bridge.spaces import InferredSpace

optuna.logging.set_verbosity(optuna.logging.ERROR)


def study_of(seed=0, **options):
    return optuna.create_study(sampler=tuner.OptunaSampler(seed=seed), **options)


def settings(study):
    return [trial.params for trial in study.trials]


def bowl(trial):
    return (trial.suggest_float("x", -1, 1) - 0.3) ** 2 + (trial.suggest_float("y", 0, 5) - 1) ** 2


@pytest.mark.parametrize("sign", [1, -1])
def test_on_a_fixed_space_it_is_our_own_search(sign):
    def loss(p):
        return sign * (math.log10(p["lr"]) + 2.5) ** 2 + sign * abs(p["n"] - 3) + (p["k"] == 8)

    def objective(trial):
        trial.suggest_float("lr", 1e-5, 1, log=True)
        trial.suggest_int("n", 1, 20)
        trial.suggest_categorical("k", [2, 4, 8])
        return loss(trial.params)

    direction = "minimize" if sign > 0 else "maximize"
    (theirs := study_of(3, direction=direction)).optimize(objective, 16)
    space = {"lr": tuner.Real(1e-5, 1, log=True), "n": tuner.Int(1, 20)}
    space["k"] = tuner.Choice([2, 4, 8])
    ours = tuner.Study(space, store=None, seed=3, direction=direction)
    assert settings(theirs) == settings(ours.optimize(loss, 16, progress=False))


def network(trial):
    loss = 0.0
    if trial.suggest_categorical("model", ["linear", "forest", "net"]) == "forest":
        return 1 + trial.suggest_int("depth", 2, 64, log=True) / 64
    if trial.params["model"] == "linear":
        return 2.0
    for layer in range(trial.suggest_int("layers", 1, 3)):
        loss += abs(trial.suggest_int(f"width{layer}", 16, 256, step=16) - 64) / 256 - 0.1
    if trial.suggest_categorical("norm", [None, True]):
        loss += trial.suggest_float("momentum", 0.1, 0.9, step=0.1) - 0.3
    return loss


def test_conditions_are_inferred_from_the_trials():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(network, 60)
    assert InferredSpace.of(study.trials).conditions == {
        "depth": {"model": ["1"]},
        **{name: {"model": ["2"]} for name in ("layers", "width0", "norm")},
        "width1": {"layers": [2, 3]},
        "width2": {"layers": [3]},
        "momentum": {"norm": ["1"]},
    }


def test_a_conditional_space_is_searched_with_legal_values_and_no_repeat():
    (study := study_of()).optimize(network, 40)
    assert study.best_value < -0.3  # The least is -0.5, and only deep networks get below -0.3.
    assert len({str(params) for params in settings(study)}) == 40
    for trial in study.trials:
        optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)


def test_a_range_that_depends_on_another_parameter():
    def objective(trial):
        low = trial.suggest_float("low", 0, 1)
        return (low - 0.6) ** 2 + (trial.suggest_float("high", low, 1) - 0.7) ** 2

    (study := study_of()).optimize(objective, 25)
    assert study.best_value < 1e-4
    assert all(params["low"] <= params["high"] for params in settings(study))


@pytest.mark.parametrize(("low", "high"), [(0, 4), (1.5, 2.5)])
def test_a_script_that_is_edited_between_runs(low, high):
    def second(trial):
        return (trial.suggest_float("x", low, high) - 2) ** 2 + trial.suggest_int("new", 0, 9) / 9

    study = study_of()
    study.optimize(lambda t: (t.suggest_float("x", 0, 1) - 2) ** 2 + t.suggest_int("old", 0, 3), 8)
    study.optimize(second, 20)
    assert study.best_value < 1e-3
    assert all(low <= params["x"] <= high for params in settings(study)[8:])


def test_imported_trials_may_have_other_options_and_scales():
    def objective(options, log):
        return lambda t: (
            len(t.suggest_categorical("c", options)) + t.suggest_int("n", 1, 9, log=log)
        )

    study = study_of()
    for options, log in ((["gone", "aa"], True), (["aa", "gone"], False)):
        old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        old.optimize(objective(options, log), 6)
        study.add_trials(old.trials)
    study.optimize(objective(["aa", "b"], False), 8)
    assert study.best_params == {"c": "b", "n": 1}


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner, optuna.pruners.HyperbandPruner])
def test_pruned_failed_and_infinite_trials(pruner):
    def objective(trial):
        loss = bowl(trial)
        if trial.params["y"] > 4.5:
            raise ArithmeticError
        for epoch in range(1, 10):
            trial.report(loss + 1 / epoch, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return math.inf if trial.params["x"] < -0.9 else loss

    study = study_of(pruner=pruner(), study_name="fixes Hyperband's brackets")
    study.enqueue_trial({"y": 5.0})
    study.enqueue_trial({"x": -1.0, "y": 1.0})
    study.optimize(objective, 30, catch=ArithmeticError)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED", "FAIL"}
    assert (study.trials[0].params["y"], study.best_value < 1e-2) == (5.0, True)


def test_several_objectives_and_constraints():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("x", 0.5 - x)
        return x + y, x - y

    (study := study_of(directions=["minimize", "maximize"])).optimize(objective, 14)
    on_front = [p for p in settings(study) if p["y"] < 0.02 and p["x"] >= 0.5]
    assert len(on_front) >= 5


@pytest.mark.parametrize("seed", range(3))
def test_a_constraint_that_is_set_only_when_broken_is_kept_elsewhere(seed):
    def objective(trial):
        value = bowl(trial)
        if trial.params["y"] > 3:
            trial.set_constraint("y", trial.params["y"] - 3)
        return value

    (study := study_of(seed)).enqueue_trial({"x": 0, "y": 4})
    study.optimize(objective, 20)
    assert study.best_value < 0.01


@pytest.mark.parametrize("options", [["relu", "relu", "tanh"], [1, 1.0, True, 2], [0, 0, 5]])
def test_an_option_that_is_listed_twice_is_one_option(options):
    def objective(trial):
        return options.index(trial.suggest_categorical("o", options)) + trial.suggest_int("n", 0, 3)

    (study := study_of()).optimize(objective, 8)
    assert len({tuple(params.values()) for params in settings(study)}) == 8


def test_threads_and_pending_trials_get_different_settings():
    (study := study_of()).optimize(lambda trial: time.sleep(0.01) or bowl(trial), 24, n_jobs=4)
    pending = [study.ask() for _ in range(3)]
    for trial in pending:
        bowl(trial)
    assert len({params["x"] + params["y"] * 7 for params in settings(study)}) == 27


def test_two_processes_with_one_seed_and_one_database_do_not_collide(tmp_path):
    options = {"storage": f"sqlite:///{tmp_path}/a.db", "study_name": "s", "load_if_exists": True}
    first, second = study_of(**options), study_of(**options)
    for _ in range(10):
        trials = [first.ask(), second.ask()]
        for study, trial in reversed(list(zip((first, second), trials, strict=True))):
            study.tell(trial, bowl(trial))
    assert len({str(params) for params in settings(first)}) == 20
    assert first.best_value < 1e-2


def test_it_can_be_pickled_and_used_for_a_second_study():
    (study := study_of(study_name="s")).optimize(bowl, 6)
    copy = pickle.loads(pickle.dumps(study))
    namesake = optuna.create_study(sampler=study.sampler, study_name="s")
    for each, trials in ((study, 3), (copy, 3), (namesake, 9)):
        each.optimize(bowl, trials)
    assert settings(study) == settings(copy) == settings(namesake)


def test_a_finite_space_is_covered_before_anything_is_repeated():
    def objective(trial):
        return trial.suggest_int("n", 1, 3) + len(trial.suggest_categorical("c", ["a", "bb"]))

    (study := study_of()).optimize(objective, 9)
    assert len({str(params) for params in settings(study)[:6]}) == 6


def test_a_warm_start_from_an_optuna_study():
    class Recording(Nearby):
        def suggest(self, space, goal, trials, count, seed, prior=()):
            self.prior = sorted((trial.params["x"], trial.value) for trial in prior)
            return super().suggest(space, goal, trials, count, seed, prior)

    old = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    old.optimize(lambda t: np.nan if t.number == 0 else t.suggest_float("x", -2, 2) ** 2, 12)
    space, sampler = {"x": tuner.Real(-1, 1)}, Recording()
    search(space=space, sampler=sampler, warm_start=old, trials=1)
    expected = sorted((t.params["x"], t.value) for t in old.trials[1:] if t.value <= 1)
    assert sampler.prior == expected != []
    with pytest.raises(tuner.InputError, match="directions"):
        tuner.Study(space, store=None, direction="maximize", warm_start=old)
