"""Noticing that an objective is noisy when nobody said so.

A rough loss looks as noisy to a model as a noisy one, and only a repeat tells them apart. So when
the model suspects noise, one trial moves a good setting by a ten-millionth of a range. A loss that
then jumps is noisy. An exact repeat, such as one given to `add`, settles the matter too.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tuner.samplers.base import Proposal
from tuner.samplers.draws import keys
from tuner.samplers.goal import Goal
from tuner.space import Space
from tuner.trial import Trial

PROBE = "noise probe"
_NUDGE = 1e-7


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
        twin = trial.carry if trial.origin == PROBE else None
        if twin and abs(value - twin["twin"]) > twin["jump"]:
            return True
    return False


def may_probe(goal: Goal, trials: Sequence[Trial]) -> bool:
    """Whether noise was neither declared nor probed for."""
    return goal.noisy is None and all(trial.origin != PROBE for trial in trials)


def probe(space: Space, leaders: Iterable[Trial], jump: float) -> Proposal | None:
    """A near twin of a good trial, which proves noise if its value differs by over `jump`.

    A loss may step at a round number, such as an end of a range, so those values stay put.
    """
    for trial in leaders:
        for name, value in trial.params.items():
            parameter = space.parameters[name]
            if parameter.size is not None or not trial.scored:
                continue
            code = parameter.encode(value)
            if 0.001 < code < 0.999 and all(float(f"{x:.8g}") != x for x in (value, code)):
                twin = {**trial.params, name: parameter.decode(code + _NUDGE)}
                return Proposal(twin, PROBE, {"twin": trial.value, "jump": jump})
    return None
