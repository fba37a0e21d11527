"""Noticing that an objective is noisy when nobody said so.

A rough loss looks as noisy to a model as a noisy one, and only a repeat tells them apart. So when
the model suspects noise, one trial moves a good setting by a ten-millionth of a range. A loss that
then jumps is noisy. An exact repeat, such as one given to `add`, settles the matter too.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tuner.samplers.goal import Goal
from tuner.samplers.proposal import Proposal
from tuner.samplers.table import TrialTable
from tuner.space import Space
from tuner.trial import Trial

PROBE = "noise probe"
_NUDGE = 1e-7


def is_noisy(table: TrialTable, goal: Goal) -> bool:
    """Whether noise was declared, reported as a standard error, or seen."""
    if goal.noisy is not None:
        return goal.noisy
    scored = table.where("scored", True)
    halves, settings = table.values[scored] / 2, table.settings[scored]
    lowest = np.full(len(scored), np.inf)
    np.minimum.at(lowest, settings, halves)
    differs = halves - lowest[settings] > 1e-9 * abs(halves)
    return bool((differs | (table.errors + table.column("jumped", _jumped) > 0)[scored]).any())


def _jumped(trial: Trial) -> bool:
    twin = trial.carry if trial.origin == PROBE and trial.scored else None
    return bool(twin and abs(trial.value - twin["twin"]) > twin["jump"])


def may_probe(table: TrialTable, goal: Goal) -> bool:
    """Whether noise was neither declared nor probed for."""
    return goal.noisy is None and not table.where("origin", PROBE).any()


def probe(space: Space, incumbents: Iterable[Trial], jump: float) -> Proposal | None:
    """A near twin of a good trial, which proves noise if its value differs by over `jump`.

    A loss may step at a round number, such as an end of a range, so those values stay put.
    """
    for trial in incumbents:
        for name, value in trial.params.items():
            parameter = space.parameters[name]
            if parameter.size is not None or not trial.scored:
                continue
            code = parameter.encode(value)
            if 0.001 < code < 0.999 and all(float(f"{x:.8g}") != x for x in (value, code)):
                twin = {**trial.params, name: parameter.decode(code + _NUDGE)}
                if not space.broken_by(twin):
                    return Proposal(twin, PROBE, {"twin": trial.value, "jump": jump})
    return None
