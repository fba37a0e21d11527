"""The [noise] table: a model of forecast errors, and the scenarios that it generates."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.limits import (
    MAX_DIMENSIONS,
    MAX_LANES,
    MAX_LOOKAHEAD,
    MAX_ROUNDS,
    MAX_VALUES,
    require_at_most,
)
from oco_core.noise import Fitted, NoiseModel, Scenarios, Shocks, fit_logs, fit_trace, responses
from oco_core.noise.shocks import Shape
from oco_core.predictors import Outside
from tuner.errors import InputError
from tuner.studyfile.tables import Table

Numbers = float | Annotated[list[float], Field(min_length=1, max_length=MAX_DIMENSIONS)]
Matrix = float | Annotated[list[list[float]], Field(min_length=1, max_length=MAX_DIMENSIONS)]
Kind = Literal[
    "independent", "finite-range", "ar", "arma", "random-walk", "state-space", "listed", "fitted"
]

# The keys that each kind needs. No other kind takes them.
NEEDED: dict[str, tuple[str, ...]] = {
    "finite-range": ("range",),
    "ar": ("ar",),
    "arma": ("ar", "ma"),
    "state-space": ("transition", "output", "state_covariance"),
    "listed": ("response",),
}
FOUND_BY_FITTING = ("sd", "covariance", "jitter", "bias")
BASE_KEYS = ("level", "amplitude", "period", "phase")
DEFAULT_ROUNDS = 480
MOST_LOGGED_VALUES = 2**23


class NoiseKeys(Table):
    """How a signal strays from its first forecast, and how forecasts follow it."""

    kind: Kind = Field(description="how long a shock lasts, or 'fitted' to learn it from data")
    sd: Numbers = Field(1.0, description="the standard deviation of a shock, or one a coordinate")
    covariance: Matrix | None = Field(None, description="the covariance of a shock, in place of sd")
    shocks: Shape = Field("gaussian", description="the distribution of a shock")
    degrees: float = Field(4.0, gt=2, description="the degrees of freedom of heavy-tailed shocks")
    range: int | None = Field(
        None, ge=1, le=MAX_ROUNDS, description="the rounds that a shock lasts"
    )
    ar: Numbers | None = Field(None, description="the weights of the latest values of the noise")
    ma: Numbers | None = Field(None, description="the weights of the latest shocks")
    response: list[Matrix] | None = Field(None, description="f(0) = 1, f(1), ...; then zero")
    transition: Matrix | None = Field(None, description="the matrix that moves the state")
    output: Matrix | None = Field(None, description="the matrix from the state to the signal")
    state_covariance: Matrix | None = Field(None, description="the covariance of the state's step")
    jitter: Numbers = Field(0.0, description="the deviation of a fresh error in every forecast")
    bias: Numbers = Field(0.0, description="the mean of forecast less truth")
    leads: int | None = Field(None, ge=1, description="how many rounds ahead forecasts reach")
    trace_is: Literal["truth", "base"] = Field(
        "truth",
        description='whether a trace stays the "truth", about which only forecasts err, or is the '
        '"base" to which the shocks are added',
    )
    level: Numbers = Field(0.0, description="the mean of the base signal, if there is no trace")
    amplitude: Numbers = Field(0.0, description="the amplitude of a sine in the base signal")
    period: Numbers = Field(24.0, description="the period of that sine, in rounds")
    phase: Numbers = Field(0.0, description="by how many rounds that sine is late")
    rounds: int | None = Field(
        None,
        ge=2,
        le=MAX_ROUNDS,
        description=f"the length of a scenario: by default the trace's, or {DEFAULT_ROUNDS}",
    )
    scenarios: int | None = Field(
        None, ge=1, le=MAX_LANES, description="how many scenarios every trial is scored on"
    )
    held_out_scenarios: int | None = Field(
        None, ge=2, le=MAX_LANES, description="how many fresh scenarios the verdict is judged on"
    )

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        given, needed = self.model_fields_set, NEEDED.get(self.kind, ())
        for key in needed:
            if getattr(self, key) is None:
                meaning = type(self).model_fields[key].description
                raise ValueError(f"kind = {self.kind!r} needs the key {key!r}: {meaning}")
        for kind, keys in NEEDED.items():
            for key in sorted(given.intersection(keys).difference(needed)):
                raise ValueError(f"{key} belongs to kind = {kind!r}. Remove it, or change the kind")
        for key in sorted(given.intersection(FOUND_BY_FITTING if self.kind == "fitted" else ())):
            raise ValueError(f"kind = 'fitted' finds {key} from the data. Remove that key")
        if self.kind == "fitted" and "trace_is" in given:
            raise ValueError("kind = 'fitted' draws signals in place of the trace. Remove trace_is")
        if {"sd", "covariance"} <= given:
            raise ValueError("sd and covariance say the same thing. Keep one of them")
        if "degrees" in given and self.shocks != "heavy-tailed":
            raise ValueError("degrees needs shocks = 'heavy-tailed'. Add that, or remove degrees")
        if min(_listed(self.sd)) < 0:
            raise ValueError("sd is a standard deviation, so it must be 0 or more")
        if min(_listed(self.period)) <= 0:
            raise ValueError("period is a number of rounds, so it must be above 0")
        return self


@dataclass(frozen=True, eq=False)
class Noise:
    """A study's noise: the model, the base signal (T, n), and what there is to say of a fit.

    If `base_is_truth`, every scenario's signal is the base itself, and only forecasts differ.
    """

    model: NoiseModel
    base: Tensor
    scenarios: int
    held_out_scenarios: int
    notes: tuple[str, ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)
    base_is_truth: bool = False

    def tuning(self, seed: int) -> Scenarios:
        """The scenarios that all trials share."""
        return self._draw(self.scenarios, seed, stream=0)

    def held_out(self, seed: int) -> Scenarios:
        """Fresh scenarios for the verdict, which no search sees whatever its seed."""
        return self._draw(self.held_out_scenarios, seed, stream=1)

    def training(self, seed: int) -> Scenarios:
        """Scenarios for a neural predictor to learn from, on which nothing is scored."""
        return self._draw(self.held_out_scenarios, seed, stream=2)

    def _draw(self, count: int, seed: int, stream: int) -> Scenarios:
        drawn = self.model.draw(self.base, count, seed, stream)
        return drawn.about(self.base) if self.base_is_truth else drawn


def build_noise(
    keys: NoiseKeys,
    where: str,
    *,
    trace: Tensor | None = None,
    forecasts: Outside | None = None,
    forecast_leads: int = 0,
    dimensions: int | None = None,
) -> Noise:
    """The noise that `keys` state, or that fits `trace` (T, n) and its logged `forecasts`.

    A stated model is laid around the trace if there is one. `dimensions` is the signal's n where
    the problem fixes it. `where` names the table in messages.
    """
    try:
        if trace is not None:
            _check_against_trace(keys, trace)
        if keys.kind == "fitted":
            found = _fit(keys, trace, forecasts, forecast_leads)
        elif forecasts is not None:
            raise SettingError(
                "it makes forecasts of its own, so the logged ones would go unused. "
                "Set kind = 'fitted' to learn from them, or remove [forecast]."
            )
        else:
            model = _stated(keys, dimensions if trace is None else trace.shape[1])
            found = Fitted(model, _sine(keys, model.size) if trace is None else trace, {}, ())
        base = found.base[: keys.rounds]
        truth = trace is not None and keys.kind != "fitted" and keys.trace_is == "truth"
        return Noise(found.model, base, *_counts(keys, base), found.notes, found.diagnostics, truth)
    except SettingError as error:
        raise InputError(f"{where} cannot work: {error}") from None


def _check_against_trace(keys: NoiseKeys, trace: Tensor) -> None:
    for key in sorted(keys.model_fields_set.intersection(BASE_KEYS)):
        raise SettingError(f"{key} shapes a base signal, but there is a trace. Remove {key}.")
    if keys.rounds and keys.rounds > len(trace):
        raise SettingError(f"rounds = {keys.rounds}, but the trace has {len(trace)}. Lower it.")


def _counts(keys: NoiseKeys, base: Tensor) -> tuple[int, int]:
    """How many scenarios to tune and to judge on. Long scenarios need not be many."""
    tuning = keys.scenarios or max(2, min(64, 32_768 // len(base)))
    held_out = keys.held_out_scenarios or min(MAX_LANES, max(16, 4 * tuning))
    values = max(tuning, held_out) * base.numel()
    remedy = "Lower rounds, scenarios or held_out_scenarios"
    require_at_most("values in the scenarios", values, MAX_VALUES, remedy)
    return tuning, held_out


def _fit(keys: NoiseKeys, trace: Tensor | None, forecasts: Outside | None, leads: int) -> Fitted:
    if trace is None:
        raise SettingError("kind = 'fitted' needs data. Name a trace in [problem].")
    if forecasts is None:
        found = fit_trace(trace)
        found = replace(found, model=replace(found.model, leads=keys.leads))
    else:
        leads = min(leads, keys.leads or MAX_LOOKAHEAD)
        first = max(0, len(trace) - MOST_LOGGED_VALUES // (leads * trace.shape[1]))
        found = fit_logs(forecasts(first, len(trace), leads), trace[first:])
    if "shocks" in keys.model_fields_set:
        return replace(found, model=replace(found.model, shocks=Shocks(keys.shocks, keys.degrees)))
    return found


def _stated(keys: NoiseKeys, dimensions: int | None) -> NoiseModel:
    n = _size(keys, dimensions)
    covariance: Any = keys.covariance
    if not isinstance(covariance, list):
        variances = _vector(keys.sd) ** 2 if covariance is None else _vector(covariance)
        covariance = variances.expand(n).diag()
    if keys.kind == "state-space":
        response, covariance = responses.state_space(
            keys.transition, keys.output, keys.state_covariance, covariance
        )
    elif keys.kind == "listed":
        response = responses.listed(keys.response or [])
    elif keys.kind == "random-walk":
        response = responses.arma([1.0])
    elif keys.kind in ("ar", "arma"):
        response = responses.arma(_listed(keys.ar), _listed(keys.ma))
    else:
        response = responses.finite_range(keys.range or 1)
    shocks = Shocks(keys.shocks, keys.degrees)
    jitter, bias = _vector(keys.jitter), _vector(keys.bias)
    return NoiseModel(response, covariance, shocks, jitter, bias, keys.leads)


def _size(keys: NoiseKeys, dimensions: int | None) -> int:
    """The number of coordinates, on which the problem and every list must agree."""
    sized = {key: getattr(keys, key) for key in (*FOUND_BY_FITTING, *BASE_KEYS, "output")}
    sized["response"] = keys.response[0] if keys.response else None
    sizes = {"the problem": dimensions} if dimensions else {}
    sizes |= {key: len(value) for key, value in sized.items() if isinstance(value, list)}
    if len(set(sizes.values())) > 1:
        told = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise SettingError(f"the numbers of coordinates differ: {told}. Make them the same.")
    return next(iter(sizes.values()), 1)


def _sine(keys: NoiseKeys, n: int) -> Tensor:
    rounds = keys.rounds or DEFAULT_ROUNDS
    require_at_most("values in a scenario", rounds * n, MAX_VALUES, "Lower rounds")
    times = torch.arange(1, rounds + 1, dtype=torch.float64).unsqueeze(-1).expand(-1, n)
    angles = 2 * math.pi * (times - _vector(keys.phase)) / _vector(keys.period)
    return _vector(keys.level) + _vector(keys.amplitude) * angles.sin()


def _listed(value: float | list[float] | None) -> list[float]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _vector(value: float | list[float]) -> Tensor:
    return torch.tensor(_listed(value), dtype=torch.float64)
