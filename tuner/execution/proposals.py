"""What to try next, as a function of the seed and the history alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from tuner.errors import InputError
from tuner.execution.fidelity import promoted_look, promoted_trial
from tuner.samplers import Deadline, Goal, Proposal, Sampler
from tuner.space import Space
from tuner.trial import Trial

MIN_LOOKS, OPENING_TRIALS, REFINING_SHARE = 8, 60, 0.1
"""By default, looks are taken among so many first trials, of which this share refines in full."""


class Looks(NamedTuple):
    """Open a study with `count` cheap looks, each a `share` of a full evaluation.

    The starting settings and the best look are then run in full, as is every later trial.
    A look counts as `share` of a trial in the budget.
    """

    count: int  # type: ignore[assignment]  # hides tuple.count, which nobody needs here
    share: float


@dataclass(frozen=True)
class ProposalQueue:
    """Orders the starting settings, the cheap looks and the sampler's proposals."""

    space: Space
    goal: Goal
    sampler: Sampler
    seed: int
    starts: Sequence[Proposal]
    prior: Sequence[Trial]

    def upcoming(
        self,
        trials: list[Trial],
        count: int,
        lanes: int,
        looks: Looks,
        closing: bool,
        deadline: Deadline | None,
    ) -> list[Proposal]:
        """Up to `count` settings to follow `trials`, of which the first are the `looks`.

        Batches of several lanes begin at fixed trial numbers. One that a budget or a crash cut
        short is proposed again whole, from the trials before it, and its remainder is returned.
        If the study is `closing`, a pruned trial that may be the best is promoted without delay.
        """
        number = len(trials)
        cheap = number < looks.count
        begin = number - (number if cheap else number - looks.count) % lanes
        size = count if lanes == 1 else lanes
        if cheap:
            size = min(size, looks.count - begin)
        before = trials[:begin]
        batch = self._queued(before, 0 if cheap else looks.count)
        batch = (batch or promoted_trial(self.space, self.goal, before, closing))[:size]
        if len(batch) < size:
            share = looks.share if cheap else 1.0
            before += [
                Trial(begin + at, proposal.params, origin=proposal.origin, share=share)
                for at, proposal in enumerate(batch)
            ]
            batch += self.sampler.suggest(
                self.space,
                self.goal.under(deadline),
                before,
                size - len(batch),
                self.seed,
                self.prior,
            )
            batch = batch or promoted_trial(self.space, self.goal, before, closing=True)
        # A user's own sampler need not know of the constraints.
        wanted = batch[number - begin :][:count]
        return [Proposal(self.space.nearest_feasible(p), how, carry) for p, how, carry in wanted]

    def _queued(self, trials: Sequence[Trial], looks: int) -> list[Proposal]:
        """The starting settings and the best look, that no trial from number `looks` on has had."""
        queue: list[Proposal] = []
        for proposal in (*self.starts, *promoted_look(self.goal, trials[:looks])):
            others: Iterable[Proposal | Trial] = chain(queue, islice(trials, looks, None))
            if not any(other.params == proposal.params for other in others):
                queue.append(proposal)
        return queue


def trial_limit(trials: Sequence[Trial], budget: int | None, looks: Looks) -> float:
    """How many trials a study may hold, with each cheap look counted by its share."""
    if budget is None:
        return math.inf
    shares = [trial.share for trial in trials if trial.share < 1]
    shares += [looks.share] * (looks.count - len(trials))
    full = math.floor(budget - math.fsum(shares) + 1e-9)
    if full < 1 and len(trials) < looks.count:
        raise InputError(
            f"{looks.count} looks at a share of {looks.share:g} use up all {budget} trials, and "
            "only a full trial can be the best. Raise trials, or take fewer looks."
        )
    return len(shares) + full


def default_looks(
    trials: Sequence[Trial], wanted: int, share: float, starts: int
) -> tuple[int, Looks | None]:
    """The budget and the looks of a study of `wanted` trials, most of which are cheap looks.

    The defaults, the other `starts` and the best look are run in full. So are a few more trials,
    since a part of the data has its own optimum. A study with a full trial takes no more looks.
    """
    count, opening = sum(trial.share < 1 for trial in trials), min(wanted, OPENING_TRIALS)
    if count == len(trials):
        count = max(opening - starts - 2 - int(REFINING_SHARE * opening), count)
    if count < MIN_LOOKS or wanted <= count:
        return wanted, None
    share = trials[0].share if trials else share
    return wanted - count + math.ceil(count * share), Looks(count, share)
