"""The schedule: where each trial after the initial design is sought, and by which measure.

Trials take turns in cycles of three: explore, improve, refine. The first of `RULES` that applies
decides a trial. If none does, it maximises the expected improvement over the whole space.
`python -m benchmarks ablation` measures what each rule is worth.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.samplers.gp.design import ELSEWHERE, GLOBAL, LOCAL, PLATEAU
from tuner.samplers.gp.features import features_of
from tuner.samplers.gp.observations import Observations
from tuner.samplers.gp.plateaus import on_plateau
from tuner.samplers.gp.restarts import Restart, Standings
from tuner.space import Space

EXPLORE, IMPROVE, REFINE = TURNS = range(3)
"""A trial's turn is its number modulo three."""

OPTIMISM = 3.0
"""How many standard deviations below the mean the lower confidence bound lies."""
OVERSURE = 0.01
"""If a `leaving` step leads this near a trial, the model is too sure, so go far from all."""
RADIUS, NOISY_RADIUS = 0.15, 0.2
"""The trust region's greatest radius, and its fixed one under noise, as shares of each range."""
HALVING_TRIALS, HALVING_TRIALS_PER_RANGE = 4 / 3, 1 / 6
"""The trials without a new best that halve the radius, and how many each range adds to them."""
HALVINGS = 4
"""How often the radius halves before the trust region opens again."""
WIDE = 0.4
"""The radius of a wide box, as restarts, cheap looks and searches from defaults use."""
RESTART_SHRINK, RESTART_SHRINKS = 0.8, 6
"""A restart's radius shrinks by this factor with each idle trial, so often, then opens again."""
STALL_TRIALS = {EXPLORE: 6, IMPROVE: 10}
"""After so many trials without a gain, plus one for each range, this turn goes to a restart."""
STALL_GAIN = {EXPLORE: 1e-3, IMPROVE: 3e-4}
"""The gain that counts as none, as a share of how far the first trials are above the best."""
SURVEY_MARGIN, DEFAULTS_MARGIN = 0.25, 0.12
"""The gains that these two rules ask for, in standard deviations of the loss."""
EARLY_FROM, EARLY_WAIT = 15, 3.0
"""From this trial on, a branch or valley whose `wait` is below that is promising."""


class Step(NamedTuple):
    """How one trial is sought.

    Attributes:
        radius: How far each range may move from the incumbent, as a share of it; None for any.
        margin: The least improvement that counts (EI's ξ), in standard deviations of the loss.
        optimism: If not zero, the trial minimises the mean less so many standard deviations.
        keep_choices: Whether the choices stay as the incumbent has them.
        branch: The modelled rows among which the incumbent is, if not all.
        leaving: Whether the step is wasted next to an earlier trial.
    """

    origin: str
    radius: float | None = None
    margin: float = 0.0
    optimism: float = 0.0
    keep_choices: bool = False
    branch: np.ndarray | None = None
    leaving: bool = False

    def widening(self) -> list[Step]:
        """This step, and those to take in turn if all its settings were tried."""
        if self.radius is None:
            return [self]
        whole_branch = [] if self.branch is None else [self._replace(radius=1.0)]
        return [self, *whole_branch, Step(GLOBAL)]


@dataclass(frozen=True)
class Situation:
    """What the rules go by.

    Attributes:
        modelled: The part of `observed` that the model sees.
        looking: Whether the trial is a cheap look.
    """

    space: Space
    observed: Observations
    modelled: Observations
    number: int
    noisy: bool
    looking: bool

    @property
    def turn(self) -> int:
        return self.number % len(TURNS)

    @cached_property
    def standings(self) -> Standings:
        return Standings(self.space, self.modelled)

    @property
    def has_edges(self) -> bool:
        """Whether there are limits or failures, over whose edge a bold step would only fall."""
        return bool(len(self.observed.ceilings) or len(self.observed.failed))


def plateau(now: Situation) -> Step | None:
    """While settings far apart tie for the best loss, try one far from all trials."""
    due = now.turn == IMPROVE and not now.noisy
    return Step(PLATEAU) if due and on_plateau(now.space, now.observed) else None


def survey(now: Situation) -> Step | None:
    """Cheap looks cover ground and never refine, as a part of the data has its own optimum."""
    if now.noisy or not now.looking:
        return None
    branches = now.standings.branches() if now.turn == IMPROVE else ()
    if branch := min(branches, key=lambda branch: branch.tried, default=None):
        return _towards(branch)
    radius = WIDE if now.turn == EXPLORE else WIDE / 2
    return Step(GLOBAL, radius, SURVEY_MARGIN * (not now.has_edges))


def restart(now: Situation) -> Step | None:
    """Once the best has stalled, search around the best trial of another branch or valley."""
    if now.noisy or now.turn == REFINE:
        return None
    standings, share = now.standings, STALL_GAIN[now.turn]
    if not standings.has_stalled(STALL_TRIALS[now.turn], share):
        return None
    places = [*standings.branches(), *(standings.valleys(share) if now.turn == IMPROVE else ())]
    return _towards(min(places, key=lambda place: place.wait)) if places else None


def near_defaults(now: Situation) -> Step | None:
    """Defaults say that good settings are near and the corners poor, so explore half as much.

    Turn 1 asks for a sizeable gain in the trust region. Every other turn 0 goes to a promising
    branch or valley, or else stays in a wide box.
    """
    if now.noisy or not features_of(now.space).has_defaults:
        return None
    if now.turn == IMPROVE:
        return Step(LOCAL, _radius(now), DEFAULTS_MARGIN * (not now.has_edges))
    if now.turn == REFINE or now.number % 2 == 0:
        return None
    if now.number >= EARLY_FROM:
        places = [*now.standings.branches(), *now.standings.valleys(STALL_GAIN[EXPLORE])]
        if promising := [place for place in places if place.wait < EARLY_WAIT]:
            return _towards(min(promising, key=lambda place: place.wait))
    return Step(GLOBAL, WIDE)


def optimism(now: Situation) -> Step | None:
    """Try where the lower confidence bound is least (Srinivas et al. 2010), to leave a valley."""
    due = now.turn == EXPLORE and not (now.noisy or now.has_edges)
    leaving = not features_of(now.space).has_defaults
    return Step(GLOBAL, optimism=OPTIMISM, leaving=leaving) if due else None


def trust_region(now: Situation) -> Step | None:
    """Refine the best trial in a box that shrinks while nothing improves (Eriksson et al. 2019)."""
    if now.noisy:  # In a smaller box, differences would drown in the noise.
        return None if now.turn == EXPLORE else Step(LOCAL, NOISY_RADIUS)
    return Step(LOCAL, _radius(now), keep_choices=True) if now.turn == REFINE else None


RULES: dict[str, Callable[[Situation], Step | None]] = {
    rule.__name__: rule
    for rule in (plateau, survey, restart, near_defaults, optimism, trust_region)
}


def next_step(now: Situation, without: Collection[str] = ()) -> Step:
    """The step of the first rule that applies. None does with several objectives."""
    rules = (rule for name, rule in RULES.items() if name not in without)
    steps = (rule(now) for rule in rules if now.observed.objectives == 1)
    return next(filter(None, steps), Step(GLOBAL))


def _radius(now: Situation) -> float:
    """The trust region's radius."""
    trials_since_best = len(now.observed.trials) - 1 - now.observed.best
    ranges = len(features_of(now.space).ranges)
    halvings = trials_since_best / (HALVING_TRIALS + HALVING_TRIALS_PER_RANGE * ranges)
    return float(RADIUS * 0.5 ** (halvings % HALVINGS))


def _towards(place: Restart) -> Step:
    radius = min(WIDE, place.room) * RESTART_SHRINK ** (place.idle % RESTART_SHRINKS)
    return Step(ELSEWHERE, radius, keep_choices=True, branch=place.rows, leaving=True)
