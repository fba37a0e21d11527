"""A constrained study's setting, its starting point and what is searched."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from oco_core.constrained import (
    ALGORITHMS,
    Algorithm,
    Box,
    ConstraintFunction,
    Feedback,
    LinearLoss,
    Setting,
    Simplex,
    UserConstraints,
)
from oco_core.constrained.algorithms.base import reads_hints
from oco_core.constrained.hindsight import check_loss
from oco_core.errors import SettingError
from oco_core.predictors import PREDICTORS, History, Predictor
from tuner.oco.constrained.data import Observations
from tuner.oco.constrained.problem import ConstrainedProblem, Model, first_present, vector
from tuner.oco.search import Component
from tuner.oco.split import Episode
from tuner.studyfile.document import StudyFile

MAX_PROBED_VALUES = 1 << 27
"""The search for the largest gradient reads this many values, which takes a few seconds."""


def fitted_setting(data: Observations) -> Setting:
    """The model with the data's horizon, and the largest gradients in the tuning rounds."""

    def setting(**changes: Any) -> Setting:
        fields = {key: value for key, value in data.model._asdict().items() if key != "names"}
        fields |= {"horizon": data.split.whole.rounds, "gradient_bound": 1.0, **changes}
        return Setting(**fields)

    signal, constraints = data.split.tuning.signal, data.model.constraints
    fitted: Any = constraints
    if isinstance(constraints, ConstraintFunction):
        domain, rounds = setting(constraints=None, varying="nothing").domain, signal.flatten(0, 1)
        observed = rounds.where(rounds.isfinite(), first_present(rounds))
        fitted = UserConstraints.fitted(constraints, domain, observed)
    rough = setting(constraints=fitted)
    if signal.shape[-1] != len(rough.default_observation):
        raise SettingError(
            f"the data have {signal.shape[-1]} numbers a round, but the model reads "
            f"{len(rough.default_observation)}. Set its `features` to how many the loss reads."
        )
    check_loss(rough, signal)
    return setting(constraints=fitted, gradient_bound=_steepest(rough, signal.flatten(0, 1)) or 1.0)


def _steepest(setting: Setting, rounds: Tensor) -> float:
    """The largest gradient at the probes. Of large data, only the steepest rounds are probed."""

    def slopes(x: Tensor) -> Tensor:
        return Feedback(setting, x, rounds).loss_gradient.norm(dim=-1)

    probes = _probes(setting)
    most = max(MAX_PROBED_VALUES // (len(probes) * rounds.shape[1]), 1)
    if len(rounds) > most:
        rounds = rounds[slopes(setting.domain.middle).topk(most).indices]
    largest = (float(slopes(x).max()) for x in probes)
    # At the domain's very edge, a loss such as an entropy may have no finite gradient.
    return max(filter(math.isfinite, largest), default=math.inf)


def _probes(setting: Setting) -> Tensor:
    """Where to look for the largest gradient: the centre, and the domain's end along each axis."""
    middle = setting.domain.middle[None]
    if isinstance(setting.loss, LinearLoss):
        return middle
    axes = 2 * setting.diameter * torch.ones_like(middle[0]).diag()
    return setting.domain.project(torch.cat([middle, middle + axes, middle - axes]))


def starting_point(problem: ConstrainedProblem, setting: Setting) -> Tensor:
    domain = setting.domain
    if problem.initial is None:
        return _nearest_feasible(setting)
    start = vector("initial", problem.initial, setting.size, domain.middle)
    nearest = domain.project(start)
    size = float(start.norm()) if isinstance(domain, Box) else domain.max_norm  # a box may be huge
    if (nearest - start).norm() > 1e-9 * size:
        raise SettingError(
            f"initial = {problem.initial} lies outside the domain. "
            f"The nearest point inside is {nearest.tolist()}."
        )
    return nearest


def _nearest_feasible(setting: Setting) -> Tensor:
    """The centre, or the nearest point that keeps the constraints as first expected, if any."""
    centre, region = setting.domain.middle, setting.prox_solver

    def excess(action: Tensor) -> float:
        return float(
            Feedback(setting, action, setting.default_observation).scored_values.relu().sum()
        )

    if not excess(centre):
        return centre
    nearest = centre
    for _ in range(2):  # From the centre of a huge box, the first answer has lost its digits.
        nearest = region.project(nearest, nearest, region.zero_multipliers(centre))[0]
    return nearest if excess(nearest) <= 1e-9 * excess(centre) else centre


def usual_algorithms(model: Model) -> list[str]:
    """The kinds to search if the study names none. The first is the baseline."""
    if model.constraints is None:
        other = {Box: "adagrad", Simplex: "exponentiated-gradient"}.get(type(model.domain), "ftrl")
        return ["ogd", other]
    if model.on_average:
        return ["yu-neely-wei"]
    if isinstance(model.constraints, ConstraintFunction):  # A prox step would be slow.
        return ["yuan-lamperski", "sinha-vaze"]
    return ["predictive-queue"]


def read_components(
    file: StudyFile, setting: Setting, tuning: Episode, usual: list[str]
) -> tuple[Component[Algorithm], Component[Predictor]]:
    """`[algorithm]` and `[predictor]`, which is searched only for algorithms that read hints."""

    def check(predictor: Predictor) -> None:
        if predictor.outside == "supplied" and tuning.outside is None:
            raise SettingError(
                f'"{predictor.kind}" works on supplied hints, and there are none. Set hint_error '
                "in [problem] for an oracle, or name their columns in [forecast]."
            )

    algorithms = Component(
        file, "algorithm", ALGORITHMS, setting, usual, lambda one: one.check(setting)
    )
    usual = ["last-value", "ewma"] if tuning.outside is None else ["supplied"]
    history = History(tuning.signal, tuning.outside, leads=1)
    predictors = Component(file, "predictor", PREDICTORS, history, usual, check)
    hinted = [kind for kind, cls in algorithms.classes.items() if reads_hints(cls)]
    if not hinted:
        predictors.space.clear()
    elif len(hinted) < len(algorithms.classes):
        for name, parameter in predictors.space.items():
            own = parameter.when if isinstance(parameter.when, Mapping) else {}
            predictors.space[name] = replace(parameter, when={"algorithm.kind": hinted, **own})
    return algorithms, predictors
