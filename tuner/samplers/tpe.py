"""hyperopt's tree-structured Parzen estimator, as a sampler for any space."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import hyperopt
import numpy as np
from hyperopt import hp

from tuner.errors import InputError
from tuner.samplers.base import Sampler
from tuner.samplers.draws import Tried, generator
from tuner.samplers.goal import Goal
from tuner.samplers.proposal import Proposal
from tuner.samplers.table import TrialTable, encoded
from tuner.space import Choice, Parameter, Space
from tuner.space.distributions import TAIL, Drawn, Weighted
from tuner.trial import Params, Trial

_RETRIES = 8


class TPESampler(Sampler):
    """TPE on the codes of a space. It sees only the parameters that were active in each trial."""

    @property
    def name(self) -> str:
        return "tpe"

    def suggest(
        self,
        space: Space,
        goal: Goal,
        trials: Sequence[Trial],
        count: int,
        seed: int,
        prior: Sequence[Trial] = (),
    ) -> list[Proposal]:
        if len(goal.objectives) > 1:
            raise InputError('TPE takes one objective. For several, use sampler="gp".')
        known = [trial for trial in trials if trial.state != "withdrawn"]
        observed = _documents(space, [*prior, *known], _ranks(goal, prior) + _ranks(goal, known))
        tried, proposals = Tried(TrialTable(space, trials)), []
        for number in range(len(trials), len(trials) + count):
            rng = generator(seed, number)
            ideas = map(space.nearest_feasible, islice(_ideas(space, observed, rng), _RETRIES))
            params = next(ideas) if goal.noisy else tried.fresh(ideas, rng)
            if params is None:
                break
            tried.add(params)
            proposals.append(Proposal(params, "tpe"))
        return proposals


def _ranks(goal: Goal, trials: Sequence[Trial]) -> list[float | None]:
    """Each complete trial's place among those of its share. TPE reads None as the worst."""
    ranks: list[float | None] = [None] * len(trials)
    for share in {trial.share for trial in trials}:
        rows = [row for row, t in enumerate(trials) if t.state == "complete" and t.share == share]
        for place, row in enumerate(sorted(rows, key=lambda row: goal.rank(trials[row]))):
            ranks[row] = place / len(rows)
    return ranks


def _documents(space: Space, trials: list[Trial], losses: list[float | None]) -> Any:
    kinds = [int if isinstance(space.parameters[name], Choice) else float for name in space.names]
    observed = hyperopt.Trials()
    for tid, (codes, loss) in enumerate(zip(encoded(space, trials).tolist(), losses, strict=True)):
        vals = {
            name: [] if math.isnan(code) else [kind(code)]
            for name, kind, code in zip(space.names, kinds, codes, strict=True)
        }
        idxs = {name: [tid] * len(values) for name, values in vals.items()}
        misc = {"tid": tid, "idxs": idxs, "vals": vals}
        observed.trials.append({"tid": tid, "misc": misc, "result": {"loss": loss}})
    return observed


def _ideas(space: Space, observed: Any, rng: np.random.Generator) -> Iterator[Params]:
    while True:
        seed = rng.integers(2**31 - 1)
        (doc,) = hyperopt.tpe.suggest(
            [len(observed)], _domain(space), observed, seed, verbose=False
        )
        codes = {name: values[0] for name, values in doc["misc"]["vals"].items()}
        yield space.walk(lambda name, parameter, codes=codes: parameter.decode(codes[name]))  # type: ignore[misc]


@lru_cache(maxsize=4)
def _domain(space: Space) -> Any:
    priors = [_prior(name, space.parameters[name]) for name in space.names]
    return hyperopt.Domain(None, [priors])  # hyperopt cannot sort a graph of one empty node.


def _prior(name: str, parameter: Parameter) -> Any:
    if isinstance(parameter, Weighted):
        total = sum(parameter.weights)
        return hp.pchoice(name, [(w / total, raw) for raw, w in enumerate(parameter.weights)])
    if isinstance(parameter, Choice):
        return hp.randint(name, parameter.size)
    if isinstance(parameter, Drawn) and parameter.normal:
        return hp.normal(name, 0.5, 1 / (2 * TAIL))
    return hp.uniform(name, 0, 1)
