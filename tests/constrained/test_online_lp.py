"""Each algorithm at its defaults on 50 online linear programmes, each with budgets of its own."""

import numpy as np
import pytest
import scipy.optimize

from oco_core.constrained import ALGORITHMS, Constraints, Feedback, Setting
from oco_core.hyper import build, stack
from tests.constrained.problems import box, tensor
from tuner.oco.constrained.kinds.online_lp import OnlineLinearProgramme

DRAWS, ROUNDS = 50, 5_000


class Lanes(Setting):
    """A setting with one set of constraints a lane, which the usual check of shapes refuses."""

    def __post_init__(self):
        pass


# Mean regret and violation that a separate implementation measured, on draws of its own.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "regret", "violation"),
    [
        ("ogd", -652, 0),
        ("clipped-queue", -653, 0.54),
        ("predictive-queue", -930, 0.16),
        ("mahdavi", 79, 913),
        ("yuan-lamperski", 394, 175),
        ("yu-neely", 104, 3.6),
        ("recoo", -344, 0.13),
        ("sinha-vaze", -2140, 3060),
    ],
)
def test_mean_regret_and_violation_are_those_of_a_separate_implementation(kind, regret, violation):
    rng = np.random.default_rng(0)
    A, b = rng.uniform(0, 1, (DRAWS, 3, 2)), rng.uniform(0, 2, (DRAWS, 3))
    costs = tensor([OnlineLinearProgramme(rounds=ROUNDS).draw(rng) for _ in range(DRAWS)])
    hints = costs + tensor(rng.normal(0, 0.5, costs.shape))
    steepest = float(costs.norm(dim=-1).amax(-1).mean())
    shared = {"domain": box(2), "horizon": ROUNDS, "gradient_bound": steepest}
    fixed = {"step": ROUNDS**-0.5} if kind == "ogd" else {}
    algorithms, statics = [], []
    for rows, limits, total in zip(A, b, costs.sum(1).numpy(), strict=True):
        own = Setting(constraints=Constraints(tensor(rows), tensor(limits)), **shared)
        algorithms.append(build(ALGORITHMS[kind], own, **fixed))
        statics.append(scipy.optimize.linprog(total, rows, limits, bounds=(-1, 1)).fun)
    lanes = Lanes(constraints=Constraints(tensor(A), tensor(b)), **shared)
    algorithm, cost, excess = stack(algorithms), 0, 0
    state = algorithm.init(lanes, costs.new_zeros(DRAWS, 2))
    for hint, observed in zip(hints.unbind(1), costs.unbind(1), strict=True):
        action, state = algorithm.decide(lanes, state, hint)
        seen = Feedback(lanes, action, observed)
        state = algorithm.update(lanes, state, seen)
        cost, excess = cost + seen.loss_value, excess + seen.scored_values.relu().sum(-1)
    for ours, theirs in ((cost - tensor(statics), regret), (excess, violation)):
        # Three standard errors of the difference between two such means.
        assert abs(ours.mean() - theirs) <= 3 * ours.std() * (2 / DRAWS) ** 0.5
