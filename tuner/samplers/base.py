"""What every sampler does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tuner.samplers.goal import Goal
from tuner.samplers.gp.observations import Observations, read
from tuner.samplers.noise import is_noisy
from tuner.samplers.proposal import Proposal, Recommendation
from tuner.samplers.table import TrialTable
from tuner.space import Space
from tuner.trial import Trial

if TYPE_CHECKING:
    from tuner.samplers.botorch.surrogate import Surrogate


class Sampler(ABC):
    """Chooses settings. Each method is a function of its arguments alone."""

    @property
    def name(self) -> str:
        """What tells this sampler from others in a study's fingerprint."""
        return type(self).__name__

    @abstractmethod
    def suggest(
        self,
        space: Space,
        goal: Goal,
        trials: Sequence[Trial],
        count: int,
        seed: int,
        prior: Sequence[Trial] = (),
    ) -> list[Proposal]:
        """`count` settings to try; fewer only if the space holds no more.

        Running trials are pending. `prior` holds trials of other studies on the same space.
        """

    def prepare(self) -> None:  # noqa: B027 (most samplers load nothing)
        """Load what proposing will need, at a time when the wait costs nothing."""

    def recommend(self, space: Space, goal: Goal, trials: Sequence[Trial]) -> Recommendation | None:
        """The best scored trial, or None if there is none.

        If no trial keeps the limits it is the one that comes nearest: see `Goal.feasible`.
        Under noise the lowest draw is partly luck, so a model of all the trials picks.
        """
        scored = [trial for trial in trials if trial.scored]
        best = min(scored, key=goal.rank, default=None)
        if best is None or best.value is None:
            return None
        table = TrialTable(space, trials)
        if len(scored) > 2 and goal.feasible(best) and is_noisy(table, goal):
            observed = read(table, goal, table.where("scored", True))
            if not observed.flat:
                from tuner.samplers.gp.decisions import estimate_best

                return estimate_best(space, goal, observed)
        return Recommendation(best, best.value, best.stderr)

    def converged(self, space: Space, goal: Goal, trials: Sequence[Trial]) -> bool:
        """Whether further trials are expected to gain nothing. Only a model can tell."""
        return False

    def surrogate(self, space: Space, goal: Goal, trials: Sequence[Trial]) -> Surrogate | None:
        """A BoTorch model of the first objective, or None until two scored trials differ."""
        table = TrialTable(space, trials)
        observed = read(table, goal, table.where("scored", True))
        return None if observed.flat else self._fitted(space, goal, observed, is_noisy(table, goal))

    def _fitted(self, space: Space, goal: Goal, observed: Observations, noisy: bool) -> Surrogate:
        from tuner.samplers.botorch.surrogate import default_surrogate

        return default_surrogate(space, goal, observed, noisy)


class SequentialSampler(Sampler):
    """Proposes one setting at a time, each pending for the next, so a batch equals single asks."""

    @abstractmethod
    def propose(
        self, table: TrialTable, goal: Goal, seed: int, prior: Sequence[Trial]
    ) -> Proposal | None:
        """The setting to follow the table's trials, or None if the space holds no more."""

    def suggest(
        self,
        space: Space,
        goal: Goal,
        trials: Sequence[Trial],
        count: int,
        seed: int,
        prior: Sequence[Trial] = (),
    ) -> list[Proposal]:
        known, proposals = list(trials), []
        share = known[-1].share if known else 1.0
        for _ in range(count):
            proposal = self.propose(TrialTable(space, known), goal, seed, prior)
            if proposal is None:
                break
            proposals.append(proposal)
            params, origin, carry = proposal
            known.append(Trial(len(known), params, origin=origin, carry=carry, share=share))
        return proposals
