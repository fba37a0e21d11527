"""Bayesian optimisation of any objective, with every trial journalled and mirrored to MLflow."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner import hooks

if TYPE_CHECKING:
    from tuner.errors import InputError as InputError
    from tuner.errors import StudyError as StudyError
    from tuner.errors import TunerError as TunerError
    from tuner.execution.command import Command as Command
    from tuner.execution.current import Pruned as Pruned
    from tuner.execution.current import current_trial as current_trial
    from tuner.execution.proposals import Looks as Looks
    from tuner.fleet import run_each as run_each
    from tuner.hyperopt_bridge import log_trials as log_trials
    from tuner.hyperopt_bridge import suggest as suggest
    from tuner.loading import load as load
    from tuner.optimize import maximize as maximize
    from tuner.optimize import minimize as minimize
    from tuner.optuna_bridge import OptunaSampler as OptunaSampler
    from tuner.samplers.botorch.sampler import BoTorchSampler as BoTorchSampler
    from tuner.sklearn_bridge import SearchCV as SearchCV
    from tuner.space import Choice as Choice
    from tuner.space import Int as Int
    from tuner.space import Real as Real
    from tuner.study import Exhausted as Exhausted
    from tuner.study import Study as Study
    from tuner.trial import Result as Result
    from tuner.trial import Trial as Trial
    from tuner.warm_start import Experiment as Experiment

# Each name is imported on first use, so that `import tuner` costs nothing.
_HOMES = {
    "BoTorchSampler": "tuner.samplers.botorch.sampler",
    "Choice": "tuner.space",
    "Command": "tuner.execution.command",
    "Exhausted": "tuner.study",
    "Experiment": "tuner.warm_start",
    "InputError": "tuner.errors",
    "Int": "tuner.space",
    "Looks": "tuner.execution.proposals",
    "Pruned": "tuner.execution.current",
    "Real": "tuner.space",
    "Result": "tuner.trial",
    "Study": "tuner.study",
    "StudyError": "tuner.errors",
    "Trial": "tuner.trial",
    "TunerError": "tuner.errors",
    "current_trial": "tuner.execution.current",
    "load": "tuner.loading",
    "log_trials": "tuner.hyperopt_bridge",
    "maximize": "tuner.optimize",
    "minimize": "tuner.optimize",
    "run_each": "tuner.fleet",
    "suggest": "tuner.hyperopt_bridge",
}
__all__ = list(_HOMES)
# These need an extra, which `from tuner import *` must not.
_HOMES |= {"OptunaSampler": "tuner.optuna_bridge", "SearchCV": "tuner.sklearn_bridge"}


def _lazily(module: str, name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(module), name)(*arguments)


# A study draws and reports itself, though showing results is a higher layer than studies.
hooks.figures = _lazily("tuner.report", "figures")
hooks.study_html = _lazily("tuner.report", "study_html")
hooks.write_report = _lazily("tuner.report", "write_report")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
