import tomllib

import numpy as np
import pytest
import torch

from oco_core.noise import NoiseModel, responses
from tests.noise.test_scenarios import same, zeros
from tuner.errors import InputError
from tuner.oco.noise import NoiseKeys, build_noise
from tuner.studyfile.tables import read_table

WHERE = "study.toml: [noise]"


def noise(text, **data):
    table = tomllib.loads(f"noise = {{ {text} }}")["noise"]
    return build_noise(read_table(NoiseKeys, table, WHERE), WHERE, **data)


@pytest.mark.parametrize(
    ("text", "variances"),
    [
        ('kind = "independent", sd = 2', [4, 4, 4]),
        ('kind = "independent", sd = 0, jitter = 3', [9, 9, 9]),
        ('kind = "finite-range", range = 2', [1, 2, 2]),
        ('kind = "random-walk", covariance = 2', [2, 4, 6]),
        ('kind = "ar", ar = 0.5', [1, 1.25, 1.3125]),
        ('kind = "arma", ar = [0.5], ma = [0.5]', [1, 2, 2.25]),
        ('kind = "listed", response = [1, 3]', [1, 10, 10]),
        (
            'kind = "state-space", transition = 0.5, output = 1, state_covariance = 1, sd = 0',
            [1, 1.25, 1.3125],
        ),
    ],
)
def test_each_kind_has_the_errors_that_it_states(text, variances):
    np.testing.assert_allclose(noise(text).model.error_covariances(3).flatten(), variances)


def test_the_base_is_a_sine_with_a_coordinate_for_each_listed_value():
    built = noise('kind = "independent", level = [1, 2], amplitude = 3, period = 8, rounds = 16')
    wave = 3 * np.sin(2 * np.pi * np.arange(1, 17) / 8)
    np.testing.assert_allclose(built.base, np.c_[1 + wave, 2 + wave], atol=1e-12)
    assert noise('kind = "independent"', dimensions=3).tuning(0).signal.shape == (64, 480, 3)


def test_a_trace_can_be_the_base_and_held_out_scenarios_are_fresh():
    trace = torch.arange(50.0, dtype=torch.float64)[:, None]
    keys = 'kind = "independent", trace_is = "base", scenarios = 3, held_out_scenarios = 900'
    built = noise(keys, trace=trace)
    tuning, held_out = built.tuning(0).signal, built.held_out(0).signal
    same(held_out.mean(0), trace, atol=0.15)
    assert len(tuning) == 3
    assert not torch.isin(tuning, held_out).any()
    assert not torch.isin(built.tuning(1).signal, held_out).any()


def test_fitting_uses_logs_if_there_are_any_and_else_the_trace():
    drawn = NoiseModel(responses.arma([0.6]), 1.0).draw(zeros(3000, 1), 1, seed=0)
    trace = drawn.signal[0]
    logged = {"forecasts": lambda *window: drawn.outside(*window)[0], "forecast_leads": 4}
    from_logs = noise('kind = "fitted"', trace=trace, **logged)
    from_trace = noise('kind = "fitted", shocks = "bounded", rounds = 100', trace=trace)
    for built in (from_logs, from_trace):
        np.testing.assert_allclose(
            built.model.response.values(3).flatten(), [1, 0.6, 0.36], atol=0.04
        )
    assert (from_logs.model.leads, from_trace.model.leads) == (4, None)
    assert (from_trace.model.shocks.shape, len(from_trace.base)) == ("bounded", 100)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('kind = "ar", ar = 1.1', "unstable"),
        ('kind = "ar"', "needs the key 'ar'"),
        ('kind = "ar", ar = 0.5, ma = 0.5', "ma belongs to kind = 'arma'"),
        ('kind = "independent", covariance = [[1, 3], [3, 1]]', "not positive semidefinite"),
        ('kind = "independent", covariance = -1', "not positive semidefinite"),
        ('kind = "independent", covariance = 1, sd = 1', "Keep one"),
        ('kind = "independent", sd = [1, 2], level = [1, 2, 3]', "sd has 2, level has 3"),
        ('kind = "independent", sd = -1', "0 or more"),
        ('kind = "independent", sd = 1e200', "finite"),
        ('kind = "independent", jitter = -1', "0 or more"),
        ('kind = "independent", period = 0', "above 0"),
        ('kind = "independent", degrees = 3', "heavy-tailed"),
        ('kind = "independent", jiter = 3', "Did you mean 'jitter'"),
        ('kind = "independent", rounds = 1000000, scenarios = 1000', "more than the limit"),
        ('kind = "listed", response = []', "must list"),
        ('kind = "fitted"', "needs data"),
        ('kind = "fitted", sd = 1', "finds sd"),
        ('kind = "fitted", trace_is = "base"', "Remove trace_is"),
    ],
)
def test_a_table_that_cannot_work_is_refused_by_name(text, words):
    with pytest.raises(InputError, match=words) as refusal:
        noise(text)
    assert str(refusal.value).startswith(WHERE)


@pytest.mark.parametrize(
    ("text", "words"), [("level = 1", "Remove level"), ("rounds = 99", "has 9")]
)
def test_keys_that_a_trace_settles_are_refused(text, words):
    with pytest.raises(InputError, match=words):
        noise(f'kind = "independent", {text}', trace=zeros(9))
