import math

import numpy as np
import pytest

from tuner.compare import Comparison
from tuner.compare.growth import exponents, slope
from tuner.compare.searches import widened
from tuner.compare.standings import Board, Entry, Gap, Score, Search, ranked
from tuner.intervals import mean_interval


def entry(kind, loss, metrics=None, **fields):
    score = Score(loss=loss, metrics=metrics or {}, **fields)
    return Entry(kind=kind, study=kind, tuned=score, default=score)


def within_one(first, second):
    mean = first.tuned.loss - second.tuned.loss
    return Gap(mean=mean, low=mean - 1, high=mean + 1, tie=abs(mean) <= 1)


def test_ties_share_a_rank_without_chaining_and_broken_limits_come_after():
    losses = {"d": 2.4, "x": None, "b": 0.8, "a": 0, "c": 1.6, "e": 9}
    entries = [entry(kind, loss) for kind, loss in losses.items()]
    entries.append(entry("cheat", -0.5, flaw="over the limits"))
    order = [(each.kind, each.rank) for each in ranked(entries, within_one)]
    assert order == [("a", 1), ("b", 1), ("c", 3), ("d", 3), ("e", 5), ("cheat", 6), ("x", None)]


def test_the_exponents_interval_covers_the_truth_19_times_in_20():
    rng, horizons = np.random.default_rng(0), np.array([100, 300, 1000, 3000])
    fits = [slope(horizons, 3 * horizons**0.5 * rng.lognormal(0, 0.1, 4)) for _ in range(2000)]
    # The share has a standard error of 0.005.
    assert np.mean([fit.low < 0.5 < fit.high for fit in fits]) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("luck", [0.0, 0.2, 3.0])
def test_an_interval_covers_the_truth_whether_the_data_or_the_search_is_the_luckier(luck):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        gaps = luck * rng.normal(size=(3, 1)) + rng.normal(size=32) + rng.normal(0, 0.3, (3, 32))
        plain = mean_interval(gaps.mean(0), serial=False)
        covered.append([i.low < 0 < i.high for i in (plain, widened(plain, gaps.mean(1)))])
    over_data, over_both = np.mean(covered, 0)
    assert 0.935 < over_both < 0.995  # The share has a standard error of 0.006.
    assert over_data < 0.93 or not luck


@pytest.mark.parametrize(("other", "hinted"), [((1.5, 9.0), True), ((1.05, 9.0), False)])
def test_a_tie_that_is_won_at_every_seed_suggests_more_seeds(other, hinted):
    entries = [entry("a", 1.05), entry("b", 5.0)]
    for each, losses in zip(entries, ((1.0, 1.1), other), strict=True):
        common = {"study": "", "seed": 0, "trials": 1, "chosen": {}}
        each.rank, each.searches = 1, [Search(tuned=Score(loss=x), **common) for x in losses]
    labels = dict.fromkeys(("judged_on", "loss_label", "default_label"), "")
    board = Board(point={}, entries=entries, **labels)
    verdict = Comparison("", "algorithm", ["a", "b"], 1, {}, [board]).verdict
    assert ("more seeds" in verdict[-1]) == hinted


def test_two_horizons_give_a_slope_but_no_interval():
    fit = slope([100, 400], [10, 20])
    assert (fit.mean, fit.low, fit.high) == (pytest.approx(0.5), -math.inf, math.inf)


def test_no_exponent_is_fitted_to_what_has_no_logarithm():
    labels = dict.fromkeys(("judged_on", "loss_label", "default_label"), "")
    boards = [
        Board(point={"rounds": t}, entries=[entry("a", 0, {"regret": r, "violation": 0})], **labels)
        for t, r in [(10, -1), (20, 2), (40, 4)]
    ]
    found = {(e.metric, e.fitted, e.reason) for e in exponents(boards, "rounds", ["a"])}
    assert found == {
        ("regret", None, "not always above zero"),
        ("violation", None, "never above zero"),
    }
