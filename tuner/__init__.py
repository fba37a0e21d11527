"""Bayesian optimisation of any objective, with every trial journalled and mirrored to MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.errors import InputError, StudyError, TunerError
    from tuner.hyperopt_bridge import suggest
    from tuner.optimize import maximize, minimize
    from tuner.space import Choice, Int, Real
    from tuner.study import Study
    from tuner.studyfile.loading import load
    from tuner.trial import Result, Trial

# Each name is imported on first use, so that `import tuner` costs nothing.
_HOMES = {
    "Choice": "tuner.space",
    "InputError": "tuner.errors",
    "Int": "tuner.space",
    "Real": "tuner.space",
    "Result": "tuner.trial",
    "Study": "tuner.study",
    "StudyError": "tuner.errors",
    "Trial": "tuner.trial",
    "TunerError": "tuner.errors",
    "load": "tuner.studyfile.loading",
    "maximize": "tuner.optimize",
    "minimize": "tuner.optimize",
    "suggest": "tuner.hyperopt_bridge",
}

__all__ = [
    "Choice",
    "InputError",
    "Int",
    "Real",
    "Result",
    "Study",
    "StudyError",
    "Trial",
    "TunerError",
    "load",
    "maximize",
    "minimize",
    "suggest",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
