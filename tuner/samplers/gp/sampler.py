"""The sampler itself. It imports PyTorch and BoTorch only for several objectives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module

import numpy as np

from tuner.errors import InputError
from tuner.samplers.base import SequentialSampler
from tuner.samplers.draws import Tried, generator
from tuner.samplers.goal import Goal
from tuner.samplers.gp.design import PLATEAU, initial_design, space_filling
from tuner.samplers.gp.observations import read
from tuner.samplers.gp.plateaus import far_from
from tuner.samplers.gp.schedule import RULES
from tuner.samplers.noise import PROBE, is_noisy
from tuner.samplers.proposal import Proposal
from tuner.samplers.table import TrialTable
from tuner.space import Space
from tuner.trial import Trial

_NEGLIGIBLE = 1e-4
"""The gain that is not worth a trial, as a share of how far the best is below the first trials."""


class GPSampler(SequentialSampler):
    """Models the loss with a Gaussian process, and picks each trial by the schedule's rules.

    Args:
        acquisition: "ei" for log expected improvement, "pi" for the probability of improvement.
        without: The names of rules of the schedule to switch off.
    """

    def __init__(self, acquisition: str = "ei", without: str | Iterable[str] = ()) -> None:
        if acquisition not in ("ei", "pi"):
            raise InputError(f'There is no acquisition {acquisition!r}. Choose "ei" or "pi".')
        self.acquisition = acquisition
        self.without = [without] if isinstance(without, str) else sorted(set(without))
        for name in self.without:
            if name not in RULES:
                raise InputError(f"There is no rule {name!r}. The rules are {', '.join(RULES)}.")

    @property
    def name(self) -> str:
        name = "gp" if self.acquisition == "ei" else "gp-pi"
        return f"{name} without {', '.join(self.without)}" if self.without else name

    def prepare(self) -> None:
        import_module("tuner.samplers.gp.decisions")

    def converged(self, space: Space, goal: Goal, trials: Sequence[Trial]) -> bool:
        """True once the latest trials gained next to nothing, and the model expects no more."""
        patience = 8 + 2 * len(space.names)
        scored = [trial for trial in trials if trial.scored]
        if len(scored) < 2 * patience or not any(map(goal.feasible, scored[:-patience])):
            return False
        table = TrialTable(space, trials)
        noisy, observed = is_noisy(table, goal), read(table, goal, ~table.where("state", "running"))
        if observed.flat:
            return True
        losses = np.array([goal.losses(trial)[0] for trial in scored]) / 2
        kept = np.where([goal.feasible(trial) for trial in scored], losses, np.inf)
        negligible = _NEGLIGIBLE * np.median(np.abs(losses[:5] - kept.min()))
        if not noisy and kept[:-patience].min() - kept.min() > negligible:
            return False
        from tuner.samplers.gp.decisions import expects_nothing

        return expects_nothing(space, observed, trials, noisy, 2 * negligible)

    def propose(
        self, table: TrialTable, goal: Goal, seed: int, prior: Sequence[Trial]
    ) -> Proposal | None:
        if proposal := initial_design(table, goal, prior, seed):
            return proposal
        space, trials = table.space, table.trials
        noisy, rng = is_noisy(table, goal), generator(seed, len(trials))
        # Once the cheap looks are over, their settings are open for full trials.
        tried = Tried(table, looks=bool(trials) and trials[-1].share < 1)
        # A probe that found no noise is a twin, which would only hide the roughness of the loss.
        observed = read(table, goal, noisy | ~table.where("origin", PROBE), prior)
        if observed.flat and len(observed.failed) and len(observed.trials) and not noisy:
            params = tried.fresh(far_from(space, observed, rng), rng)
            return None if params is None else Proposal(params, PLATEAU)
        if not observed.flat and space.size != 1:
            from tuner.samplers.gp.decisions import propose

            return propose(table, goal, observed, tried, noisy, self.acquisition, self.without, rng)
        filling = space_filling(space, trials, seed)
        if (params := tried.fresh([filling.params], rng)) is not None:
            return filling._replace(params=params)
        return filling if noisy else None
