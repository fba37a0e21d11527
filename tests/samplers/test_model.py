"""The lean model against BoTorch's and GPyTorch's own, and against closed forms."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.acquisition.analytic import LogExpectedImprovement
from botorch.acquisition.multi_objective.analytic import ExpectedHypervolumeImprovement
from botorch.models import ModelListGP, SingleTaskGP
from botorch.utils.constants import get_constants
from botorch.utils.multi_objective.box_decompositions import NondominatedPartitioning
from scipy.integrate import quad
from scipy.optimize import approx_fprime
from scipy.stats import norm

from tests.samplers.searching import bowl, search
from tuner.samplers.goal import Goal, undominated
from tuner.samplers.gp import acquisition
from tuner.samplers.gp.features import Features
from tuner.samplers.gp.kernel import NOISE, ROUGH, Hyperparameters, trend_basis
from tuner.samplers.gp.likelihood import MarginalLikelihood, hyperprior_for
from tuner.samplers.gp.posterior import Posterior, log_ei
from tuner.samplers.gp.warp import Gaps, OutputWarp
from tuner.space import Choice, Int, Real, Space
from tuner.trial import Result

pytestmark = pytest.mark.filterwarnings("ignore")

SPACE = Space(
    {
        "x": Real(0, 1),
        "c": Choice([*"abc"]),
        "w": Int(1, 9, when={"c": "a"}),
        "n": Choice([1, 4, 2]),
    }
)
FEATURES = Features(SPACE)
PRIOR = hyperprior_for(FEATURES, 25, noisy=False, bend=True)


def case(seed, count=25):
    rng = np.random.default_rng(seed)
    points = FEATURES(SPACE.draw(rng.random((count, 4))))
    gaps = rng.exponential(size=count)
    vector = PRIOR.mean + rng.normal(0, 0.5, len(PRIOR.mean))
    vector[[ROUGH, NOISE]] = rng.normal(-1.5, 0.5, 2)
    return points, gaps - gaps.min(), vector


def lifted(hypers, points):
    skewed = points.copy()
    for column, skew in enumerate(hypers.input_warps):
        skewed[:, column] = np.exp(skew * points[:, column]) / skew
    return torch.from_numpy(np.hstack([skewed, trend_basis(points, FEATURES)]))


def single_task_gp(hypers, points, values):
    width, inputs = points.shape[1], lifted(hypers, points)
    kernels = gpytorch.kernels
    matern, rough = (
        kernels.ScaleKernel(kernels.MaternKernel(nu, ard_num_dims=width, active_dims=range(width)))
        for nu in (2.5, 0.5)
    )
    trend = kernels.LinearKernel(active_dims=range(width, inputs.shape[1]))
    ranges = range(len(hypers.input_warps))
    mains = [kernels.MaternKernel(1.5, active_dims=[column]) for column in ranges]
    main = kernels.ScaleKernel(kernels.AdditiveKernel(*mains))
    targets = torch.from_numpy(values)[:, None]
    model = SingleTaskGP(
        inputs,
        targets,
        torch.full_like(targets, hypers.noise),
        covar_module=matern + rough + main + trend,
        mean_module=gpytorch.means.ZeroMean(),
        outcome_transform=None,
    )
    matern.base_kernel.lengthscale = torch.from_numpy(hypers.lengthscales)
    rough.base_kernel.lengthscale = torch.from_numpy(hypers.lengthscales / np.sqrt(5))
    rough.outputscale = torch.tensor(hypers.rough, dtype=torch.float64)
    for alone, length in zip(mains, hypers.lengthscales, strict=False):
        alone.lengthscale = torch.tensor(length * np.sqrt(3 / 5) / 1.4)
    main.outputscale = torch.tensor(hypers.main / len(mains), dtype=torch.float64)
    matern.outputscale, trend.variance = torch.from_numpy(np.array([hypers.signal, hypers.trend]))
    return model


def lean(hypers, points, values):
    return Posterior(FEATURES, hypers, points, values[:, None], np.full(len(values), hypers.noise))


@pytest.mark.parametrize("seed", range(3))
def test_posterior_and_log_ei_equal_single_task_gp(seed):
    points, values, vector = case(seed)
    hypers, fresh = Hyperparameters.of(vector, FEATURES), case(seed + 10, 7)[0]
    theirs, ours = single_task_gp(hypers, points, values), lean(hypers, points, values)
    with torch.no_grad():
        expected = theirs.posterior(lifted(hypers, fresh)).distribution
        worth = LogExpectedImprovement(theirs, -2.0, maximize=False)(lifted(hypers, fresh)[:, None])
    mean, root = ours.joint(fresh)
    np.testing.assert_allclose(mean, expected.mean, atol=1e-7)
    np.testing.assert_allclose(root @ root.T, expected.covariance_matrix.detach(), atol=1e-7)
    np.testing.assert_allclose(log_ei(*ours.predict(fresh), -2.0)[:, 0], worth, rtol=1e-6)


@pytest.mark.parametrize("gain", [-1e9, -2e4, -5e3, -40, -3, -1e-3, 0, 0.5, 40, 1e9])
def test_log_ei_equals_its_integral_far_into_either_tail(gain):
    if gain > 10:
        expected = np.log(gain)  # All of the distribution improves.
    else:  # The integral of t pdf(gain - t) over t > 0, in units in which it is near 1.
        unit = 1 / max(-gain, 1)
        area = quad(lambda t: t * np.exp(gain * unit * t - (unit * t) ** 2 / 2), 0, np.inf)[0]
        expected = np.log(area * unit**2) + norm.logpdf(gain)
    found = log_ei(np.array([-3.0 * gain]), np.array([3.0]), 0.0)[0]
    assert found == pytest.approx(expected + np.log(3), rel=1e-12, abs=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_the_cost_is_gpytorchs_likelihood_with_the_jacobian_and_prior(seed):
    points, gaps, vector = case(seed)
    hypers = Hyperparameters.of(vector, FEATURES)
    warp = OutputWarp(gaps, hypers.log_offset, PRIOR.pessimism)
    model = single_task_gp(hypers, points, warp.values).train()
    marginal = model.likelihood(model(*model.train_inputs))
    likelihood = marginal.log_prob(model.train_targets).item() + len(gaps) * np.log(2 * np.pi) / 2
    floored = np.maximum(gaps, np.sort(gaps)[1])
    jacobian = np.log((warp.of(floored + 1e-6) - warp.of(floored - 1e-6)) / 2e-6).sum()
    surprise = (((vector - PRIOR.mean) / PRIOR.sd) ** 2).sum() / 2
    cost, _ = MarginalLikelihood(FEATURES, points, gaps, 0 * gaps, PRIOR)(vector)
    assert cost == pytest.approx(surprise - likelihood - jacobian, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_equals_finite_differences(seed):
    points, gaps, vector = case(seed)
    evidence = MarginalLikelihood(FEATURES, points, gaps, gaps / 5, PRIOR)
    expected = approx_fprime(vector, lambda at: evidence(at)[0], 1e-6)
    np.testing.assert_allclose(evidence(vector)[1], expected, atol=1e-3)


def fitted(loss, count):
    features = Features(Space(dict.fromkeys("xyz", Real(0, 1))))
    points = features(np.random.default_rng(0).random((count, 3)))
    losses, prior = loss(*points.T[:3]), hyperprior_for(features, count, noisy=False, bend=True)
    evidence = MarginalLikelihood(features, points, Gaps(losses).of(losses), 0 * losses, prior)
    return Hyperparameters.of(evidence.fit(prior.mean, 200), features)


def test_main_effects_are_fitted_to_a_sum_over_ranges_and_only_while_they_are_cheap():
    def summed(x, y, z):
        return abs(x - 0.1) + np.sin(9 * y) + np.tanh(12 * z)

    apart, coupled = fitted(summed, 50), fitted(lambda x, y, z: np.sin(4 * (x + y + z)), 50)
    assert apart.main > 3 * apart.signal
    assert coupled.main < 0.1 * coupled.signal
    assert fitted(summed, 107).main == 0


def test_botorch_can_still_differentiate_after_a_search():
    get_constants.cache_clear()
    goal = Goal(objectives=["loss", "x"])
    search({"x": Real(0, 1)}, lambda p: Result(bowl(p), p), 5, goal=goal)
    points, values, vector = case(0)
    hypers = Hyperparameters.of(vector, FEATURES)
    model = single_task_gp(hypers, points, values)
    fresh = lifted(hypers, case(1, 1)[0])[:, None].requires_grad_()
    LogExpectedImprovement(model, 0.0)(fresh).backward()
    assert fresh.grad.any()


class Fixed:
    """An outcome with given hyperparameters."""

    def __init__(self, hypers, points, values):
        self.features, self.hypers = FEATURES, hypers
        self.model = lean(hypers, points, values)

    def believer(self, points):
        return self.model


@pytest.mark.parametrize("objectives", [2, 3])
def test_hypervolume_gain_equals_botorchs(objectives):
    points, _, vector = case(0, 10)
    hypers, fresh = Hyperparameters.of(vector, FEATURES), case(1, 6)[0]
    values = np.random.default_rng(2).normal(size=(10, objectives))
    reference = values.max(axis=0) + 0.1
    outcomes = [Fixed(hypers, points, column.copy()) for column in values.T]
    front = values[undominated(values)]
    ours = acquisition.hypervolume_gain(outcomes, front, reference, points[:0])(fresh)
    models = ModelListGP(*(single_task_gp(hypers, points, -column) for column in values.T))
    boxes = NondominatedPartitioning(torch.from_numpy(-reference), torch.from_numpy(-values))
    theirs = ExpectedHypervolumeImprovement(models, (-reference).tolist(), boxes)
    np.testing.assert_allclose(
        np.exp(ours), theirs(lifted(hypers, fresh)[:, None]).detach(), rtol=1e-5
    )


def test_noisy_gain_averages_to_the_monte_carlo_improvement():
    points, values, vector = case(0, 10)
    outcome, fresh = Fixed(Hyperparameters.of(vector, FEATURES), points, values), case(1, 4)[0]
    rng = np.random.default_rng(0)
    scores = [acquisition.noisy_gain(outcome, points, points[:0], "ei", rng) for _ in range(200)]
    ours = np.exp([score(fresh) for score in scores]).mean(axis=0)
    mean, root = outcome.model.joint(np.vstack([points, fresh]))
    draws = mean[:, None] + root @ rng.standard_normal((14, 100_000))
    expected = np.maximum(draws[:10].min(axis=0) - draws[10:], 0).mean(axis=1)
    np.testing.assert_allclose(ours, expected, rtol=0.1)  # 3,200 draws against 100,000.


@pytest.mark.parametrize(
    "losses",
    [
        [0.1, 0.2, 0.3, 0.5, 1e12],
        [-1.7e308, 0.0, 1.0e300, 1.7e308],
        [1e-300, 2e-300, 5e-300],
        [1e9, 1e9 + 1e-3, 1e9 + 2e-3],
        [3.0, 3.0, 4.0],
    ],
)
def test_warping_keeps_the_order_and_can_be_undone(losses):
    losses = np.array(losses)
    scale = Gaps(losses)
    warp = OutputWarp(scale.of(losses), 0.0, 0.25)
    assert (np.sign(np.diff(warp.values)) == np.sign(np.diff(losses))).all()
    assert warp.values.std() == pytest.approx(1)
    back = scale.losses(warp.gaps(warp.values))
    np.testing.assert_allclose(back, losses, rtol=1e-6, atol=1e-12 * np.ptp(losses / 2))
