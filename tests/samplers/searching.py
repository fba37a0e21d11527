"""A bare ask-and-tell loop, so that samplers are tested without a study."""

import json
import math
import os

from tuner.samplers import Goal, make_sampler
from tuner.space import as_space
from tuner.trial import Result, Trial


def seeds(count):
    """The seeds of a test that must hold on any. Set TEST_SEEDS to try more of them."""
    return range(int(os.environ.get("TEST_SEEDS", count)))


def search(space, loss, budget, *, goal=None, sampler="gp", seed=0, batch=1, start=(), prior=()):
    """The trials of a search. A loss that is not finite makes a failed trial."""
    space, sampler, trials = as_space(space), make_sampler(sampler), list(start)
    while len(trials) < budget:
        count = min(batch, budget - len(trials))
        proposals = sampler.suggest(space, goal or Goal(), trials, count, seed, prior)
        if not proposals:
            break
        for params, origin, carry in proposals:
            trials.append(told(len(trials), params, loss(params)))
            trials[-1].origin, trials[-1].carry = origin, json.loads(json.dumps(carry))
    return trials


def told(number, params, outcome):
    result = outcome if isinstance(outcome, Result) else Result(outcome)
    if not math.isfinite(result.value):
        return Trial(number, params, "failed")
    return Trial(number, params, "complete", result.value, result.metrics, result.stderr)


def best(trials):
    return min((trial for trial in trials if trial.scored), key=lambda trial: trial.value)


def settings(trials):
    return [tuple(trial.params.items()) for trial in trials]


def bowl(params):
    """Least, at zero, where every parameter is 0.3."""
    return sum((value - 0.3) ** 2 for value in params.values())
