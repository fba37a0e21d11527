"""The capacity problem's costs and plans, against its definition and a mixed-integer solver."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks._milp import solve
from oco_core import SettingError, SolverError
from oco_core.capacity import ALGORITHMS, Capacity, best_constant, offline_optimum, simulate
from oco_core.capacity.algorithms.base import Workload
from oco_core.hyper import build
from oco_core.predictors import PREDICTORS


def case(seed, rate=False, rounds=24):
    rng = np.random.default_rng(seed)

    def maybe(value):
        return value if rng.random() < 0.5 else None

    problem = Capacity(
        10.0,
        unit_cost=rng.uniform(0.5, 2),
        start_cost=rng.uniform(0, 6),
        shortfall_cost=rng.uniform(0.3, 2) * (not rate or seed % 2),
        max_shortfall_rate=rng.uniform(0.03, 0.3) if rate else None,
        delay=int(rng.integers(4)),
        lower=int(rng.integers(3)),
        upper=maybe(int(rng.integers(8, 12))),
        max_step_up=maybe(int(rng.integers(1, 4))),
        max_step_down=maybe(int(rng.integers(1, 4))),
    )
    load = (45 + 30 * np.sin(np.arange(rounds) / 2 + seed) + rng.normal(0, 12, rounds)).round()
    load[rng.random(rounds) < 0.1] = np.nan
    return problem, torch.tensor(load)[:, None], torch.tensor([float(rng.integers(3, 9))]).double()


def test_a_worked_example_of_the_costs():
    problem = Capacity(10.0, unit_cost=2.0, start_cost=3.0, shortfall_cost=1.0, delay=1)
    orders, load = torch.tensor([[[1, 3, 3, 2]], [[10, 25, 31, math.nan]]]).double().mT
    usage = problem.usage(orders, load, torch.ones(1).double())
    assert usage.unserved.tolist() == [0, 15, 1, 0]
    assert usage.cost.tolist() == [2, 6 + 6 + 15, 6 + 1, 4]


def test_a_load_of_exactly_the_capacity_is_not_short():
    problem, units = Capacity(0.1, max_shortfall_rate=0.1), torch.arange(1.0, 200).double()
    assert problem.needed(units * 0.1).equal(units)


@pytest.mark.parametrize("rate", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_the_offline_optimum_agrees_with_milp(seed, rate):
    problem, load, start = case(seed, rate)
    least = solve(problem, load[:, 0].numpy(), float(start))[0]
    if least == math.inf:
        with pytest.raises(SolverError, match="no plan"):
            offline_optimum(problem, load, start)
        return
    plan = offline_optimum(problem, load, start)
    usage = problem.usage(plan, load, start)
    assert float(usage.cost.sum()) == pytest.approx(least, rel=1e-6)
    assert problem.allows(plan, start)
    assert (usage.unserved > 0).sum() <= (problem.max_shortfall_rate or 1) * load.isfinite().sum()
    free = offline_optimum(problem, load)
    assert problem.usage(free, load, free[0]).cost.sum() <= least + 1e-6


@pytest.mark.parametrize("seed", range(40))
def test_on_exact_forecasts_mpcs_order_begins_an_optimal_window(seed):
    problem, load, start = case(seed, rounds=12)
    load = load.nan_to_num(40.0)
    mpc = ALGORITHMS["mpc"](lead_growth=0.2, lookahead=12 - problem.delay)
    order = float(mpc.decide(problem, mpc.init(problem, start), load)[0])
    window = problem, load[:, 0].numpy(), float(start)
    assert solve(*window, first=order)[0] == pytest.approx(solve(*window)[0], rel=1e-6)


@pytest.mark.parametrize("rate", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_the_best_constant_is_the_best_of_all_constants(seed, rate):
    problem, load, _ = case(seed, rate, rounds=100)
    problem, costs = replace(problem, upper=None), {}
    for units in range(problem.lower, 15):
        orders = torch.full_like(load, units)
        usage = problem.usage(orders, load, orders[0])
        if (usage.unserved > 0).sum() <= (problem.max_shortfall_rate or 1) * load.isfinite().sum():
            costs[units] = float(usage.cost.sum())
    assert best_constant(problem, load) == min(costs, key=costs.get)


@pytest.mark.parametrize("kind", ALGORITHMS)
@pytest.mark.parametrize("seed", range(4))
def test_rounds_one_by_one_and_lanes_together_agree_and_keep_the_limits(kind, seed):
    problem, load, start = case(seed, seed > 1 and kind != "hedged-mpc", rounds=70)
    algorithm, predictor = build(ALGORITHMS[kind], Workload(problem, load)), PREDICTORS["ewma"]()
    alone = simulate(problem, algorithm, predictor, load, start).decisions
    both = simulate(problem, algorithm, predictor, torch.stack([load.flip(0), load]), start)
    assert both.decisions[1].equal(alone)
    state = predictor.init(start * problem.unit_capacity)
    forecasts = predictor.run(state, load, algorithm.leads(problem))[0]
    stepped = ALGORITHMS.base.run(
        algorithm, problem, algorithm.init(problem, start), forecasts, load
    )
    assert stepped[0].equal(alone)


def orders_of(kind, problem, load, start, **values):
    load, start = torch.tensor(load).double()[:, None], torch.tensor([start]).double()
    algorithm = build(ALGORITHMS[kind], Workload(problem, load), **values)
    return simulate(problem, algorithm, PREDICTORS["ewma"](rate=0.05), load, start).decisions[:, 0]


def test_the_reactive_rule_follows_the_autoscalers_formula_tolerance_and_window():
    problem, rule = Capacity(100.0, shortfall_cost=1.0), {"target_utilisation": 0.75, "window": 3}
    # 50 units at 90% become 60. At 80% they are within the tolerance. A fall waits out the window.
    load = [4500, 4800, 1500, 1500, 1500, math.nan, 1500]
    assert orders_of("reactive", problem, load, 50, **rule).tolist() == [50, 60, 60, 60, 60, 20, 20]


def test_the_rolling_quantile_is_numpys():
    problem, load = Capacity(1.0, shortfall_cost=9.0), np.random.default_rng(0).gamma(5, 9, 200)
    orders = orders_of("quantile", problem, load, 0, exceedance=0.1, window=40)
    windows = np.lib.stride_tricks.sliding_window_view(load[:-1], 40)
    assert (
        orders[40:].tolist()
        == np.ceil(np.quantile(windows, 0.9, 1, method="inverted_cdf")).tolist()
    )


def test_a_priced_shortfall_gives_the_newsvendors_quantile():
    load = np.random.default_rng(0).normal(1000, 50, 6000)
    orders = orders_of("mpc", Capacity(1.0, shortfall_cost=20.0), load, 1000, volatility=0.0)
    assert np.mean(load[1000:] > orders[1000:].numpy()) == pytest.approx(1 / 20, abs=0.008)


def test_the_service_level_survives_a_change_in_the_load():
    rng, problem = np.random.default_rng(0), Capacity(5.0, max_shortfall_rate=0.02, delay=2)
    load = np.r_[rng.normal(100, 3, 2000), 300 + 20 * rng.standard_t(3, 4000)]
    orders = orders_of("mpc", problem, load, 21)[:, None]
    short = problem.usage(orders, torch.tensor(load)[:, None], orders[0]).unserved > 0
    assert 0.01 < short[2000:].double().mean() <= 0.02


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "none is worth running"),
        ({"max_shortfall_rate": 1.0}, "below 1"),
        ({"shortfall_cost": 1.0, "delay": 1.5}, "whole number"),
        ({"shortfall_cost": 1.0, "lower": 3, "upper": 2}, "above upper"),
    ],
)
def test_a_problem_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(SettingError, match=cause):
        Capacity(10.0, **fields)
