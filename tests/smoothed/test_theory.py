"""The bounds against worked values and against measurements, and the adversarial signals."""

import math

import numpy as np
import pytest
import torch

from oco_core.errors import SettingError
from oco_core.predictors import PREDICTORS
from oco_core.smoothed import (
    AFHC,
    MPC,
    Lazy,
    Tracking,
    adversarial_signals,
    offline_optimum,
    simulate,
    theory,
)
from tests.smoothed.forms import COUPLED, FORMS, origin, play

ROUNDS, DRAWS, LEADS = 240, 200, 16
TIMES = np.arange(1, ROUNDS + 1)


def covariances(response, innovation):
    return torch.tensor(np.cumsum(np.square(response))[:, None, None] * np.array(innovation))


def revised(base, response, variance, entries=1):
    """A signal and its forecasts, where the surprise of round s revises round t by f(t - s)."""
    surprises = np.random.default_rng(0).normal(0, variance**0.5, (ROUNDS, DRAWS, 1, entries))
    known = np.tile(np.r_[base, [math.nan] * LEADS][:, None], (DRAWS, 1, entries))
    forecasts = np.empty((DRAWS, ROUNDS, LEADS, entries))
    for t, surprise in enumerate(surprises):
        forecasts[:, t] = known[:, t : t + LEADS]
        known[:, t:ROUNDS] += surprise * response[: ROUNDS - t, None]
    return torch.tensor(known[:, :ROUNDS]), torch.tensor(forecasts)


def jittered(base):
    windows = np.lib.stride_tricks.sliding_window_view(np.r_[base, [math.nan] * (LEADS - 1)], LEADS)
    forecasts = windows + np.random.default_rng(0).normal(size=(DRAWS, ROUNDS, LEADS))
    return torch.tensor(np.tile(base, (DRAWS, 1)))[..., None], torch.tensor(forecasts)[..., None]


def sine(period):
    return 3 * np.sin(2 * np.pi * TIMES / period)


def costs(problem, algorithm, signal, forecasts):
    played = play(problem, algorithm, forecasts[:, :, : algorithm.lookahead], signal)
    return problem.cost(played, signal, origin(problem)) / ROUNDS


def least_costs(problem, signal):
    start = origin(problem)
    return problem.cost(offline_optimum(problem, signal, start), signal, start) / ROUNDS


# The switching cost, the base forecast, f, the variance, and the excess of AFHC and of MPC at
# lookaheads 1, 3, 4 and 16 from an independent implementation.
TABLE = {
    "random walk": (
        6,
        0 * TIMES,
        1.0 ** (TIMES - 1),
        1,
        [6.47, 1.62, 1.5, 2.73],
        [6.47, 1.21, 1.1, 2.17],
    ),
    "autoregressive": (
        2,
        sine(24),
        0.9 ** (TIMES - 1),
        1,
        [1.28, 0.81, 0.84, 1.47],
        [1.28, 0.6, 0.63, 0.62],
    ),
    "independent": (6, sine(8), 0.0 ** (TIMES - 1), 0.25, [0, 0.17, 0.23, 0.01], [0, 0.56, 0.4, 0]),
    "jitter": (0.5, sine(24), None, 1, [0.49, 0.15, 0.11, 0.04], [0.49, 0.32, 0.32, 0.32]),
}


@pytest.mark.parametrize("name", TABLE)
def test_the_table_of_afhc_against_mpc_reproduces_and_stays_within_the_bounds(name):
    beta, base, response, variance, *expected = TABLE[name]
    problem = Tracking(beta)
    signal, forecasts = jittered(base) if response is None else revised(base, response, variance)
    least = least_costs(problem, signal).mean()
    measured = torch.tensor(
        [
            [costs(problem, cls(lookahead=w), signal, forecasts).mean() for w in (1, 3, 4, 16)]
            for cls in (AFHC, MPC)
        ]
    )
    # Three standard errors of a difference between two 2% estimates, and the table's rounding.
    np.testing.assert_allclose(measured - least, expected, rtol=0.085, atol=0.006)
    if response is not None:
        errors = covariances(response[:LEADS], [[variance]])
        assert (measured[0] - least <= theory.afhc_bound(problem, errors)[[0, 2, 3, 15]]).all()
        assert measured.min() >= theory.lower_bound(problem, errors) == variance / 2


def test_the_bound_holds_for_a_coupled_k():
    problem, response = Tracking(0.1, COUPLED), 0.7 ** (TIMES - 1)
    signal, forecasts = (part[:8] for part in revised(sine(24), response, 1, entries=3))
    excess = (
        costs(problem, AFHC(lookahead=3), signal, forecasts) - least_costs(problem, signal)
    ).mean()
    bound = theory.afhc_bound(problem, covariances(response[:3], np.eye(3)))[2]
    assert bound / 2 < excess < bound


def test_worked_values_of_the_bound():
    bound = theory.afhc_bound(Tracking(0.5), covariances([1, 0.5], [[1.0]]))
    assert bound.tolist() == pytest.approx([1.75, 1.217008], abs=1e-6)
    assert theory.best_lookahead(Tracking(6.0), covariances(np.ones(64), [[1.0]])) == 22


def test_the_bound_follows_its_formula_for_a_matrix_and_a_weight():
    matrix, errors = np.array(COUPLED), covariances([1, 0.5], [[2, 1, 0], [1, 2, 0], [0, 0, 1.0]])
    inverse, last = np.linalg.pinv(matrix), errors[1].numpy()
    reachable = np.trace(matrix @ inverse @ errors.sum(0).numpy())
    spread = np.sqrt(np.diag(inverse @ last @ inverse.T)).sum()
    expected = (
        reachable / 2 + 2 * spread + 12 * np.abs(np.linalg.inv(matrix.T @ matrix)).sum()
    ) / 2
    assert theory.afhc_bound(Tracking(2.0, matrix), errors)[1].item() == pytest.approx(expected)
    tripled = Tracking(6.0, matrix, over_weight=3, under_weight=3)
    assert theory.afhc_bound(tripled, errors)[1].item() == pytest.approx(3 * expected)


@pytest.mark.parametrize(
    "name", ["quadratic-plain", "absolute-bounds", "absolute-up-down", "absolute-over-under"]
)
def test_the_bound_is_refused_where_it_is_not_proved(name):
    with pytest.raises(SettingError, match="proved only"):
        theory.afhc_bound(FORMS[f"scalar-{name}"], covariances([1], [[1.0]]))


def test_spread_and_tail():
    excess = torch.arange(101.0, dtype=torch.float64)
    assert theory.spread(excess) == pytest.approx((50, np.std(range(101), ddof=1), 50, 90, 99, 100))
    assert theory.spread(excess[:1]).deviation == 0
    assert theory.tail(excess, torch.tensor([-1, 90, 100])).tolist() == [1, 10 / 101, 0]


def worst_ratio(algorithm, rounds):
    problem, start = Tracking(2.0), torch.zeros(1).double()
    signals = adversarial_signals(problem, rounds, start).signals
    played = simulate(problem, algorithm, PREDICTORS["perfect"](), signals, start).decisions
    least = problem.cost(offline_optimum(problem, signals, start), signals, start)
    return (problem.cost(played, signals, start) / least).max().item()


@pytest.mark.parametrize("algorithm", [MPC(lookahead=4), AFHC(lookahead=4)], ids=repr)
def test_the_adversary_makes_a_window_pay_without_limit(algorithm):
    # On the plateau of height beta / 4 the window pays height^2 / 2 a round, the optimum one move.
    for rounds in (100, 400):
        height = 0.5
        stuck = rounds * height**2 / 2 / (2 * height - 2**2 / (2 * rounds))
        assert worst_ratio(algorithm, rounds) >= stuck * (1 - 1e-9)


def test_the_adversary_cannot_trap_an_algorithm_that_remembers():
    assert worst_ratio(Lazy(), 400) <= 3


def test_a_longer_horizon_extends_the_same_signals():
    problem = Tracking(1.0, COUPLED)
    short, long = (adversarial_signals(problem, rounds, origin(problem)) for rounds in (50, 90))
    assert long.signals.shape == (len(set(long.names)), 90, 3)
    assert torch.equal(short.signals, long.signals[:, :50])
