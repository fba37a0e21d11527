"""Whether a rollout is to be differentiated, and refusing forms in which that would be wrong."""

from collections.abc import Sequence

from torch import Tensor

from oco_core.constrained.algorithms.base import Algorithm
from oco_core.constrained.losses import Loss
from oco_core.constrained.setting import Setting
from oco_core.errors import SettingError
from oco_core.gradients import wants_gradient
from oco_core.lanes import tensors_in
from oco_core.predictors import Outside, Predictor
from oco_core.subclasses import has_user_code

REMEDY = "Detach the tensors that require grad, or simulate under torch.no_grad()."


def is_differentiated(
    setting: Setting,
    algorithm: Algorithm,
    predictors: Sequence[Predictor],
    signal: Tensor,
    start: Tensor,
    outside: Outside | None,
) -> bool:
    """Whether any input requires grad. Raises `SettingError` if its gradient could be wrong."""
    own_loss = has_user_code(setting.loss)
    parts = setting.domain, setting.default_observation, None if own_loss else setting.loss
    arrays = [getattr(setting.constraints, name, None) for name in "AbQ"]
    if wants_gradient(*tensors_in([parts, arrays])):
        raise SettingError(f"A rollout cannot be differentiated in its setting. {REMEDY}")
    functions = setting.loss, getattr(setting.constraints, "function", None)
    fields = [getattr(function, "__dict__", None) for function in functions]
    wanted = wants_gradient(start, *tensors_in([algorithm, fields]))
    for predictor in predictors:
        hints = outside(0, 1, 1) if outside and predictor.outside == "supplied" else None
        if wants_gradient(signal, *tensors_in([predictor, hints])):
            wanted = True
            if has_user_code(predictor):
                _refuse(predictor, "a predictor of your own")
    return wanted and require_built_in(setting, algorithm)


def require_built_in(setting: Setting, algorithm: Algorithm) -> bool:
    """True, unless a user's code might hide part of the derivative from autograd."""
    if has_user_code(algorithm):
        _refuse(algorithm, "an algorithm of your own")
    if has_user_code(setting.loss) and type(setting.loss).gradient is not Loss.gradient:
        _refuse(setting.loss, "a loss with a `gradient` of its own")
    return True


def _refuse(part: object, what: str) -> None:
    raise SettingError(
        f"A rollout cannot be differentiated through {type(part).__name__}, since autograd may not "
        f"see all that {what} does. {REMEDY}"
    )
