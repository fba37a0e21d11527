"""The initial design, which needs no model: defaults, warm starts, options and Sobol points."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tuner.samplers.draws import SAME, Tried, sobol
from tuner.samplers.goal import Goal
from tuner.samplers.gp.features import features_of
from tuner.samplers.proposal import Proposal
from tuner.samplers.table import TrialTable
from tuner.space import Choice, Space
from tuner.trial import Params, Trial

GLOBAL, LOCAL, ELSEWHERE, PLATEAU = "gp", "gp local", "gp elsewhere", "explore"
"""The origins of trials after the initial design."""

_ENOUGH = 3
"""The trials that a first model needs. Those of options are alike, so count for a half."""
_WARM_STARTS = 3
_MAX_OPTION_TRIALS = 16


def initial_design(
    table: TrialTable, goal: Goal, prior: Sequence[Trial], seed: int
) -> Proposal | None:
    """The next trial of the initial design, or None once it is over."""
    if any(trial.origin in (GLOBAL, LOCAL) for trial in reversed(table.trials)):
        return None
    space, tried = table.space, Tried(table)
    for proposal in _in_order(space, goal, table.trials, prior, seed):
        params = space.nearest_feasible(proposal.params)
        if tried.distances(space.encode(params)[None])[0] > SAME:
            return proposal._replace(params=params)
    return None


def _in_order(
    space: Space, goal: Goal, trials: Sequence[Trial], prior: Sequence[Trial], seed: int
) -> Iterator[Proposal]:
    earlier = sorted((trial for trial in prior if trial.scored), key=goal.rank)
    if defaults := space.defaults():
        yield Proposal(defaults, "default")
    for trial in earlier[:_WARM_STARTS]:
        beyond = abs(space.encode(trial.params)[features_of(space).ranges] - 0.5) > 0.5
        if not beyond.any():
            yield Proposal(dict(trial.params), "warm start")
    if not defaults and len(trials) + len(earlier) < _ENOUGH:
        yield Proposal(space.complete({}), "centre")
    looked = sum(trial.origin == "option" for trial in trials)
    if looked < _MAX_OPTION_TRIALS:
        yield from (
            Proposal(params, "option") for params in _untried_options(space, goal, trials, earlier)
        )
    if len(trials) - looked / 2 + len(earlier) < _ENOUGH:
        yield space_filling(space, trials, seed)


def space_filling(space: Space, trials: Sequence[Trial], seed: int) -> Proposal:
    """The next point of the Sobol sequence."""
    uniform = sobol(len(space.names), seed, len(trials))
    return Proposal(space.decode(space.draw(uniform[None])[0]), "sobol")


def _untried_options(
    space: Space, goal: Goal, trials: Sequence[Trial], earlier: Sequence[Trial]
) -> Iterator[Params]:
    """Settings with options that no trial has had, each at its branch's defaults.

    The other choices are those of the best trial so far, so that good options accumulate.
    """
    choices = {
        name: choice
        for name in space.names
        if isinstance(choice := space.parameters[name], Choice) and choice.size > 1
        if name in space.parents or not (choice.ordered or choice.size > _MAX_OPTION_TRIALS)
    }
    best = min((t for t in trials if t.state == "complete"), key=goal.rank, default=None)
    kept = {name: best.params[name] for name in choices if name in best.params} if best else {}
    untried = {}
    for name, choice in choices.items():
        had = {choice.encode(t.params[name]) for t in (*trials, *earlier) if name in t.params}
        untried[name] = [option for index, option in enumerate(choice.options) if index not in had]
    # The widest choice goes last, so that a cap on these trials cuts only it short.
    for name in sorted(untried, key=lambda name: choices[name].size):
        for option in untried[name]:
            params = space.complete({**kept, **_way_to(space, name), name: option})
            if name in params:
                yield params


def _way_to(space: Space, name: str) -> Params:
    """Values of a parameter's ancestors that make it active."""
    way: Params = {}
    waiting = [name]
    while waiting:
        for parent, codes in space.conditions[waiting.pop()][0].items():
            if parent not in way:
                way[parent] = space.parameters[parent].decode(min(codes))
                waiting.append(parent)
    return way
