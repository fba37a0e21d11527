"""What holds for every predictor."""

import dataclasses
import itertools

import pytest
import torch

from oco_core.errors import SettingError
from oco_core.hyper import Options, hypers, stack
from oco_core.predictors import PREDICTORS, History, Predictor
from tests.predictors.signals import load, make, operator_forecasts, with_gaps

LEADS = 15  # More than a season, so that forecasts wrap around it.
SETTINGS = {
    "corrected": {"persistence": 0.8, "shrinkage": 0.05, "fallback_season": 12},
    "hedge": {"season": 36, "short_season": 12, "lags": 3},
    "hedge-supplied": {"season": 12, "short_season": 12, "lags": 3},
    "holt-winters": {"season": 12, "trend_rate": 0.5},
    "kalman": {"persistence": 0.9},
    "lasso": {"season": 12, "lags": 3, "seasons_back": 2, "short_season": 4},
    "least-squares": {"season": 12, "lags": 3},
    "ridge": {"season": 36, "lags": 3, "short_season": 12},
    "seasonal-naive": {"season": 12},
    "spline": {"season": 12, "damping": 0.8, "persistence": 0.5, "trend_penalty": 50.0},
}
CAUSAL = [kind for kind in PREDICTORS if kind != "perfect"]


@pytest.fixture(params=CAUSAL)
def predictor(request):
    return make(request.param, **SETTINGS.get(request.param, {}))


def case(predictor, gaps, rounds=200, shape=(2,)):
    whole = load(rounds, shape=shape, n=2)
    outside = None if predictor.outside == "none" else operator_forecasts(whole, LEADS)
    return with_gaps(whole) if gaps else whole, whole.new_full((*shape, 2), 15.0), outside


def run(predictor, signal, start, outside):
    return predictor.run(predictor.init(start), signal, LEADS, outside)[0]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9 * 20, equal_nan=True)


def leaves(state):
    if isinstance(state, tuple):
        return [leaf for part in state for leaf in leaves(part)]
    return [state]


def check_three_ways(predictor, signal, start, outside):
    batched = run(predictor, signal, start, outside)
    stepwise, last = Predictor.run(predictor, predictor.init(start), signal, LEADS, outside)
    assert_same(batched, stepwise)

    state, parts = predictor.init(start), []
    for first, stop in itertools.pairwise([0, 1, 2, 2, 13, 24, 25, 110, 131, signal.shape[-2]]):
        given = None if outside is None else outside[..., first:stop, :, :]
        # One stretch goes round by round, as when a simulation hands over to a live controller.
        runner = Predictor.run if first == 13 else type(predictor).run
        part, state = runner(predictor, state, signal[..., first:stop, :], LEADS, given)
        parts.append(part)
    assert_same(torch.cat(parts, -3), stepwise)
    torch.testing.assert_close(leaves(state), leaves(last), rtol=1e-8, atol=1e-8, equal_nan=True)


@pytest.mark.parametrize("gaps", [False, True])
def test_batched_stepwise_and_chunked_forecasts_agree(predictor, gaps):
    check_three_ways(predictor, *case(predictor, gaps))


@pytest.mark.parametrize("kind", [kind for kind in CAUSAL if "season" in hypers(PREDICTORS[kind])])
@pytest.mark.parametrize("season", [1, 2, 170])
def test_they_agree_with_no_season_and_with_extreme_ones(kind, season):
    predictor = make(kind, season=season)
    check_three_ways(predictor, *case(predictor, gaps=True, rounds=300, shape=()))


@pytest.mark.parametrize("kind", ["ridge", "lasso", "wiener"])
def test_refits_in_one_batch_agree_with_refits_one_by_one(kind):
    predictor = make(kind, **SETTINGS.get(kind, {}))
    signal, start, _ = case(predictor, gaps=True, rounds=4000)
    signal[0, :2200, 0] = 15.0  # No fit of this series is usable until well into the batch.
    state, parts = predictor.init(start), []
    for stretch in signal.split(500, -2):  # Each is too short to hold two refits.
        part, state = predictor.run(state, stretch, LEADS)
        parts.append(part)
    whole, last = predictor.run(predictor.init(start), signal, LEADS)
    assert_same(whole, torch.cat(parts, -3))
    torch.testing.assert_close(leaves(last), leaves(state), rtol=1e-8, atol=1e-8, equal_nan=True)


@pytest.mark.parametrize("cut", [0, 1, 37, 120, 160])
def test_changing_the_future_never_changes_the_past(predictor, cut):
    signal, start, outside = case(predictor, gaps=True)
    changed = signal.clone()
    changed[..., cut:, :] = 1e6 * load(200, seed=1, shape=(2,), n=2)[..., cut:, :]
    changed[..., cut + 5 : cut + 9, :] = torch.nan
    before, after = (run(predictor, one, start, outside) for one in (signal, changed))
    # Round `cut` itself is forecast before it is seen.
    known = slice(cut + 1)
    torch.testing.assert_close(before[:, known], after[:, known], rtol=0, atol=0, equal_nan=True)
    assert not torch.equal(before.nan_to_num(), after.nan_to_num())


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0.0), (1e9, 0.0), (-1.0, 1e5)])
def test_forecasts_follow_the_units(predictor, scale, offset):
    inputs = case(predictor, gaps=True)
    moved = [None if one is None else scale * one + offset for one in inputs]
    assert_same((run(predictor, *moved) - offset) / scale, run(predictor, *inputs))


def test_lanes_of_settings_and_scenarios_do_not_affect_each_other(predictor):
    signal, start, outside = case(predictor, gaps=True)
    reals = [name for name, declared in hypers(type(predictor)).items() if declared.real]
    settings = [
        dataclasses.replace(predictor, **{name: share * getattr(predictor, name) for name in reals})
        for share in (1.0, 0.6, 0.1)
    ]
    stacked, starts = stack(settings), start.expand(3, -1, -1)
    together = run(stacked, signal, starts, outside)
    assert_same(Predictor.run(stacked, stacked.init(starts), signal, LEADS, outside)[0], together)
    for lane, one in enumerate(settings):
        alone = run(one, signal[1], start[1], None if outside is None else outside[1])
        assert_same(together[lane, 1], alone)
    assert stacked.warm_up == max(one.warm_up for one in settings)


def test_start_is_forecast_until_something_is_seen(predictor):
    signal, start, outside = case(predictor, gaps=False)
    signal[..., :70, :] = torch.nan
    forecasts = run(predictor, signal, start, None if outside is None else outside * torch.nan)
    assert (forecasts[:, :71] == 15.0).all()
    assert forecasts.isfinite().all()


def test_a_constant_is_forecast_exactly(predictor):
    signal, start, outside = case(predictor, gaps=True)
    forecasts = run(
        predictor, 0 * signal + 15, start, None if outside is None else 0 * outside + 15
    )
    assert (forecasts - 15).nan_to_num().abs().max() < 1e-12


def test_the_state_does_not_grow(predictor):
    def size(rounds):
        signal, start, outside = case(predictor, gaps=True, rounds=rounds)
        _, state = predictor.run(predictor.init(start), signal, LEADS, outside)
        assert all(isinstance(leaf, torch.Tensor | int) for leaf in leaves(state))
        tensors = [leaf for leaf in leaves(state) if isinstance(leaf, torch.Tensor)]
        return [leaf.untyped_storage().nbytes() for leaf in tensors]

    assert size(150) == size(1500)


@pytest.mark.parametrize("kind", [kind for kind in CAUSAL if "season" in hypers(PREDICTORS[kind])])
def test_a_state_too_large_to_hold_is_refused(kind):
    with pytest.raises(SettingError, match="shorter season"):
        make(kind, season=1_000_000).init(torch.zeros(1000))


def test_no_tensor_is_made_on_the_default_device(predictor):
    signal, start, outside = case(predictor, gaps=True, rounds=150, shape=())
    expected = run(predictor, signal, start, outside)
    with torch.device("meta"):
        batched = run(predictor, signal, start, outside)
        stepwise, _ = Predictor.run(predictor, predictor.init(start), signal, LEADS, outside)
    assert_same(batched, expected)
    assert_same(stepwise, expected)


@pytest.mark.parametrize("kind", [k for k in CAUSAL if PREDICTORS[k].outside == "none"])
def test_every_corner_of_the_search_ranges_stays_near_the_signal(kind):
    signal = load(1200)
    history, ends = History(signal), {}
    for name, declared in hypers(PREDICTORS[kind]).items():
        if search := declared.range(history, None):
            ends[name] = search.values if isinstance(search, Options) else (search.low, search.high)
    for corner in itertools.product(*ends.values()):
        predictor = make(kind, history, **dict(zip(ends, corner, strict=True)))
        forecasts, _ = predictor.run(predictor.init(signal[0]), with_gaps(signal), 2)
        assert (forecasts[200:] - 23).abs().max() < 60, corner
