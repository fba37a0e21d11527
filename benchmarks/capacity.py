"""Each real trace is tuned on its first four fifths with default settings, and its controller.json
then serves the last fifth. A unit and a start each cost 1, and the boot delay is two rounds. Either
a unit's worth of unserved load costs 50, or at most 1% of rounds may be short. The cost is divided
by that of the best tuned rule: reactive, a rolling quantile or a constant. A trace that is short in
over 1.5% of rounds counts as at least 1. Seven of the 23 traces were set aside during the design.

The rollout's peer solves each round's window of exact forecasts with SciPy's `milp`.
"""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

import tuner
from benchmarks._milp import solve
from benchmarks._traces import deployed, geometric_mean, listed, load, marks, serve, split
from benchmarks.harness import SHARED_DATA, Figure, best_time, duration
from benchmarks.production import demand
from oco_core.capacity import ALGORITHMS, Capacity, simulate
from oco_core.predictors import PREDICTORS

COMMON = {"kind": "capacity", "start_cost": 1.0, "delay": 2, "lower": 1}


def served(name: str, unit: float, limited: bool) -> tuple[float, float]:
    """The cost of a served round, and the share that are short."""
    history, rest = split(load(name))
    goal = {"max_shortfall_rate": 0.01} if limited else {"shortfall_cost": 50 / unit}
    controller = deployed(history, unit_capacity=unit, **COMMON, **goal)
    orders = torch.tensor(serve(controller, rest))[:, None]
    usage = controller.problem.usage(orders, torch.tensor(rest)[:, None], orders[0])
    return float(usage.cost.mean()), int((usage.unserved > 0).sum()) / np.isfinite(rest).sum()


def against_rules(table: pd.DataFrame) -> Iterator[Figure]:
    def results(limited: bool) -> pd.DataFrame:
        rows = {name: served(name, unit, limited) for name, unit in table["unit_capacity"].items()}
        return pd.DataFrame(rows, index=["cost", "short"]).T

    ratios = results(False)["cost"] / table["rule_priced"]
    daily = ratios[table["daily"]]
    yield Figure(
        "Priced: cost over the rule's", geometric_mean(ratios), "", 0.9, True, listed(ratios)
    )
    yield Figure("Priced: on daily loads", geometric_mean(daily), "", 0.82, True, listed(daily))
    yield Figure("Priced: the worst trace", ratios.max(), "", 1.1, True)
    limited = results(True)
    short, ratios = 100 * limited["short"], limited["cost"] / table["rule_slo"]
    ratios = ratios.where(short <= 1.5, ratios.clip(lower=1))
    yield Figure("1% limit: median share of rounds short", short.median(), "%", 1, True)
    yield Figure("1% limit: traces above 1.5%", (short > 1.5).sum(), "", 2, True)
    yield Figure("1% limit: the worst share", short.max(), "%", 3, True, short.idxmax())
    yield Figure(
        "1% limit: cost over the rule's", geometric_mean(ratios), "", 0.95, True, listed(ratios)
    )


def rollout() -> Figure:
    problem = Capacity(1000.0, start_cost=1.0, shortfall_cost=0.05, delay=2, lower=1)
    values, mpc = demand(10_000), ALGORITHMS["mpc"](lookahead=10, lead_growth=0.0)
    signal, start = torch.tensor(values)[:, None], torch.tensor([15.0]).double()
    ours = best_time(lambda: simulate(problem, mpc, PREDICTORS["perfect"](), signal, start))
    theirs = best_time(lambda: [solve(problem, values[t : t + 12], 15.0) for t in range(50)]) * 200
    return Figure.speed_up("A rollout of 10,000 rounds", ours, "milp", theirs, 100)


def study_time() -> Figure:
    def seconds(**problem: object) -> float:
        began = time.process_time()
        task = tuner.load({"problem": {"trace": demand(10_000), **problem}})
        task.run(None, progress=False)
        return time.process_time() - began

    tracking = min(seconds(switching_cost=2000) for _ in range(2))
    goals = ({"shortfall_cost": 0.05}, {"max_shortfall_rate": 0.01})
    ours = max(seconds(unit_capacity=1000.0, **COMMON, **goal) for goal in goals)
    detail = f"{duration(ours)}; tracking {duration(tracking)}"
    return Figure("A study's time over a tracking study's", ours / tracking, "×", 5, True, detail)


def run() -> Iterator[Figure]:
    yield rollout()
    yield study_time()
    if (SHARED_DATA / "traces").is_dir():
        yield from against_rules(marks())
