"""Noticing that an objective is noisy when nobody said so.

A rough loss looks as noisy to a model as a noisy one, and only a repeat tells them apart. So when
the model suspects noise, one trial moves the best setting by a millionth of a range. A loss that
then jumps is noisy. An exact repeat, such as one given to `add`, settles the matter too.
"""

from __future__ import annotations

from collections.abc import Sequence

from tuner.samplers.base import Proposal
from tuner.samplers.draws import keys
from tuner.samplers.goal import Goal
from tuner.space import Space
from tuner.trial import Params, Trial

PROBE = "noise probe"
_NUDGE = 1e-6
_JUMP = 0.01
"""The share of the suspected noise by which a probe must differ to prove it."""


def is_noisy(space: Space, goal: Goal, trials: Sequence[Trial]) -> bool:
    """Whether noise was declared, reported as a standard error, or seen."""
    if goal.noisy is not None:
        return goal.noisy
    scored = [trial for trial in trials if trial.scored]
    first: dict[bytes, float] = {}
    for trial, key in zip(scored, keys(space, scored), strict=True):
        value = trial.value or 0.0
        if trial.stderr or abs(first.setdefault(key, value) - value) > 1e-9 * abs(value):
            return True
        if trial.origin == PROBE and abs(value - trial.carry["twin"]) > trial.carry["jump"]:
            return True
    return False


def may_probe(goal: Goal, trials: Sequence[Trial]) -> bool:
    """A second probe, much later, makes up for two draws that agreed by chance."""
    probes = [place for place, trial in enumerate(trials) if trial.origin == PROBE]
    return goal.noisy is None and (not probes or (len(probes) == 1 and len(trials) > 2 * probes[0] + 10))


def probe(space: Space, best: Trial, suspected: float) -> Proposal | None:
    """A near twin of `best`, to test for noise of sd `suspected`; None if it has no real range."""
    for name, value in best.params.items():
        parameter = space.parameters[name]
        if parameter.size is None:
            code = parameter.encode(value)
            twin: Params = {**best.params, name: parameter.decode(code + (_NUDGE if code < 0.5 else -_NUDGE))}
            return Proposal(twin, PROBE, {"twin": best.value, "jump": _JUMP * suspected})
    return None
