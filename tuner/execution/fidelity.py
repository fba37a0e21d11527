"""How much of a full evaluation each trial gets: which end early, and which are run in full.

A cheap look and a pruned trial are both low-fidelity trials. The sampler learns from them, but
neither can be the best, so the most promising is *promoted*: its setting is run again in full.

While a search improves quickly, about one trial in three beats all before it, and finishing each
of those would take most of the steps. So a leading trial is pruned too, until the pruned trials
since the last complete one have had twice the steps of a full run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tuner.execution.pruning import StoppingRule
from tuner.samplers import Goal, Proposal
from tuner.samplers.curves import Curves, has_forecast, last_step, read_curves
from tuner.samplers.gp.features import features_of
from tuner.samplers.noise import PROBE
from tuner.samplers.table import TrialTable, encoded
from tuner.space import Space
from tuner.trial import Trial

PROMOTED = "promoted"
FINISH_AFTER, PROMOTE_AFTER = 2.0, 2.5
"""Once pruned trials have had the steps of this many full runs, a new leader is finished. If none
has come by the second figure, the leading pruned trial is promoted."""
LAST_PROMOTIONS = 2
"""So many trials at the end of a budget may be promotions, in case the first disappoints."""
_LOOK_BACK = 200


def stopping_rule(
    space: Space, goal: Goal, trials: Sequence[Trial], trial: Trial, closing: bool
) -> StoppingRule:
    """The rule for a trial that starts now.

    If the study is `closing`, no promotion may follow, so a trial that beats the best is finished.
    """
    table = TrialTable(space, trials)
    curves, best = read_curves(table, goal), _best_loss(table, goal)
    if curves is None or best == math.inf or trial.origin == PROBE:
        return StoppingRule()
    point = features_of(space)(encoded(space, [trial]))[0]
    if trial.origin == PROMOTED:  # It has already been judged at the early rungs.
        rungs = curves.model.reference.rungs
        judged = max((last_step(t) for t in trials if t.params == trial.params), default=0)
        return StoppingRule(curves.model, point, best, int(np.searchsorted(rungs, judged, "right")))
    # Only a full run shows whether a setting keeps the limits.
    if closing or goal.limits or trial.origin in ("default", "start"):
        return StoppingRule(curves.model, point, best)
    bar = min(best, float(_candidates(table, curves).min()))
    put_off = _runs_spent(trials, curves) < FINISH_AFTER
    return StoppingRule(curves.model, point, bar, put_off=put_off)


def promoted_look(goal: Goal, looks: Sequence[Trial]) -> list[Proposal]:
    """The setting of the best cheap look, if any is complete."""
    ranked = sorted((trial for trial in looks if trial.state == "complete"), key=goal.rank)
    return [Proposal(trial.params, PROMOTED) for trial in ranked[:1]]


def promoted_trial(
    space: Space, goal: Goal, trials: Sequence[Trial], closing: bool
) -> list[Proposal]:
    """The setting of a pruned trial that is forecast to be the best, if a promotion is due."""
    if goal.limits or not any(map(has_forecast, trials[-_LOOK_BACK:])):
        return []
    table = TrialTable(space, trials)
    curves = read_curves(table, goal)
    if curves is None or not (closing or _runs_spent(trials, curves) >= PROMOTE_AFTER):
        return []
    losses = _candidates(table, curves)
    leader = trials[int(losses.argmin())]
    return [Proposal(leader.params, PROMOTED)] if losses.min() < _best_loss(table, goal) else []


def _best_loss(table: TrialTable, goal: Goal) -> float:
    """That of the best complete trial within the limits."""
    eligible = table.where("scored", True)
    if goal.limits:
        eligible &= table.column(("feasible", repr(goal.limits)), goal.feasible) > 0
    return float((goal.sign * table.values[eligible]).min(initial=math.inf))


def _candidates(table: TrialTable, curves: Curves) -> np.ndarray:
    """(n,) the forecast loss of each trial that could be promoted, and infinity for the rest."""
    waiting = curves.hopeful & ~table.where("origin", PROMOTED)
    return np.where(waiting & curves.latest, curves.losses, math.inf)


def _runs_spent(trials: Sequence[Trial], curves: Curves) -> float:
    """The steps of the trials since the last one to be run in full, counted in full runs."""
    steps = 0.0
    for trial in reversed(trials[-_LOOK_BACK:]):
        if trial.scored or (trial.origin == PROMOTED and trial.state == "running"):
            break
        steps += last_step(trial) if trial.state == "pruned" else 0
    return float(steps / curves.model.reference.rungs[-1])
