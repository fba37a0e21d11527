"""A sampler that runs a BoTorch model and acquisition function over our spaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tuner.errors import InputError
from tuner.samplers.base import SequentialSampler
from tuner.samplers.draws import SAME, Tried, generator
from tuner.samplers.goal import Goal
from tuner.samplers.gp.design import initial_design, space_filling
from tuner.samplers.gp.observations import Observations, read
from tuner.samplers.noise import is_noisy
from tuner.samplers.proposal import Proposal
from tuner.samplers.table import TrialTable
from tuner.space import Space
from tuner.space.labels import label
from tuner.trial import Trial

if TYPE_CHECKING:
    from tuner.samplers.botorch.loop import BoTorchLoop
    from tuner.samplers.botorch.surrogate import Surrogate

_LARGEST_DESIGN = 10
"""The initial design has 2d + 1 trials for d parameters, but no more than this."""


class BoTorchSampler(SequentialSampler):
    """Fits a BoTorch model before each trial, and tries the setting that it rates highest.

    The model's inputs lie in the unit cube. Its outputs are standardised, and higher is better.

    Args:
        model: A class or function that takes `(train_X, train_Y)`; `SingleTaskGP` by default. An
            exact GP is then fitted by `fit_gpytorch_mll`, unless it is in evaluation mode.
        acquisition: A class or function that takes the model, and any of `best_f`, `X_baseline`
            and `X_pending` by name. The default is log expected improvement (Ament et al. 2023),
            in its noisy form for a noisy study.
        kernel: A GPyTorch kernel, or a function from the number of input columns to one. The
            model gets it as `covar_module`.
    """

    def __init__(
        self,
        model: Callable[..., Any] | None = None,
        acquisition: Callable[..., Any] | None = None,
        kernel: Any = None,
    ) -> None:
        given = {"model": model, "acquisition": acquisition, "kernel": kernel}
        self._parts = {name: part for name, part in given.items() if part is not None}
        for name, part in self._parts.items():
            if not callable(part) or (name != "kernel" and _is_built(part)):
                raise InputError(
                    f"BoTorchSampler got {name} = {_shown(part)}. It is built anew for each "
                    "trial, so give its class, or a function that builds it."
                )

    @property
    def name(self) -> str:
        parts = ", ".join(f"{name}={_shown(part)}" for name, part in self._parts.items())
        return f"botorch({parts})" if parts else "botorch"

    def prepare(self) -> None:
        import_module("tuner.samplers.botorch.loop")

    def propose(
        self, table: TrialTable, goal: Goal, seed: int, prior: Sequence[Trial]
    ) -> Proposal | None:
        space, trials = table.space, table.trials
        if self._parts and not trials:
            self._loop(space).rehearse()
        if proposal := initial_design(table, goal, prior, seed):
            return proposal
        noisy, rng = is_noisy(table, goal), generator(seed, len(trials))
        tried = Tried(table, looks=bool(trials) and trials[-1].share < 1)
        observed = read(table, goal, np.ones(len(trials), dtype=bool), prior)
        design = min(2 * len(space.names) + 1, _LARGEST_DESIGN)
        if observed.flat or space.size == 1 or len(observed.trials) < design:
            origin, ideas = "sobol", iter([space_filling(space, trials, seed).params])
        else:
            ranked = self._loop(space).candidates(observed, noisy, rng)
            new = ranked if noisy else ranked[tried.distances(ranked) > SAME]
            origin, ideas = "botorch", map(space.decode, new)
        params = next(ideas) if noisy else tried.fresh(ideas, rng)
        return None if params is None else Proposal(params, origin)

    def _fitted(self, space: Space, goal: Goal, observed: Observations, noisy: bool) -> Surrogate:
        return self._loop(space).surrogate(goal, observed)

    def _loop(self, space: Space) -> BoTorchLoop:
        from tuner.samplers.botorch.loop import BoTorchLoop

        return BoTorchLoop(space, **self._parts)


def _is_built(part: Any) -> bool:
    """Whether it is a PyTorch module, and not a class of them."""
    return hasattr(part, "state_dict") and not isinstance(part, type)


def _shown(part: Any) -> str:
    """A part as text. A kernel's `repr` leaves out numbers such as its smoothness."""
    modules = part.modules() if _is_built(part) else ()
    pairs = (pair for module in modules for pair in vars(module).items())
    numbers = [f"{name}={value}" for name, value in pairs if type(value) in (int, float)]
    return " ".join([*str(label(part)).split(), *numbers])
