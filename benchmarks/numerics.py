"""The default sampler's own numerics, beside BoTorch's public ones for the same work.

Both get the same Gaussian process: ours, and its `SingleTaskGP` form from `study.surrogate()`. The
data are 50 random trials of a six-dimensional Hartmann function, and 448 candidates are rated, as
in the first round of a suggestion. The fits start afresh; BoTorch's is of its default model, which
has fewer hyperparameters than ours. The last row is a whole `ask`, by each of our two samplers.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import numpy as np

from benchmarks import thinking
from benchmarks.harness import Figure, best_time
from tuner.samplers import Goal
from tuner.samplers.goal import undominated
from tuner.samplers.gp import acquisition
from tuner.samplers.gp.models import Models
from tuner.samplers.gp.observations import read
from tuner.samplers.gp.outcome import Fits
from tuner.samplers.table import TrialTable
from tuner.trial import Trial

TRIALS, CANDIDATES = 50, 448


def run() -> Iterable[Figure]:
    with warnings.catch_warnings(action="ignore"):
        figures = list(_parts())
    ours, theirs = thinking.ours(TRIALS, 24), thinking.ours(TRIALS, 6, "botorch")
    return [*figures, Figure.speed_up("A suggestion", ours, "BoTorchSampler", theirs, 3)]


def _parts() -> Iterable[Figure]:
    import torch
    from botorch.acquisition import LogExpectedImprovement, qLogNoisyExpectedImprovement
    from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import ModelListGP, SingleTaskGP
    from botorch.sampling import SobolQMCNormalSampler
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
    from gpytorch.mlls import ExactMarginalLogLikelihood

    from tuner.samplers.botorch.surrogate import single_task_gp

    space, rng = thinking.TASK.space, np.random.default_rng(0)
    trials = [
        Trial(number, params, "complete", value, {"other": sum(params.values())})
        for number, (params, value) in enumerate(thinking.observations(TRIALS))
    ]

    def fitted(goal: Goal, noisy: bool = False) -> Models:
        observed = read(TrialTable(space, trials), goal, np.ones(TRIALS, dtype=bool))
        return Models(space, observed, Fits((), observed), noisy)

    plain, noisy = fitted(Goal()), fitted(Goal(), True).objectives[0]
    first, pair = plain.objectives[0], fitted(Goal(objectives=["loss", "other"])).objectives
    points = plain.features(rng.random((CANDIDATES, len(space.names))))
    inputs = torch.from_numpy(plain.features.in_unit_cube(plain.points))
    candidates = torch.from_numpy(plain.features.in_unit_cube(points))[:, None]
    exact, unsure = single_task_gp(first), single_task_gp(noisy)
    both = ModelListGP(*map(single_task_gp, pair))
    values, none = np.stack([outcome.values for outcome in pair], axis=1), points[:0]
    front, reference = values[undominated(values)], values.max(axis=0)

    def fit() -> None:
        model = SingleTaskGP(inputs, torch.from_numpy(-first.values)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))

    def hypervolume() -> object:
        boxes = FastNondominatedPartitioning(*map(torch.from_numpy, (-reference, -front)))
        return ExpectedHypervolumeImprovement(both, (-reference).tolist(), boxes)(candidates)

    draws = SobolQMCNormalSampler(torch.Size([16]))
    work = {
        "The posterior and log EI": (
            lambda: acquisition.expected_gain(first, first.values.min(), none, "ei")(points),
            lambda: LogExpectedImprovement(exact, -first.values.min())(candidates),
        ),
        "Noisy log EI from 16 draws": (
            lambda: acquisition.noisy_gain(noisy, plain.points, none, "ei", rng)(points),
            lambda: qLogNoisyExpectedImprovement(unsure, inputs, draws)(candidates),
        ),
        "The expected gain in hypervolume": (
            lambda: acquisition.hypervolume_gain(pair, front, reference, none)(points),
            hypervolume,
        ),
    }
    yield Figure.speed_up("A fit", best_time(lambda: fitted(Goal())), "BoTorch", best_time(fit), 3)
    for name, (ours, theirs) in work.items():
        with torch.no_grad():
            times = best_time(ours), best_time(theirs)
        yield Figure.speed_up(name, times[0], "BoTorch", times[1], 3)
