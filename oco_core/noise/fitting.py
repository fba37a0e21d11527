"""Fitting a noise model to logged forecasts, or to a trace alone."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.noise import diagnostics, responses
from oco_core.noise.covariances import inverse
from oco_core.noise.model import NoiseModel
from oco_core.predictors import History, future
from oco_core.predictors.scans import fill_in, fold

FEWEST_ROUNDS = 20  # for each coordinate
MOST_LAGS = 24
MOST_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model, the base signal (T, n) that goes with it, and how well the two fit the data."""

    model: NoiseModel
    base: Tensor
    diagnostics: dict[str, Any]  # plain JSON
    notes: tuple[str, ...]


def fit_logs(forecasts: Tensor, actuals: Tensor) -> Fitted:
    """The model of `forecasts` (T, leads, n), made before each round, of `actuals` (T, n).

    With each lead's mean error removed, a shock e(s) is the error at lead 0, and f(i) is the
    regression on it of the revision that round s brings to the forecast of round s + i. Jitter
    makes successive revisions of one target undo each other, and is measured by that.
    """
    errors = forecasts - future(actuals)(0, len(actuals), forecasts.shape[1])
    enough = (~errors.isnan().any(-1)).sum(0) >= FEWEST_ROUNDS * actuals.shape[1]
    leads = int(enough.cumprod(0).sum())
    if not leads:
        raise _too_few("rounds with both a value and a forecast of it", actuals)
    forecasts, bias = forecasts[:, :leads], errors[:, :leads].nanmean(0)
    errors = errors[:, :leads] - bias
    shocks = -errors[:, 0]
    revisions = forecasts[1:, :-1] - forecasts[:-1, 1:]
    revisions -= revisions.nanmean(0)

    earlier, later = revisions[:-1, 1:], revisions[1:, :-1]
    reversal = diagnostics.correlation(earlier, later)
    measured = _mean_product(shocks, shocks)
    jitter = torch.zeros_like(bias[0])
    if reversal.clear:
        jitter = (-earlier * later).nanmean((0, 1)).nan_to_num().clamp(min=0)
        jitter = jitter.minimum(measured.diagonal())
    covariance = _without_jitter(measured, jitter)
    f = _mean_product(revisions, shocks[:-1, None]) @ inverse(covariance)

    shape, figures, notes = diagnostics.examine(shocks)
    response = responses.listed(torch.cat([torch.ones_like(jitter).diag()[None], f]))
    model = NoiseModel(response, covariance, shape, jitter.sqrt(), bias, leads)
    unexplained = revisions - torch.einsum("iab,tb->tia", f, shocks[:-1])
    share = float((unexplained.square().nanmean() / revisions.square().nanmean()).nan_to_num())
    found = {
        **figures,
        "unexplained_revisions": share,
        "revision_correlation": reversal.value,
        "error_by_lead": errors.square().nanmean(0).sum(-1).sqrt().tolist(),
        "model_error_by_lead": model.error_covariances(leads)
        .diagonal(0, 1, 2)
        .sum(-1)
        .sqrt()
        .tolist(),
    }
    notes += _log_notes(share, reversal, revised=bool(revisions.nan_to_num().any()) or leads == 1)
    return Fitted(model, fill_in(_earliest(forecasts - bias), actuals), found, tuple(notes))


def fit_trace(signal: Tensor, season: int | None = None) -> Fitted:
    """The model of `signal` (T, n): a seasonal profile as its base, and an autoregression.

    The season is found unless given. The order is chosen by the Bayesian information criterion.
    """
    season = season or History(signal).season
    profile = fold(signal.mT, season).nanmean(-2).mT
    base = profile[torch.arange(len(signal), device=signal.device) % season]
    weights, shocks = _autoregression(signal - base)
    order, n = weights.shape[:2]
    # The profile has taken up part of the noise: one value's worth at each phase.
    present = int((~signal.isnan().any(-1)).sum())
    covariance = _mean_product(shocks, shocks) * present / max(present - season, present / 2)

    response = responses.independent()
    if order:
        radius = responses.spectral_radius(_tail(weights).transition)
        # Least squares can put a random walk's root just outside the unit circle.
        powers = torch.arange(1, order + 1, dtype=weights.dtype, device=weights.device)
        response = responses.from_tail(_tail(weights / max(radius, 1.0) ** powers.view(-1, 1, 1)))
    shape, figures, notes = diagnostics.examine(shocks)
    found: dict[str, Any] = {**figures, "season": season, "order": order}
    if n == 1:
        found["ar"] = weights.flatten().tolist()
    return Fitted(NoiseModel(response, covariance, shape), base, found, tuple(notes))


def _autoregression(noise: Tensor) -> tuple[Tensor, Tensor]:
    """The weights (order, n, n) of the best order for `noise` (T, n), and its errors."""
    n = noise.shape[1]
    complete = ~noise.isnan().any(-1)
    if complete.sum() < FEWEST_ROUNDS * n:
        raise _too_few("rounds with a value", noise)
    most = min(MOST_LAGS, int(complete.sum()) // (FEWEST_ROUNDS * n))
    # Gaps break up windows: ask for no more lags than leave a fair share of the rounds.
    while most and complete.unfold(0, most + 1, 1).all(-1).sum() < complete.sum() / 3:
        most -= 1
    windows = (
        noise[-MOST_VALUES // (n * (most + 1)) :].unfold(0, most + 1, 1).flip(-1).mT.flatten(1)
    )
    whole = ~windows.isnan().any(-1)
    moments = _mean_product(windows[whole], windows[whole])
    count = max(int(whole.sum()), 2)
    # Keeps the criterion finite for a signal with no noise, or with a repeated coordinate.
    floor = (1e-9 * moments.diagonal()[:n] + torch.finfo(noise.dtype).tiny).diag()

    def fit(order: int) -> tuple[float, Tensor]:
        lags = slice(n, n * (order + 1))
        weights = moments[:n, lags] @ inverse(moments[lags, lags])
        left = moments[:n, :n] - weights @ moments[lags, :n] + floor
        return float(left.slogdet()[1]) + order * n * n * math.log(count) / count, weights

    _, weights = min(map(fit, range(most + 1)), key=lambda fitted: fitted[0])
    shocks = windows[:, :n] - windows[:, n : n + weights.shape[1]] @ weights.mT
    return weights.unflatten(1, (-1, n)).transpose(0, 1), shocks


def _tail(weights: Tensor) -> responses.Tail:
    stacked = weights.flatten(0, 1)
    return responses.companion(stacked, stacked)


def _mean_product(first: Tensor, second: Tensor) -> Tensor:
    """The mean over the first dimension of first second', on the rounds where both are whole."""
    whole = ~(first.isnan().any(-1, keepdim=True) | second.isnan().any(-1, keepdim=True))
    total = torch.einsum("t...a,t...b->...ab", first.where(whole, 0.0), second.where(whole, 0.0))
    return total / whole.sum(0).clamp(min=1).unsqueeze(-1)


def _without_jitter(measured: Tensor, jitter: Tensor) -> Tensor:
    """The shocks' own covariance. Directions in which only sampling error is left are dropped."""
    if not jitter.any():
        return measured
    deviations = measured.diagonal().sqrt().clamp(min=1e-150)
    scale = deviations.outer(deviations)
    values, vectors = torch.linalg.eigh((measured - jitter.diag()) / scale)
    own: Tensor = (vectors * values.masked_fill(values < 0.1, 0.0)) @ vectors.mT * scale
    return own


def _earliest(forecasts: Tensor) -> Tensor:
    """The first forecast of each round, (T, n), which is y_{t|0} as far as the logs go."""
    earliest = forecasts[:, 0].clone()
    for lead in range(1, forecasts.shape[1]):
        earliest[lead:] = fill_in(forecasts[:-lead, lead], earliest[lead:])
    return earliest


def _log_notes(unexplained: float, reversal: diagnostics.Correlation, revised: bool) -> list[str]:
    if not revised:
        return [
            "The forecasts are never revised, so the logs cannot show how long a shock lasts, "
            "and the model takes it to last one round."
        ]
    if reversal.clear and reversal.value < 0:
        return [
            f"Revisions of a forecast tend to undo each other (correlation {reversal.value:.2f}). "
            "That is modelled as jitter, to which the theory's bounds do not apply."
        ]
    if unexplained > 0.25:
        return [
            f"The latest error explains only {1 - unexplained:.0%} of how forecasts are revised. "
            "The model lacks the rest, so its errors grow less with the lead than the real ones."
        ]
    return []


def _too_few(what: str, signal: Tensor) -> SettingError:
    return SettingError(
        f"fitting needs at least {FEWEST_ROUNDS * signal.shape[1]} {what}, and there are fewer. "
        "Bring more data, or state the noise instead of fitting it."
    )
