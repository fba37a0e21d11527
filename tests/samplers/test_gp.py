"""What the default sampler finds, on the losses where other tuners go wrong."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from tests.samplers.searching import best, bowl, search, seeds, settings, told
from tuner.samplers import Goal, make_sampler, pareto
from tuner.samplers.explain import explain
from tuner.samplers.gp import outcome as outcomes
from tuner.samplers.gp import posterior
from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import ABSENT, MAIN
from tuner.samplers.gp.observations import read
from tuner.samplers.gp.schedule import EXPLORE
from tuner.samplers.table import TrialTable
from tuner.space import Choice, Int, Real, Space, as_space
from tuner.trial import Result, Trial

pytestmark = pytest.mark.filterwarnings("error")

UNIT = Real(0, 1)
SQUARE = Space({"x": UNIT, "y": UNIT})
LOSSES = {
    "plain": bowl,
    "huge": lambda p: 1e300 * bowl(p),
    "tiny": lambda p: 1e-300 * bowl(p),
    "offset": lambda p: 1e9 + bowl(p),
    "exploding": lambda p: math.exp(200 * bowl(p)),
    "spike": lambda p: -1 / (1e-9 + bowl(p)),
    "penalty": lambda p: bowl(p) if p["x"] < 0.6 else 1e12,
    "mostly penalty": lambda p: bowl(p) if p["x"] < 0.45 else 1.7e308,
    "kink": lambda p: abs(p["x"] - 0.3) + abs(p["y"] - 0.3),
}


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("name", LOSSES)
def test_the_minimum_is_found_whatever_the_scale_of_the_loss(name, seed):
    trials = search(SQUARE, LOSSES[name], 30, seed=seed)
    assert bowl(best(trials).params) < 1e-4  # Random search gets to about 1e-2.
    assert not make_sampler().recommend(SQUARE, Goal(), trials).estimated


@pytest.mark.parametrize(
    ("parameter", "loss"),
    [
        (Real(-1e308, 1e308), lambda x: (x / 1e308 - 0.3) ** 2),
        (Real(1e-300, 1e300, log=True), lambda x: (math.log10(x) / 300 - 0.3) ** 2),
        (Real(1e9, 1e9 + 1), lambda x: (x - 1e9 - 0.3) ** 2),
        (Int(0, 10**18), lambda x: (x / 1e18 - 0.3) ** 2),
        (Int(1, 1000, log=True), lambda x: math.log(x / 3) ** 2),
        (Choice(list(range(200, 0, -1))), lambda x: (x / 200 - 0.3) ** 2),
    ],
)
def test_extreme_ranges_are_searched_as_well_as_any(parameter, loss):
    assert best(search({"x": parameter}, lambda p: loss(p["x"]), 15)).value < 1e-4


def test_maximising_mirrors_minimising():
    mirrored = search(SQUARE, lambda p: -bowl(p), 10, goal=Goal("maximize"))
    assert settings(mirrored) == settings(search(SQUARE, bowl, 10))


LOG = Real(1e-5, 10, log=True)
AT_AN_END = {
    "corner": (SQUARE, lambda p: p["x"] + p["y"], 0),
    "far corner": (SQUARE, lambda p: p["x"] - p["y"], -1),
    "face": (SQUARE, lambda p: p["x"] + (p["y"] - 0.3) ** 2, 0),
    "line": ({"x": UNIT}, lambda p: p["x"], 0),
    "log ranges": ({"x": LOG, "y": LOG}, lambda p: math.log10(p["x"] / p["y"]), -6),
    "mixed": ({"x": UNIT, "n": Int(1, 4), "c": Choice([0, 1])}, lambda p: sum(p.values()), 1),
    "huge integers": (dict.fromkeys("xy", Int(0, 10**15)), lambda p: p["x"] + p["y"], 0),
}


@pytest.mark.parametrize("name", AT_AN_END)
@pytest.mark.parametrize("batch", [1, 4])
def test_no_trial_repeats_an_optimum_at_the_end_of_a_range(name, batch):
    space, loss, least = AT_AN_END[name]
    trials = search(space, loss, 40, batch=batch)
    assert best(trials).value == pytest.approx(least, abs=1e-7)
    apart = squareform(pdist([as_space(space).encode(t.params) for t in trials], "chebyshev"))
    nearest = np.array([apart[row, :row].min() for row in range(1, 40)])
    assert nearest.min() > 1e-6
    assert (nearest < 1e-4).sum() <= 3  # Nor does it merely step just beyond that distance.


@pytest.mark.parametrize("optimum", [0.3, 2e-4])
def test_an_optimum_inside_a_range_is_still_refined_however_near_its_end(optimum):
    trials = search({"x": UNIT}, lambda p: (p["x"] - optimum) ** 2, 40)
    assert best(trials).params["x"] == pytest.approx(optimum, abs=5e-5)


def test_a_warm_start_does_not_hand_on_one_setting_three_times():
    prior = [told(n, {"x": x, "y": 0.0}, x) for n, x in enumerate([0.0, 1e-19, 1e-9, 0.5])]
    trials = search(SQUARE, lambda p: p["x"] + p["y"], 4, prior=prior)
    assert pdist([list(trial.params.values()) for trial in trials]).min() > 1e-6


def test_it_leaves_a_plateau_that_is_the_best_seen_for_a_dip_beyond_a_rise():
    space = {name: Real(0, 1, default=0.1) for name in "xyz"}

    def loss(p):
        beyond = p["x"] - 0.6
        return 1.0 if beyond < 0 else 1 + 10 * beyond * (p["y"] - 0.3)

    found = [best(search(space, loss, 16, seed=seed)).value < 1 for seed in range(6)]
    assert all(found)


def test_a_range_without_effect_leaves_most_trials_to_the_model():
    trials = search(SQUARE, lambda p: round(abs(p["x"] - 0.3), 2), 45)[15:]
    assert 0 < sum(trial.origin == "explore" for trial in trials) <= len(trials) / 3


@pytest.mark.parametrize("span", [1e30, 1e300])
def test_gains_that_span_many_orders_of_magnitude_are_followed_to_the_boundary(span):
    for seed in range(3):
        trials = search({"x": Real(1 / span, span, log=True)}, lambda p: -p["x"], 12, seed=seed)
        assert best(trials).value == -span


def test_losses_that_fill_the_range_of_floats_raise_no_warning():
    assert best(search({"x": Real(-1.7e308, 1.7e308)}, lambda p: p["x"], 15)).value == -1.7e308


def test_a_flat_loss_keeps_away_from_where_it_fails():
    trials = search({"x": UNIT}, lambda p: 1.0 if p["x"] <= 0.5 else math.nan, 25)
    assert sum(trial.state == "failed" for trial in trials) <= 8  # Even cover gives 12.


def test_a_flat_loss_is_covered_evenly():
    trials = search({"x": UNIT}, lambda p: 7.0, 16)
    assert np.diff(sorted(trial.params["x"] for trial in trials)).max() < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_it_closes_in_on_the_edge_of_a_failing_region(seed):
    trials = search({"x": UNIT}, lambda p: -p["x"] if p["x"] <= 0.7 else math.nan, 20, seed=seed)
    assert best(trials).params["x"] > 0.698
    assert sum(trial.params["x"] > 0.75 for trial in trials) <= 4


def test_failures_at_random_do_not_wall_off_the_minimum():
    def gap(seed):
        rng = np.random.default_rng(seed)
        return best(search(SQUARE, lambda p: bowl(p) if rng.random() > 0.2 else math.nan, 30)).value

    assert np.median([gap(seed) for seed in range(3)]) < 1e-4


def test_each_option_gets_an_early_look_at_its_defaults_and_the_best_branch_wins():
    space = {
        "predictor": Choice(["ewma", "window", "naive"], default="ewma"),
        "rate": Real(0, 1, default=0.9, when={"predictor": "ewma"}),
        "width": Int(1, 50, default=40, when={"predictor": "window"}),
    }

    def loss(p):
        if p["predictor"] == "window":
            return (p["width"] - 12) ** 2 / 400
        return 0.2 + (p.get("rate", 0) - 0.8) ** 2

    trials = search(space, loss, 25)
    assert [(trial.origin, trial.params) for trial in trials[:3]] == [
        ("default", {"predictor": "ewma", "rate": 0.9}),
        ("option", {"predictor": "window", "width": 40}),
        ("option", {"predictor": "naive"}),
    ]
    assert best(trials).params == {"predictor": "window", "width": 12}


@pytest.mark.parametrize("seed", range(4))
def test_a_branch_whose_defaults_are_the_worst_is_tuned_once_the_leader_stalls(seed):
    space = {"kind": Choice(["easy", "flat", "shy"])}
    space |= {name: Real(0, 1, default=0.9, when={"kind": "easy"}) for name in "ab"}
    space |= {name: Real(0, 1, default=0.9, when={"kind": "shy"}) for name in "xy"}

    def loss(p):
        kind = p.pop("kind")
        if kind == "easy":
            return 0.1 + bowl({name: value - 0.5 for name, value in p.items()})
        return 0.5 if kind == "flat" else 8 * bowl(p)

    found = best(search(space, lambda p: loss(dict(p)), 45, seed=seed))
    assert found.params["kind"] == "shy"
    assert found.value < 0.01


def _beside_an_easy_branch(others, loss, trials, seed, **keys):
    space = {"kind": Choice(["easy", *others]), "a": Real(0, 1, when={"kind": "easy"})}
    space |= {kind: replace(p, when={"kind": kind}) for kind, p in others.items()}

    def whole(p):
        return 0.1 + (p["a"] - 0.4) ** 2 if p["kind"] == "easy" else loss(p["kind"], p[p["kind"]])

    return search(space, whole, trials, seed=seed, **keys)


@pytest.mark.parametrize("seed", seeds(3))
def test_a_branch_that_was_tried_in_full_leaves_its_turns_to_one_that_hides_the_optimum(seed):
    def loss(kind, x):
        return 0.2 if kind == "tiny" else min(1 + x / 100, 100 * (x - 0.3) ** 2)

    others = {"tiny": Int(1, 2), "shy": Real(0, 1, default=0.95)}
    trials = _beside_an_easy_branch(others, loss, 50, seed)
    assert best(trials).value < 0.01  # The easy branch gets no lower than 0.1.
    assert sum(trial.params["kind"] == "tiny" for trial in trials) == 2


@pytest.mark.parametrize("seed", range(3))
def test_failures_in_a_branch_count_as_turns_without_progress(seed):
    def loss(kind, x):
        if kind == "shy":
            return 1 + x / 100
        return 0.2 if x == 0.95 else math.nan

    others = dict.fromkeys(["brittle", "shy"], Real(0, 1, default=0.95))
    trials = _beside_an_easy_branch(others, loss, 50, seed)
    kinds = [trial.params["kind"] for trial in trials if trial.origin == "gp elsewhere"]
    assert 0 < kinds.count("brittle") <= kinds.count("shy") + 3


def test_a_deeper_valley_is_found_after_the_first_one_stalls():
    def wells(p):
        far = 1.3 * math.exp(-((p["x"] - 0.88) ** 2 + (p["y"] - 0.12) ** 2) / 0.03)
        return -max(far, math.exp(-bowl({"x": p["x"] - 0.1, "y": p["y"] - 0.3}) / 0.08))

    found = [best(search(SQUARE, wells, 60, seed=seed)).value < -1.25 for seed in range(6)]
    assert sum(found) >= 5, found


@pytest.mark.parametrize("seed", seeds(3))
def test_a_best_that_still_halves_has_not_stalled_however_poor_the_first_trials(seed):
    trials = search(
        dict.fromkeys("abcdef", UNIT), lambda p: math.expm1(30 * bowl(p)), 60, seed=seed
    )
    for trial in trials:
        if trial.origin == "gp elsewhere":
            assert best(trials[: trial.number]).value > best(trials[: trial.number - 8]).value / 2
    assert best(trials).value < 1e-3


def test_a_second_valley_at_the_far_end_of_one_range_is_found_early():
    def loss(p):
        ends = max(math.exp(-((p["z"] - 0.7) ** 2) / 0.1), 1.5 * math.exp(-(p["z"] ** 2) / 0.005))
        return -ends * math.exp(-bowl({"x": p["x"], "y": p["y"]}) / 0.1)

    space = dict.fromkeys("xyz", UNIT)
    found = [best(search(space, loss, 38, seed=seed)).value < -1.1 for seed in range(6)]
    assert sum(found) >= 3, found


def test_a_neighbourhood_that_was_tried_in_full_hands_over_to_a_global_step():
    space = Space({"i": Int(0, 40), "j": Int(0, 40)})
    trials = search(space, lambda p: (p["i"] - 12) ** 2 + (p["j"] - 30) ** 2, 90)
    for number, trial in enumerate(trials[40:], 40):
        if trial.origin == "gp local":
            leader = best(trials[:number]).params
            assert min(abs(trial.params[name] - leader[name]) for name in "ij") <= 4
    assert sum(trial.origin == "gp" for trial in trials[60:]) > 10  # A third are so by their turn.


def _branches(*kinds):
    ranges = {kind: Real(0, 1, when={"kind": kind}) for kind in kinds}
    return {"kind": Choice(list(kinds)), **ranges}


@pytest.mark.parametrize("seed", range(3))
def test_a_branch_that_had_only_cheap_looks_is_still_a_rival(seed):
    space = _branches("easy", "shy")

    def loss(p):
        return 0.1 + (p["easy"] - 0.4) ** 2 if "easy" in p else 5 + p["shy"]

    looked = [{"kind": kind, kind: x} for kind in ("easy", "shy") for x in (0.1, 0.5, 0.9)]
    start = [replace(told(n, p, loss(p)), share=0.25) for n, p in enumerate(looked)]
    start.append(told(6, looked[1], loss(looked[1])))
    trials = search(space, loss, 36, seed=seed, start=start)
    assert any(t.origin == "gp elsewhere" and t.params["kind"] == "shy" for t in trials[:19])


def test_a_choice_among_hundreds_of_names_still_tunes_the_rest():
    space = {"name": Choice([f"n{i}" for i in range(300)]), "x": UNIT}
    assert best(search(space, lambda p: (p["x"] - 0.3) ** 2, 25)).value < 1e-3


def test_a_batch_spreads_out_and_still_converges():
    searches = [search(SQUARE, bowl, 24, batch=8, seed=seed) for seed in seeds(8)]
    for batch in (trials[first : first + 8] for trials in searches for first in (8, 16)):
        assert pdist([list(trial.params.values()) for trial in batch]).min() > 0.029
    losses = [best(trials).value for trials in searches]
    assert max(losses) < 1e-3  # Three rounds of random search get to about 1e-2.
    assert np.median(losses) < 1e-4


def test_probability_of_improvement_finds_the_minimum_by_its_own_path():
    trials = search(SQUARE, bowl, 25, sampler="gp-pi")
    assert best(trials).value < 1e-3
    assert settings(trials[:8]) != settings(search(SQUARE, bowl, 8))


@pytest.mark.parametrize(
    ("limit", "optimum"),
    [(0.5, -math.sqrt(2.5)), ((0.4, 0.5), -math.sqrt(2.5)), (0.01, -(0.05**0.5))],
)
def test_it_finds_the_best_within_a_limit(limit, optimum):
    goal = Goal(limits={"size": limit})

    def outcome(p):
        return Result(-p["x"] - 2 * p["y"], {"size": p["x"] ** 2 + p["y"] ** 2})

    found = make_sampler().recommend(SQUARE, goal, search(SQUARE, outcome, 25, goal=goal))
    assert goal.feasible(found.trial)
    assert found.value == pytest.approx(optimum, abs=0.01)


def test_the_front_of_zdt1_is_traced():
    goal = Goal(objectives=["a", "b"])

    def zdt1(p):
        far = 1 + 9 * p["y"]
        return Result(p["x"], {"a": p["x"], "b": far * (1 - math.sqrt(p["x"] / far))})

    front = np.array([goal.losses(t) for t in pareto(goal, search(SQUARE, zdt1, 30, goal=goal))])
    volume = np.diff(front[:, 0], append=1) @ np.maximum(1 - front[:, 1], 0)
    assert volume > 0.9 * 2 / 3  # The whole front dominates 2/3 of the unit square.


def test_five_objectives_head_for_where_they_all_agree():
    goal = Goal(objectives=list("abcde"))

    def outcome(p):
        metrics = {name: (p["x"] - k / 4) ** 2 + p["y"] for k, name in enumerate("abcde")}
        return Result(metrics["a"], metrics)

    late = search(SQUARE, outcome, 14, goal=goal)[8:]
    assert np.median([trial.params["y"] for trial in late]) < 0.05


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (1, -50)])
def test_a_warm_start_on_any_scale_saves_trials(scale, shift):
    space = Space(dict.fromkeys("abcd", UNIT))
    prior = search(space, lambda p: scale * bowl(p) + shift, 40, sampler="sobol")
    warm = search(space, bowl, 6, prior=prior)
    assert warm[0].origin == "warm start"
    assert best(warm).value < 0.1 * min(best(search(space, bowl, 6)).value, warm[0].value)


@pytest.mark.parametrize("seed", range(3))
def test_a_misleading_warm_start_is_overcome(seed):
    prior = search(SQUARE, lambda p: -bowl(p), 30, sampler="sobol", seed=seed)
    assert best(search(SQUARE, bowl, 25, prior=prior, seed=seed)).value < 1e-5


def test_cheap_looks_guide_the_full_trials():
    space = Space(dict.fromkeys("abcd", UNIT))
    looks = search(space, lambda p: bowl(p) / 4, 25)
    promoted = told(25, looks[0].params, bowl(looks[0].params))
    looks = [replace(look, share=0.25) for look in looks]
    assert best(search(space, bowl, 29, start=[*looks, promoted])).value < 1e-3


def _looks(space, loss, count, **keys):
    trials = []
    for number in range(count):
        trials = search(space, loss, number + 1, start=trials, **keys)
        trials[-1].share = 0.25
    return trials


@pytest.mark.parametrize("seed", range(3))
def test_cheap_looks_cover_each_branch_and_leave_the_polish_to_full_trials(seed):
    space = _branches("easy", "shy")

    def loss(p):
        return (p["easy"] - 0.4) ** 2 if "easy" in p else 5 + p["shy"]

    trials = _looks(space, loss, 16, seed=seed)
    assert sum("shy" in trial.params for trial in trials) >= 4
    assert "gp local" not in {trial.origin for trial in trials}


def test_failed_looks_count_as_a_rivals_turns():
    space = _branches("easy", "brittle", "shy")

    def loss(p):
        x = p[p["kind"]]
        if "brittle" in p:
            return 1 if x == 0.5 else math.nan
        return 5 + x if "shy" in p else (x - 0.4) ** 2

    turns = [t.params["kind"] for t in _looks(space, loss, 48) if t.origin == "gp elsewhere"]
    assert turns.count("shy") >= 3


def test_a_warm_start_on_another_scale_is_told_from_cheap_looks():
    prior = search(SQUARE, lambda p: 1000 * bowl(p), 5, sampler="sobol")
    looks = _looks(SQUARE, bowl, 4, sampler="random")
    history = read(TrialTable(SQUARE, looks), Goal(), np.ones(4, dtype=bool), prior)
    sources = outcomes.located(Features(SQUARE), history)[:, -2:]
    assert sources.tolist() == [[0, 1]] * 5 + [[0, 0]] * 4


def test_the_model_is_fitted_afresh_when_its_main_effects_end():
    trials = search(dict.fromkeys("abcdefghij", UNIT), bowl, 34, goal=Goal(noisy=False))
    fits = [t.carry["fits"]["objective 0"] for t in trials if t.carry]
    assert [fit["at"] for fit in fits if fit["logs"][MAIN] == ABSENT] == [33]


@pytest.mark.parametrize("odd_one", ["warm start", "no error"])
def test_a_trial_that_is_only_sometimes_modelled_causes_no_refits(odd_one, monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_POINTS", 20)
    stderr = 0.01 if odd_one == "no error" else None

    def loss(p):
        return Result(bowl(p), {}, stderr)

    start, prior = search(SQUARE, loss, 100, sampler="random"), []
    if stderr:
        start[20].stderr = None
    else:
        prior = search(SQUARE, bowl, 2, sampler="sobol")
    trials = search(SQUARE, loss, 150, start=start, prior=prior, goal=Goal(noisy=bool(stderr)))
    assert sum(bool(trial.carry) for trial in trials) <= 5  # Each time the data grows by a tenth.


def test_a_setting_that_had_only_a_look_is_open_for_a_full_trial():
    looks = [Trial(x, {"x": x}, "complete", x / 2, share=0.5) for x in range(4)]
    trials = search({"x": Int(0, 3)}, bowl, 20, start=[*looks, told(4, {"x": 3}, 3.0)])
    assert sorted(trial.params["x"] for trial in trials if trial.scored) == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", seeds(3))
def test_pruned_trials_count_as_poor_though_their_partial_sums_are_low(seed):
    trials = []
    for _ in range(20):
        trials = search(SQUARE, bowl, len(trials) + 1, start=trials, seed=seed)
        trial = trials[-1]
        trial.intermediate = [trial.value / 100, trial.value]
        if trial.params["x"] > 0.55:
            trial.state, trial.value = "pruned", trial.value / 100
            trial.intermediate = [trial.value]
    assert best(trials).value < 1e-3
    # Every third trial explores, and goes to poor regions whether or not trials are pruned there.
    others = [trial for trial in trials[8:] if trial.number % 3 != EXPLORE]
    assert sum(trial.state == "pruned" for trial in others) <= len(others) / 4  # Chance gives 45%.
    assert sum(trial.state == "pruned" for trial in trials[8:]) <= 3


def test_it_converges_on_a_bowl_but_not_while_it_still_gains():
    sampler = make_sampler()
    trials = search(SQUARE, bowl, 40)
    assert sampler.converged(SQUARE, Goal(), trials)
    assert not sampler.converged(SQUARE, Goal(), trials[:10])
    blind = sorted(search(SQUARE, bowl, 30, sampler="random"), key=lambda trial: trial.value)
    assert not sampler.converged(SQUARE, Goal(), blind)


def test_a_long_study_models_a_bounded_number_of_trials_and_still_improves(monkeypatch):
    sizes, factor = [], posterior._cholesky
    monkeypatch.setattr(posterior, "_cholesky", lambda a, b: sizes.append(len(a)) or factor(a, b))
    blind = search(SQUARE, bowl, 2000, sampler="sobol")
    assert best(search(SQUARE, bowl, 2005, start=blind)).value < 0.01 * best(blind).value
    assert max(sizes) == outcomes.MAX_POINTS


def test_the_explanation_recovers_slices_and_importances():
    space = Space({"x": UNIT, "y": UNIT, "idle": Choice(["a", "b"]), "fixed": 1})

    def gain(p):
        return 100 - 9 * (p["x"] - 0.3) ** 2 - 3 * (p["y"] - 0.3) ** 2

    found = explain(space, Goal("maximize"), search(space, gain, 40, sampler="sobol"))
    # Both terms have one shape, so their variances are as 9 squared to 3 squared.
    assert found.importances == pytest.approx({"x": 0.9, "y": 0.1, "idle": 0}, abs=0.05)
    along = found.slices["x"]
    truth = np.array([gain({**found.best, "x": x}) for x in along.values])
    np.testing.assert_allclose(along.mean, truth, atol=0.05)
    assert ((along.low <= truth + 1e-3) & (truth - 1e-3 <= along.high)).mean() > 0.9
    assert along.values[along.acquisition.argmax()] == pytest.approx(0.3, abs=0.03)
    assert found.slices["idle"].values == ["a", "b"]
