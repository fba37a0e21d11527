import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch

from oco_core.barrier import Affine, Infeasible, Programme, Quadratic, Unbounded, solve
from oco_core.errors import SettingError, SolverError


def linear(c, A, b, **more):
    return Programme(size=len(c), objective=Affine(c), inequalities={"rows": Affine(A, b)}, **more)


def test_the_most_likely_die_has_the_observed_frequencies_and_multiplier_n():
    counts = torch.tensor([3.0, 9, 1, 14, 6, 27], dtype=torch.float64)
    die = solve(
        Programme(
            size=6,
            objective=lambda theta: -counts @ theta.log(),
            equalities={"total": Affine(np.ones(6), 1)},
        )
    )
    np.testing.assert_allclose(die.x, counts / 60, atol=1e-7)
    assert die.shadow_prices["total"].item() == pytest.approx(60, rel=1e-7)


def test_the_factory_builds_ten_cars_and_twenty_trucks_at_scipys_prices():
    c, A, b = [-13, -27], [[40, 60], [1, 3]], [1600, 70]
    plan = solve(linear(c, A, b, lower=0))
    np.testing.assert_allclose(plan.x, [10, 20], atol=1e-6)
    marginals = scipy.optimize.linprog(c, A, b).ineqlin.marginals
    np.testing.assert_allclose(plan.shadow_prices["rows"], -marginals, rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_portfolio_under_a_variance_limit_agrees_with_cvxpy(seed):
    import cvxpy as cp

    rng = np.random.default_rng(seed)
    covariance = np.cov(rng.normal(0, np.linspace(0.005, 0.03, 6), (100, 6)).T)
    mean, limit = np.linspace(2e-4, 1e-3, 6), covariance.mean()
    ours = solve(
        Programme(
            size=6,
            objective=Affine(-mean),
            inequalities={"variance": Quadratic(covariance, b=limit)},
            equalities={"wealth": Affine(np.ones(6), 1)},
            lower=0,
        )
    )
    x = cp.Variable(6, nonneg=True)
    risk = cp.quad_form(x, covariance / limit) <= 1
    theirs = cp.Problem(cp.Maximize(1e3 * mean @ x), [risk, cp.sum(x) == 1])
    theirs.solve(cp.CLARABEL)
    # Clarabel's gap of 1e-8 fixes a point on a curved boundary to about 1e-4.
    np.testing.assert_allclose(ours.x, x.value, atol=2e-4)
    assert -1e3 * ours.value == pytest.approx(theirs.value, rel=1e-7)
    price = ours.shadow_prices["variance"].item() * limit * 1e3
    assert price == pytest.approx(risk.dual_value.item(), rel=1e-3)


def test_the_price_of_false_alarms_is_the_critical_likelihood_ratio():
    null, alternative = (scipy.stats.binom(10, p).pmf(range(11)) for p in (0.5, 0.8))
    test = solve(linear(-alternative, null, 0.05, lower=0, upper=1))
    # Nine or ten heads use 11/1024 of the 0.05, and eight would use 45/1024 more.
    np.testing.assert_allclose(test.x, [0] * 8 + [(51.2 - 11) / 45, 1, 1], atol=1e-6)
    assert test.shadow_prices["rows"].item() == pytest.approx(alternative[8] / null[8], rel=1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_linear_programmes_agree_with_scipy_at_any_scale_and_within_the_stated_gap(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 12), rng.integers(1, 15)
    c, A, E = rng.normal(size=n), rng.normal(size=(m, n)), rng.normal(size=(1, n))
    inner = rng.uniform(2, 4, n)
    b, e = A @ inner + rng.uniform(0.01, 1, m), E @ inner
    theirs = scipy.optimize.linprog(c, A, b, E, e, bounds=(1, 5))
    unit, money, rows = (
        10.0 ** rng.integers(-6, 9),
        10.0 ** rng.integers(-9, 9),
        10.0 ** rng.integers(-6, 6, m),
    )
    ours = solve(
        linear(
            c * money / unit,
            A * rows[:, None] / unit,
            b * rows,
            equalities={"level": Affine(np.vstack([E, 2 * E]), np.append(e, 2 * e) * unit)},
            lower=unit,
            upper=5 * unit,
        )
    )
    assert -1e-11 <= ours.value / money - theirs.fun <= ours.gap / money + 1e-11 < 1e-7
    prices = ours.shadow_prices["rows"].numpy() * rows / money
    np.testing.assert_allclose(prices, -theirs.ineqlin.marginals, atol=1e-5, rtol=1e-5)
    level = ours.shadow_prices["level"].numpy() @ [1, 2] * unit / money
    assert level == pytest.approx(-theirs.eqlin.marginals[0], abs=1e-5, rel=1e-5)


@pytest.mark.parametrize("gap", [None, 100.0])
def test_an_optimum_far_beyond_the_nearest_constraints_is_reached(gap):
    A = [[-1, -2, 1, -2], [-2, 2, 2, -2], [-2, -2, -1, 1], [0, -2, -1, -2]]
    cost, rows = [3, -2, 2, -3], {"rows": Affine(A, 0.5)}
    programme = Programme(size=4, objective=Affine(cost), inequalities=rows, lower=-1e6, upper=1e6)
    least = scipy.optimize.linprog(cost, A, [0.5] * 4, bounds=(-1e6, 1e6)).fun
    assert solve(programme, gap=gap).value == pytest.approx(least)


def test_a_narrow_set_is_not_mistaken_for_an_equality_beside_a_row_that_is_one():
    rows = {"rows": Affine([[0, 0], [1, 2]], [0, 0.5])}
    keys = {"inequalities": rows, "lower": 0, "upper": 1e7, "start": [5e6, 5e6]}
    solution = solve(Programme(size=2, objective=Affine([-1, 3]), **keys))
    assert solution.value == pytest.approx(-0.5)


def test_thousands_of_similar_rows_are_solved():
    rng = np.random.default_rng(0)
    A, c = -rng.dirichlet(np.full(6, 200), 10_000), rng.uniform(0.1, 1, 6)
    b = np.full(10_000, -0.95)
    found = solve(linear(c, A, b, lower=0, upper=1))
    assert found.value == pytest.approx(scipy.optimize.linprog(c, A, b, bounds=(0, 1)).fun)


def test_opposite_rows_are_an_equality_and_only_the_binding_one_has_a_price():
    A = [[1, 1, 0, 0], [-2, -2, 0, 0], [0, 0, 1, 1], [0, 0, -1, -1]]
    found = solve(linear([-3, -1, 5, 7], A, [0.5, -1, 0.5, -0.5], lower=-1, upper=1))
    np.testing.assert_allclose(found.x, [1, -0.5, 1, -0.5], atol=1e-7)
    np.testing.assert_allclose(found.shadow_prices["rows"], [1, 0, 0, 7], atol=1e-6)


def test_a_row_of_zeros_has_no_price():
    found = solve(linear([-5], [[0], [2]], [0, -1], lower=-1))
    np.testing.assert_allclose(found.shadow_prices["rows"], [0, 2.5], rtol=1e-6)


def test_a_single_feasible_point_is_found_and_priced():
    found = solve(linear([-3, -1], [1, 1], -2, lower=-1, upper=1))
    np.testing.assert_allclose(found.x, [-1, -1], atol=1e-9)
    assert found.shadow_prices["rows"].item() == pytest.approx(3, rel=1e-6)


@pytest.mark.parametrize(
    ("programme", "value"),
    [
        (linear([1, 0], [-1, 0], -2), 2),  # nothing holds the second variable
        (linear([1, 0], -np.eye(2), [-2, 0]), 2),  # the optimal face is a ray
        (linear([0, 0], [1, 1], -1), 0),
        (linear([-1], [[1], [-1]], [1e9, 0]), -1e9),
        (linear([1, 1], [[1, 0], [0, 0]], [1e12, 0], lower=-1, upper=1), -2),
        (linear([1], [[1], [-1]], [1e6 + 1, -1e6]), 1e6),
        (Programme(size=2, objective=lambda x: (x - 3e4).square().sum() + 1), 1),
        (
            Programme(
                size=1, objective=Affine([1]), inequalities={"log": lambda x: -x.log()}, lower=0
            ),
            1,
        ),
    ],
)
def test_awkward_but_solvable_programmes_are_solved(programme, value):
    found = solve(programme)
    assert found.value == pytest.approx(value, rel=1e-8, abs=1e-7)


@pytest.mark.parametrize("miss", [1e-7, 1.0, 1e6])
def test_an_infeasible_programme_names_only_the_constraints_in_conflict(miss):
    rows = {"few": Affine([1, 0], 1), "idle": Affine([0, 1], 9), "many": Affine([-1, 0], -1 - miss)}
    with pytest.raises(Infeasible, match="meets 'few', 'many' at once"):
        solve(Programme(size=2, objective=Affine([1, 1]), inequalities=rows))


def test_a_disc_that_misses_a_half_plane_is_infeasible():
    rows = {"disc": Quadratic(np.eye(2), b=1), "far": Affine([-1, -1], -1.5)}
    with pytest.raises(Infeasible, match="'disc', 'far'"):
        solve(Programme(size=2, objective=Affine([1, 1]), inequalities=rows))


def test_contradictory_equalities_are_infeasible():
    with pytest.raises(Infeasible, match="'twice'"):
        solve(linear([1], [1], 9, equalities={"twice": Affine([[1], [1]], [1, 2])}))


@pytest.mark.parametrize(
    "programme",
    [
        linear([-1, -1], [1, -1], 1, lower=0),
        Programme(size=2, objective=Affine([1e-9, 0])),
        Programme(size=1, objective=lambda x: -x.log(), lower=1),
    ],
)
def test_an_unbounded_programme_is_named(programme):
    with pytest.raises(Unbounded):
        solve(programme)


def test_a_gap_below_rounding_is_refused_rather_than_claimed():
    with pytest.raises(SolverError, match="could not be certified"):
        solve(linear([-13, -27], [[40, 60], [1, 3]], [1600, 70], lower=0), gap=1e-20)


@pytest.mark.parametrize(
    ("programme", "cause"),
    [
        (Programme(size=1, objective=lambda x: -x * x, lower=1, upper=2), "not convex"),
        (Programme(size=1, objective=lambda x: -x.log()), "undefined"),
        (Programme(size=3, objective=Affine([1, 2])), "size = 3"),
        (Programme(size=2, objective=lambda x: x), "one number"),
    ],
)
def test_a_malformed_programme_is_refused_with_its_cause(programme, cause):
    with pytest.raises(SettingError, match=cause):
        solve(programme)
