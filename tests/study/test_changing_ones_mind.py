"""A changed space, retried and withdrawn trials, and stopping early."""

import json
import math

import pytest

import tuner
from tests.study.helpers import SPACE, bowl, search, sequence
from tuner.cli.main import main

NARROW = {"x": tuner.Real(0, 1), "rule": tuner.Choice(["a", "b"]), "epochs": 10}
PAID = []


def paying(params):
    PAID.append({"depth": 2, **params})
    (tuner.current_trial().folder / "x").write_text(repr(params["x"]))
    return (params["x"] - 0.4) ** 2 + abs(params.get("depth", 2) - 2) + (params["rule"] != "a")


@pytest.fixture
def run(tmp_path):
    PAID.clear()
    options = {"name": "s", "store": tmp_path, "sampler": "random"}
    return lambda change, trials, objective=paying, **more: search(
        objective, NARROW | change, trials, **options | more
    )


@pytest.mark.parametrize("sampler", ["random", "gp"])
@pytest.mark.parametrize(
    "change",
    [
        {"x": tuner.Real(-1, 3)},
        {"rule": tuner.Choice(["c", "b", "a"])},
        {"epochs": tuner.Int(5, 20)},
        {"depth": tuner.Int(1, 5, default=2)},
        {"rule": tuner.Choice(["a", "b", "c"]), "size": tuner.Real(0, 1, when={"rule": "c"})},
    ],
)
def test_a_widened_or_extended_space_keeps_what_was_paid_for(run, change, sampler):
    old = run({}, 8, sampler=sampler)
    same = run(change, 8, sampler=sampler)
    assert (len(PAID), same.folder != old.folder) == (8, True)
    assert (same.best.number, same.best.value) == (old.best.number, old.best.value)
    assert (same.best.folder / "x").read_text() == repr(old.best.params["x"])
    more = run(change, 12, sampler=sampler)
    assert len(PAID) == len({json.dumps(params, sort_keys=True) for params in PAID}) == 12
    assert more.best.value <= old.best.value


@pytest.mark.parametrize(("low", "kept"), [(1, 6), (3, 0)])
def test_a_default_that_is_changed_again_invents_no_trial(run, low, kept):
    run({}, 6)
    run({"depth": tuner.Int(1, 5, default=2)}, 6)
    study = run({"depth": tuner.Int(low, 5, default=4)}, 7)
    assert [t.origin.startswith("version") for t in study.trials].count(True) == kept
    assert all(trial.params in PAID for trial in study.trials)


def test_a_warm_start_takes_a_kept_trial_once_and_a_withdrawn_one_never(run, capsys):
    run({}, 5)
    run({"x": tuner.Real(0, 2)}, 6).withdraw(0)
    run({"x": tuner.Real(0, 2)}, 1, name="other", warm_start="s")
    assert "5 of its 5 results fit" in capsys.readouterr().err


def test_a_narrowed_space_keeps_what_fits_and_a_later_one_gets_the_rest_back(run):
    wide = run({}, 10)
    inside = [trial.value for trial in wide.trials if trial.params["x"] <= 0.5]
    narrow = run({"x": tuner.Real(0, 0.5)}, 10)
    assert [trial.value for trial in narrow.trials[: len(inside)]] == inside
    narrow.withdraw(0)
    widest = run({"x": tuner.Real(0, 2)}, 1)
    assert len(widest.trials) == len(PAID) == 20 - len(inside)
    assert inside[0] not in [trial.value for trial in widest.trials]


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ({"depth": tuner.Int(1, 5)}, {}),
        ({"depth": 3}, {}),
        ({"epochs": 20}, {}),
        ({"x": tuner.Real(0, 2)}, {"seed": 1}),
        ({"x": tuner.Real(0, 2)}, {"objective": bowl, "edited": "afresh"}),
    ],
)
def test_trials_that_may_not_hold_are_kept_apart(run, change, options):
    run({}, 4)
    assert [trial.origin for trial in run(change, 1, **options).trials] == ["random"]


def test_options_that_read_alike_are_not_followed_into_a_new_space(run):
    first, second = (lambda: 1), (lambda: 2)
    run({"f": tuner.Choice([first])}, 3)
    assert len(run({"f": tuner.Choice([second, first])}, 1).trials) == 1


@pytest.mark.parametrize("through_minimize", [True, False])
def test_an_objective_edited_along_with_its_space_waits_for_the_users_word(
    run, tmp_path, through_minimize
):
    change = {"depth": tuner.Int(1, 5, default=2)}

    def again(**options):
        if through_minimize:
            return run(change, 4, bowl, **options)
        study = tuner.Study(NARROW | change, name="s", store=tmp_path, sampler="random", **options)
        return study.optimize(bowl, 4, progress=False)

    old = run({}, 4)
    with pytest.raises(tuner.InputError, match=r"continue.*afresh"):
        again()
    assert [t.value for t in again(edited="continue").trials] == [t.value for t in old.trials]


def test_a_command_may_gain_the_flag_of_a_new_parameter(tmp_path):
    def run(more, space, **options):
        content = {"objective": {"command": ["echo", "{x}", *more]}, "sampler": "random"}
        task = tuner.load(content | {"space": {"x": {"low": 0.0, "high": 1.0}, **space}})
        return task.run(tmp_path, trials=2, report=False, progress=False, **options)

    old = run([], {})
    new = run(["{n}"], {"n": {"low": 1, "high": 5, "default": 2}}, edited="continue")
    assert new.best.params == {**old.best.params, "n": 2}


def test_a_warm_start_takes_an_added_parameter_to_have_been_at_its_default(run, capsys):
    old = run({}, 5)
    run({"depth": tuner.Int(1, 5, default=2)}, 1, name="other", warm_start=old)
    assert "5 of its 5 results fit" in capsys.readouterr().err


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_a_withdrawn_result_leaves_no_trace_in_the_search(sampler):
    def after(mistake):
        study = tuner.Study(SPACE, store=None, sampler=sampler)
        study.add({"x": 0.9, "n": 1}, mistake)
        for x in (-0.8, -0.3, 0.2, 0.5, 0.7):
            study.add({"x": x, "n": 5}, x**2)
        assert study.best.value == min(mistake, 0.2**2)
        study.withdraw(0)
        return study.optimize(bowl, 9, progress=False)

    low, high = after(-100.0), after(100.0)
    assert sequence(low) == sequence(high)
    assert (low.trials[0].state, low.best.value >= 0) == ("withdrawn", True)


def test_a_search_that_has_seen_a_withdrawn_result_goes_on_as_a_resumed_one_does(tmp_path):
    def after(store, reopen):
        study = tuner.Study(SPACE, name="s", store=store)
        study.add({"x": 0.9, "n": 1}, -100.0)
        study.optimize(bowl, 7, progress=False).withdraw(study.best)
        study = tuner.Study(SPACE, name="s", store=store) if reopen else study
        return sequence(study.optimize(bowl, 10, progress=False))

    assert after(tmp_path / "a", False) == after(tmp_path / "b", True)


def test_a_fluke_failure_on_a_grid_is_retried_under_its_number():
    study = tuner.Study({"n": tuner.Int(1, 3)}, store=None)
    study.optimize(lambda p: math.nan if p["n"] == 1 else p["n"], progress=False)
    (failed,) = [trial for trial in study.trials if trial.state == "failed"]
    study.retry(failed.number)
    study.optimize(lambda p: p["n"], progress=False)
    assert (study.best.number, study.best.value, len(study.trials)) == (failed.number, 1, 3)


def test_a_result_told_by_mistake_is_told_again():
    study = tuner.Study(SPACE, store=None, sampler="random")
    trial = study.tell(study.ask(), {"loss": -5.0, "typo": 1})
    study.retry(trial)
    assert study.recommendation is None
    assert (study.tell(trial, 0.5).metrics, study.best.value) == ({}, 0.5)
    with pytest.raises(tuner.InputError, match="from 0 to 0"):
        study.withdraw(0, 1)
    assert study.best.value == 0.5


def test_the_command_line_withdraws_and_retries(tmp_path, capsys):
    study = search(name="s", store=tmp_path, sampler="random")
    study.conclude({"verdict": "stale"})
    first, second = sorted(study.trials, key=lambda trial: trial.value)[:2]

    def command(*words):
        capsys.readouterr()
        assert main([*map(str, words), "--store", str(tmp_path), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    assert command("withdraw", "s", first.number)["best"]["number"] == second.number
    (listed,) = command("list")["studies"]
    assert (listed["withdrawn"], listed["best"]["number"]) == (1, second.number)
    stored = tuner.Study.open("s", tmp_path)
    row = stored.to_frame().iloc[first.number]
    assert (row["state"], math.isnan(row["value"]), stored.findings) == ("withdrawn", True, None)
    assert "1 withdrawn" in stored._repr_html_()
    command("retry", "s", first.number, second.number)
    assert sequence(search(name="s", store=tmp_path, sampler="random")) == sequence(study)
    assert main(["retry", "s", "6", "--store", str(tmp_path)]) == 2


@pytest.mark.parametrize(("search_for", "sign"), [(tuner.minimize, 1), (tuner.maximize, -1)])
def test_a_target_ends_the_search_and_a_rerun_adds_nothing(tmp_path, search_for, sign):
    options = {"name": "s", "store": tmp_path, "starts": [{"x": 1}, {"x": 0}], "progress": False}
    for _ in range(2):
        study = search_for(lambda p: sign * bowl(p), SPACE, 80, target=0.0, **options)
        assert (len(study.trials), study.stopped) == (2, "target")


def test_a_trial_that_breaks_a_limit_does_not_reach_the_target():
    options = {"starts": [{"x": 0}, {"x": 0.1}], "limits": {"cost": -0.05}, "target": 0.5}
    assert len(search(lambda p: {"loss": bowl(p), "cost": -p["x"]}, **options).trials) == 2


def test_callbacks_see_each_journalled_trial_and_may_stop_or_correct_the_study(tmp_path):
    seen = []

    def watch(study, trial):
        seen.append(tuner.Study.open("s", tmp_path).trials[trial.number].value)
        if trial.number == 0:
            study.withdraw(trial)
        if trial.number == 2:
            study.stop()

    study = search(name="s", store=tmp_path, callbacks=[watch], starts=[{"x": 0}], target=0.0)
    assert (seen, study.stopped) == ([bowl(trial.params) for trial in study.trials], "asked")
    assert len(seen) == 3


@pytest.mark.parametrize(
    "options",
    [{"callbacks": print}, {"callbacks": [bowl]}, {"callbacks": [3]}, {"target": math.nan}],
)
def test_a_bad_callback_or_target_is_refused_before_any_trial(options):
    with pytest.raises(tuner.InputError, match=next(iter(options))):
        search(**options)


@pytest.mark.parametrize(("optimum", "bound"), [(3, "upper"), (-3, "lower"), (0.3, None)])
def test_a_range_whose_bound_holds_the_good_trials_is_named(capsys, optimum, bound):
    space = {"x": tuner.Real(-1, 1), "y": tuner.Real(-1, 1)}
    study = search(lambda p: (p["x"] - optimum) ** 2 + p["y"] ** 2, space, 20, sampler="gp")
    said = capsys.readouterr().err
    assert len(study.hints) == said.count("widen") == bool(bound)
    assert not bound or f"'x' at its {bound} bound" in said
