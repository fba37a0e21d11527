"""Which trials are pruned, which are finished or promoted, and what is forecast for them."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tuner
from tests.study.helpers import SPACE, search
from tuner.trial import FORECAST

QUIET = {"store": None, "progress": False}


def final(params):
    return (params["x"] - 0.3) ** 2


def training(params):
    for epoch in range(1, 41):
        yield final(params) + 1 / epoch - 1 / 40


def steps_of(study):
    return sum(len(trial.intermediate) for trial in study.trials)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("run", "sign"), [(tuner.minimize, 1), (tuner.maximize, -1)])
def test_the_best_setting_tried_is_finished_in_a_third_of_the_steps(run, sign, seed):
    def objective(params):
        return (sign * value for value in training(params))

    study = run(objective, SPACE, 40, prune=True, sampler="random", seed=seed, **QUIET)
    assert sign * study.best.value == pytest.approx(min(final(t.params) for t in study.trials))
    assert steps_of(study) < 40 * 40 / 3
    for trial in study.trials:
        if trial.state == "pruned":  # The curves are parallel, so the forecast can be exact.
            assert sign * trial.metrics[FORECAST] == pytest.approx(final(trial.params), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_best_setting_tried_is_finished_with_several_workers(seed):
    with ThreadPoolExecutor(4) as pool:
        study = search(training, trials=60, prune=True, sampler="random", seed=seed, executor=pool)
    assert study.best.value == pytest.approx(min(final(t.params) for t in study.trials))
    assert steps_of(study) < 60 * 40 / 2


def test_the_best_setting_is_finished_when_the_space_runs_out():
    starts, space = [{"x": 4}], {"x": tuner.Int(0, 4)}
    study = tuner.minimize(training, space, 50, prune=True, starts=starts, **QUIET)
    assert (study.best.params, study.best.origin) == ({"x": 0}, "promoted")
    assert (len(study.trials), study.stopped) == (6, "exhausted")


def test_pruned_trials_lead_the_search_to_the_optimum():
    study = search(training, trials=25, prune=True, sampler="gp")
    assert study.best.value < 1e-3
    assert sum(trial.scored for trial in study.trials) <= 5


def by_hand(trials, seed=0, **keys):
    study = tuner.Study(SPACE, store=None, sampler="random", seed=seed)
    for _ in range(trials):
        trial = study.ask()
        for value in training(trial.params):
            if study.prune_if_behind(trial, value, **keys):
                break
        else:
            study.tell(trial, value)
    return study


@pytest.mark.parametrize("seed", range(4))
def test_ask_and_tell_may_end_at_any_trial_with_the_best_setting_finished(seed):
    study = by_hand(15, seed)
    assert study.best.value == pytest.approx(min(final(t.params) for t in study.trials))
    assert steps_of(study) < 15 * 40 / 2


def test_a_leader_that_is_run_again_when_the_budget_is_spent_is_finished():
    xs = [0.0, 0.3, -0.5, -0.7, -1.0]

    class Script(tuner.samplers.Sampler):
        def suggest(self, space, goal, trials, count, seed, prior=()):
            return [tuner.samplers.Proposal({"x": xs[len(trials)], "n": 1}, "")]

    study = tuner.Study(SPACE, store=None, sampler=Script())
    study.optimize(training, 5, progress=False).retry(1)
    assert study.optimize(training, 5, prune=True, progress=False).best.number == 1


def test_a_study_that_is_stopped_says_that_its_leader_is_unfinished(capsys):
    study = tuner.Study(SPACE, store=None, starts=[{"x": -1}])
    study.optimize(training, 30, prune=True, callbacks=[lambda s, t: t.number == 3 and s.stop()])
    assert "is forecast to beat the best" in capsys.readouterr().err
    study.optimize(training, 5, prune=True)
    assert study.best.value == pytest.approx(min(final(t.params) for t in study.trials))


def test_ask_and_tell_can_prune_as_the_loop_does_before_its_last_trials():
    study = by_hand(40, leaders=True)
    looped = search(training, sampler="random", trials=43, prune=True)
    assert [(t.state, t.origin, t.curve) for t in study.trials] == [
        (t.state, t.origin, t.curve) for t in looped.trials[:40]
    ]


def test_a_killed_study_prunes_as_an_unbroken_one(tmp_path):
    def killed(params):
        if tuner.current_trial().number == 12:
            raise KeyboardInterrupt
        return training(params)

    options = {"trials": 22, "prune": True, "sampler": "gp", "mirror": False}
    stored = {"name": "killed", "store": tmp_path, "edited": "continue", **options}
    with pytest.raises(KeyboardInterrupt):
        search(killed, **stored)
    resumed, unbroken = search(training, **stored), search(training, **options)
    assert [(t.params, t.curve) for t in resumed.trials] == [
        (t.params, t.curve) for t in unbroken.trials
    ]


def test_running_means_over_folds_are_pruned_though_the_first_fold_is_easy_for_all():
    def objective(params):
        folds = [0.01, *[params["x"]] * 4]
        yield from np.cumsum(folds) / np.arange(1, 6)

    starts = [{"x": x} for x in (0.13, 0.12, 0.11, 0.1, 1.0, 0.09)]
    *_, poor, best = search(objective, starts=starts, trials=6, prune=True).trials
    assert (poor.state, len(poor.intermediate)) == ("pruned", 2)
    assert best.state == "complete"


def warming_up(params):
    noise = np.random.default_rng(tuner.current_trial().number).normal(0, 0.01, 40)
    return (noise[at] * (at < 39) + (3 if at < 12 else final(params)) for at in range(40))


def overtaking(params):
    """The better a setting ends, the worse it begins."""
    return (final(params) * (2 * epoch / 40 - 1) + 4 * (1 - epoch / 40) for epoch in range(1, 41))


def blowing_up(params):
    blown = params["x"] < -0.3
    return (10.0 ** (7 * at * blown) - 1 + value for at, value in enumerate(training(params)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("objective", [warming_up, overtaking, blowing_up])
def test_curves_that_mislead_do_not_hide_the_optimum(objective, seed):
    study = search(objective, trials=30, prune=True, sampler="gp", seed=seed, starts=[{"x": -0.9}])
    assert final(study.best.params) < 0.01
    assert steps_of(study) < 0.8 * 30 * 40
    assert all(math.isfinite(t.metrics[FORECAST]) for t in study.trials if t.state == "pruned")


@pytest.mark.parametrize("seed", range(4))
def test_settings_that_lead_early_and_diverge_late_do_not_take_over_the_search(seed):
    def objective(params):
        loss = (params["x"] - 0.8) ** 2 + (params["y"] - 0.2) ** 2
        for epoch in range(1, 21):
            yield math.nan if params["x"] > 0.7 and epoch > 15 else loss + 1 / epoch - 1 / 20

    square = dict.fromkeys("xy", tuner.Real(0, 1))
    study = tuner.minimize(objective, square, 30, prune=True, seed=seed, **QUIET)
    assert sum(trial.state == "failed" for trial in study.trials) <= 10
    assert study.best.value < 0.18  # That of the first trial, in the centre.


def test_under_a_limit_a_trial_is_judged_against_the_best_that_keeps_it():
    def objective(params):
        return ({"loss": value, "size": params["x"]} for value in training(params))

    study = search(objective, trials=30, prune=True, sampler="random", limits={"size": 0.0})
    kept = [trial.params["x"] for trial in study.trials if trial.params["x"] <= 0]
    assert study.best.params["x"] == max(kept)
    assert any(trial.state == "pruned" for trial in study.trials)


def test_a_trial_that_pruned_itself_is_never_promoted():
    def objective(params):
        for epoch, value in enumerate(training(params)):
            if epoch == 3 and params["x"] > 0:
                raise tuner.Pruned
            yield value

    study = search(objective, trials=40, prune=True, sampler="random", starts=[{"x": -1}])
    promoted = [trial.params["x"] for trial in study.trials if trial.origin == "promoted"]
    assert promoted
    assert max(promoted) <= 0
