"""The sampler itself. Until its opening is over it imports neither torch nor BoTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tuner.errors import InputError
from tuner.samplers.base import Proposal, Recommendation, Sampler
from tuner.samplers.draws import Tried, generator
from tuner.samplers.goal import Goal
from tuner.samplers.gp import noise
from tuner.samplers.gp.history import History, read
from tuner.samplers.gp.knobs import K
from tuner.samplers.gp.opening import opening, space_filling
from tuner.space import Space
from tuner.trial import Trial


class GPSampler(Sampler):
    """Models the loss with a Gaussian process, and tries the setting worth most under it.

    Args:
        acquisition: "ei" for log expected improvement, "pi" for the probability of improvement.
    """

    def __init__(self, acquisition: str = "ei") -> None:
        if acquisition not in ("ei", "pi"):
            raise InputError(f'There is no acquisition {acquisition!r}. Choose "ei" or "pi".')
        self.acquisition = acquisition

    @property
    def name(self) -> str:
        return "gp" if self.acquisition == "ei" else "gp-pi"

    def suggest(
        self,
        space: Space,
        goal: Goal,
        trials: Sequence[Trial],
        count: int,
        seed: int,
        prior: Sequence[Trial] = (),
    ) -> list[Proposal]:
        trials, proposals = list(trials), []
        for _ in range(count):
            proposal = self._next(space, goal, trials, seed, prior)
            if proposal is None:
                break
            proposals.append(proposal)
            params, origin, carry = proposal
            trials.append(Trial(len(trials), params, origin=origin, carry=carry))
        return proposals

    def _next(
        self, space: Space, goal: Goal, trials: list[Trial], seed: int, prior: Sequence[Trial]
    ) -> Proposal | None:
        tried, rng = Tried(space, trials), generator(seed, len(trials))
        if proposal := opening(space, goal, trials, prior, seed, tried):
            return proposal
        noisy = noise.is_noisy(space, goal, trials)
        history = read(space, goal, trials, prior)
        if space.size == 1 or len(history.trials) < 2 or (history.outcomes == history.outcomes[0]).all():
            filling = space_filling(space, trials, seed)
            params = tried.fresh([filling.params], rng)
            return filling._replace(params=params) if params is not None else filling if noisy else None
        from tuner.samplers.gp.beliefs import Beliefs
        from tuner.samplers.gp.models import Fits
        from tuner.samplers.gp.surrogate import one_thread

        with one_thread():
            fits = Fits(trials, len(history.trials) + len(history.failed))
            radius = self._radius(space, history, len(trials), noisy, rng)
            tag = ""
            keep = K.get("keep", 0) + K.get("keepd", 3) * len(space.names)
            if radius is not None and K.get("keep", 0) and len(history.trials) > keep:
                from tuner.samplers.gp.features import features_of
                pts = features_of(space)(history.codes)
                d = ((pts - pts[history.ranking()[0]]) ** 2).sum(1)
                history = history.take(np.sort(np.argsort(d)[:keep]))
                tag = "local "
            beliefs = Beliefs(space, history, fits, noisy, tag)
            first = beliefs.objectives[0]
            if not noisy and first.hypers.noise > K.get("suspect", 0.003) and noise.may_probe(goal, trials):
                best = history.trials[beliefs.leaders[0]]
                z = first.values.min()
                sd = float(first.losses(z + np.sqrt(first.hypers.noise)) - first.losses(z))
                if (proposal := noise.probe(space, best, sd)) and proposal.params not in tried:
                    return proposal
            codes, worth = beliefs.candidates(self.acquisition, radius, rng)
        ranked = map(space.decode, codes)
        params = next(ranked) if noisy else tried.fresh(ranked, rng)
        if params is None:
            return None
        return Proposal(params, "gp" if radius is None else "gp local", {"fits": fits.fresh})

    def _radius(self, space, history, number, noisy, rng):
        if history.objectives > 1 or number % K.get("cycle", 2) == K.get("phase", 0):
            return None
        if noisy:
            return K.get("noisyr", 0.2)
        stale = len(history.trials) - 1 - history.ranking()[0]
        return K.get("r0", 0.2) * 0.5 ** ((stale / (K.get("pat", 4) + K.get("patd", 0.5) * len(space.names))) % K.get("wrap", 5))

    def recommend(self, space: Space, goal: Goal, trials: Sequence[Trial]) -> Recommendation | None:
        plain = super().recommend(space, goal, trials)
        scored = [t for t in trials if t.scored]
        if plain is None or len(scored) < 3 or not noise.is_noisy(space, goal, trials):
            return plain
        from tuner.samplers.gp.beliefs import Beliefs
        from tuner.samplers.gp.models import Fits
        from tuner.samplers.gp.surrogate import one_thread

        with one_thread():
            beliefs = Beliefs(space, read(space, goal, scored), Fits((), 0), True)
        row = beliefs.leaders[0]
        value = goal.sign * float(beliefs.objectives[0].losses(beliefs.expected[row, 0]))
        return Recommendation(beliefs.history.trials[row], value, None, True)
