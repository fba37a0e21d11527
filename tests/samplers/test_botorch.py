"""BoTorch's models and acquisition functions over our spaces, and our surrogate as one of them."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from botorch.acquisition import (
    LogExpectedImprovement,
    UpperConfidenceBound,
    qKnowledgeGradient,
    qLogExpectedImprovement,
)
from botorch.models import SingleTaskGP, SingleTaskVariationalGP
from botorch.models.deterministic import GenericDeterministicModel
from botorch.optim import optimize_acqf
from gpytorch.kernels import MaternKernel, ScaleKernel
from scipy.spatial.distance import pdist

import tuner
from tests.samplers.searching import best, bowl, search
from tuner.results import Results
from tuner.samplers import Goal, pareto
from tuner.samplers.gp.models import Models
from tuner.samplers.gp.observations import read
from tuner.samplers.gp.outcome import Fits
from tuner.samplers.table import TrialTable
from tuner.trial import Result

pytestmark = pytest.mark.filterwarnings("ignore")

SQUARE = {"x": tuner.Real(0, 1), "y": tuner.Real(0, 1)}
MIXED = {
    "rate": tuner.Real(1e-4, 1, log=True),
    "rule": tuner.Choice(["a", "b"]),
    "width": tuner.Int(1, 9, when={"rule": "b"}),
    "size": tuner.Choice([1, 4, 2]),
}


def mixed(p):
    return (math.log10(p["rate"]) + 3) ** 2 + (p.get("width", 9) - 3) ** 2 / 9 + p["size"] / 4


def run(loss, space, trials, **keys):
    return tuner.minimize(loss, space, trials, **{"store": None, "progress": False, **keys})


@pytest.mark.parametrize("loss", [bowl, lambda p: bowl(p) if p["x"] < 0.7 else math.nan])
def test_the_default_parts_find_the_minimum(loss):
    trials = search(SQUARE, loss, 16, sampler="botorch")
    assert trials[-1].origin == "botorch"
    assert best(trials).value < 2e-3  # Random search gets to about 2e-2.


def test_a_users_own_parts_are_the_ones_that_choose():
    seen = []

    def model(train_X, train_Y):
        seen.append((train_X, train_Y))
        return GenericDeterministicModel(lambda X: -((X - 0.8) ** 2).sum(-1, keepdim=True))

    def acquisition(model):
        return lambda X: model.posterior(X).mean

    study = run(bowl, SQUARE, 6, sampler=tuner.BoTorchSampler(model, acquisition))
    assert study.trials[5].params == pytest.approx({"x": 0.8, "y": 0.8}, abs=1e-3)
    inputs, scores = seen[-1]
    np.testing.assert_allclose(inputs, [list(t.params.values()) for t in study.trials[:5]])
    losses = np.array([trial.value for trial in study.trials[:5]])
    np.testing.assert_allclose(scores[:, 0], (losses.mean() - losses) / losses.std(ddof=1))


@pytest.mark.parametrize(
    "kernel", [MaternKernel(1.5), MaternKernel, lambda d: MaternKernel(ard_num_dims=d)]
)
def test_a_kernel_is_fitted_on_a_mixed_space_and_the_one_given_is_left_alone(kernel):
    sampler = tuner.BoTorchSampler(kernel=kernel, acquisition=partial(UpperConfidenceBound, beta=2))
    study = run(mixed, MIXED, 11, sampler=sampler)
    fitted = study.surrogate().model
    assert isinstance(fitted.covar_module, MaternKernel)
    assert fitted.covar_module.raw_lengthscale.any()
    assert not getattr(kernel, "raw_lengthscale", torch.zeros(1)).any()
    assert (fitted.train_inputs[0].min(), fitted.train_inputs[0].max()) == (0, 1)


@pytest.mark.parametrize("acquisition", [None, qLogExpectedImprovement])
def test_a_batch_spreads_out(acquisition):
    start = search(SQUARE, bowl, 8, sampler="sobol")
    sampler = tuner.BoTorchSampler(acquisition=acquisition)
    batch = search(SQUARE, bowl, 11, sampler=sampler, start=start, batch=3)[8:]
    assert pdist([list(trial.params.values()) for trial in batch]).min() > 0.029


def test_it_finds_the_best_within_a_limit():
    goal = Goal(limits={"size": 0.5})

    def outcome(p):
        return Result(-p["x"] - 2 * p["y"], {"size": p["x"] ** 2 + p["y"] ** 2})

    trials = search(SQUARE, outcome, 15, sampler="botorch", goal=goal)
    assert min(trials, key=goal.rank).value == pytest.approx(-math.sqrt(2.5), abs=0.05)


def test_several_objectives_head_for_their_front():
    goal = Goal(objectives=["a", "b"])

    def outcome(p):
        metrics = {"a": p["x"] ** 2 + p["y"], "b": (1 - p["x"]) ** 2 + p["y"]}
        return Result(metrics["a"], metrics)

    front = pareto(goal, search(SQUARE, outcome, 14, sampler="botorch", goal=goal))
    assert sum(trial.params["y"] < 0.02 for trial in front) >= 4


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": "SingleTaskGP"}, "give its class"),
        (
            {"model": SingleTaskGP(torch.eye(2).double(), torch.eye(2, 1).double())},
            "give its class",
        ),
        ({"model": SingleTaskVariationalGP}, "only exact GPs are fitted"),
        ({"kernel": ScaleKernel(MaternKernel(ard_num_dims=5))}, "inputs of 2 columns"),
        ({"acquisition": UpperConfidenceBound}, "(?s)'beta'.*functools.partial"),
        ({"acquisition": qKnowledgeGradient}, "one point at a time"),
    ],
)
def test_parts_that_cannot_work_are_refused_before_any_trial(parts, message):
    calls = []
    with pytest.raises(tuner.InputError, match=message):
        run(calls.append, SQUARE, 8, sampler=tuner.BoTorchSampler(**parts))
    assert not calls


def test_a_stored_study_resumes_only_with_the_same_parts(tmp_path):
    keys = {"name": "own", "store": tmp_path, "mirror": False}
    first = run(bowl, SQUARE, 6, sampler=tuner.BoTorchSampler(), **keys)
    assert run(bowl, SQUARE, 7, sampler="botorch", **keys).folder == first.folder
    assert isinstance(Results.open("own", tmp_path).surrogate().model, SingleTaskGP)
    other = run(bowl, SQUARE, 2, sampler=tuner.BoTorchSampler(kernel=MaternKernel()), **keys)
    assert len(other.trials) == 2
    for nu, same in ((2.5, True), (0.5, False)):
        again = run(bowl, SQUARE, 2, sampler=tuner.BoTorchSampler(kernel=MaternKernel(nu)), **keys)
        assert (again.folder == other.folder) == same


def test_a_kernel_class_may_have_its_arguments_bound():
    study = run(bowl, SQUARE, 3, sampler=tuner.BoTorchSampler(kernel=partial(MaternKernel, nu=1.5)))
    assert study.surrogate().model.covar_module.nu == 1.5


@pytest.mark.parametrize("noisy", [False, True])
def test_the_default_surrogate_has_the_samplers_own_posterior(noisy):
    study = run(mixed, MIXED, 20, sampler="sobol", noisy=noisy)
    space, surrogate = study.space, study.surrogate()
    observed = read(TrialTable(space, study.trials), study.goal, np.ones(20, dtype=bool))
    models = Models(space, observed, Fits((), observed), noisy)
    codes = space.draw(np.random.default_rng(0).random((9, 4)))
    mean, sd = models.objectives[0].model.predict(models.features(codes))
    posterior = surrogate.model.posterior(surrogate.inputs(map(space.decode, codes)))
    np.testing.assert_allclose(posterior.mean.detach(), -mean, atol=1e-4)
    np.testing.assert_allclose(posterior.variance.detach().sqrt(), sd, atol=1e-4)


@pytest.mark.parametrize("sampler", ["sobol", "botorch"])
def test_a_surrogate_predicts_in_the_objectives_units_and_serves_botorchs_optimiser(sampler):
    study = tuner.Study(SQUARE, store=None, sampler=sampler, direction="maximize")
    with pytest.raises(tuner.StudyError, match="no model yet"):
        study.surrogate()
    for trial in search(SQUARE, bowl, 25, sampler="sobol"):
        study.add(trial.params, 100 - 10 * trial.value)
    surrogate = study.surrogate()
    scores = surrogate.model.posterior(surrogate.inputs([{"x": 0.5, "y": 0.6}])).mean
    assert surrogate.values(scores).item() == pytest.approx(100 - 10 * 0.13, abs=0.05)
    top = surrogate.model.posterior(surrogate.inputs([study.best.params])).mean.item()
    bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        point, _ = optimize_acqf(LogExpectedImprovement(surrogate.model, top), bounds, 1, 2, 64)
    np.testing.assert_allclose(point, [[0.3, 0.3]], atol=0.05)
