"""Stepping an algorithm and its predictor by the same methods that simulation uses."""

import copy
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oco_core.controller import files
from oco_core.controller.encoding import decode, encode, is_ours
from oco_core.controller.families import family_of
from oco_core.errors import SettingError, SolverError
from oco_core.limits import MAX_LOOKAHEAD
from oco_core.predictors import PREDICTORS, Predictor

Decision = float | list[float]


class Round(NamedTuple):
    """The coming round. Its first three fields are saved, and the rest follow from them."""

    algorithm_state: Any
    predictor_state: Any
    outside: Tensor | None  # (leads or more, n) outside forecasts, NaN where there are none
    action: Tensor
    decision: list[float]
    decided_state: Any


class Controller:
    """A controller that is ready for its next round.

    Args:
        problem: A `smoothed.Tracking` or a `constrained.Setting`.
        algorithm_state: With `predictor_state`, from `init` or from a simulation of one lane.
        forecast: The outside forecasts known before the coming round, if the predictor takes any.
        latest: The latest observation, whose limits stand in for any that the next one lacks.
        rounds: How many rounds have been played.
        about: Plain data to keep in the file, such as the names of the columns.

    A call that raises leaves the controller as it was.
    """

    def __init__(
        self,
        problem: Any,
        algorithm: Any,
        predictor: Predictor,
        algorithm_state: Any,
        predictor_state: Any,
        *,
        forecast: Any = None,
        latest: Tensor | None = None,
        rounds: int = 0,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        self.problem, self.algorithm, self.predictor = problem, algorithm, predictor
        self.rounds, self.about = rounds, dict(about or {})
        self._family = family_of(problem)(problem, algorithm)
        self._is_ours = all(map(is_ours, (algorithm, predictor)))
        self._like = self._signal_like(predictor_state)
        self.inputs: int = self._family.inputs or self._like.shape[-1]
        """How many numbers make an observation."""
        self._latest = None if latest is None else self._family.completed(latest, None)[1]
        self._round = self._plan(algorithm_state, predictor_state, self._outside(forecast, None))

    @property
    def decision(self) -> Decision:
        """The action for the coming round: a float if it is a scalar, else a list."""
        numbers = self._round.decision
        return numbers[0] if len(numbers) == 1 else list(numbers)

    @property
    def leads(self) -> int:
        """How many rounds of outside forecasts a decision uses; 0 if it uses none."""
        return 0 if self.predictor.outside == "none" else self._family.leads

    @property
    def design(self) -> Any:
        """The problem, the algorithm and the predictor as JSON: all that rounds never change."""
        return encode([self.problem, self.algorithm, self.predictor])

    def step(self, observation: Any, forecast: Any = None) -> Decision:
        """See the round that `decision` was for, and decide the next.

        `observation` is a number or `inputs` of them; None or NaN marks one as missing.
        `forecast` has an entry for each round ahead, starting with the round being decided.
        Earlier forecasts cover what it lacks. A controller that takes none ignores it.
        """
        now = self._round
        observed, latest = self._family.completed(self._observed(observation), self._latest)
        outside = self._outside(forecast, None if now.outside is None else now.outside[1:])
        if forecast is None and outside is not None and outside[0].isnan().all():
            warnings.warn(
                "this controller was tuned on outside forecasts, but has none for the coming "
                'round. Give "forecast" with the observation.',
                stacklevel=2,
            )
        given = None if now.outside is None else now.outside[: self.leads]
        with torch.inference_mode(self._is_ours):  # faster, but a user's class may need autograd
            acting = self._family.update(
                self._own(now.decided_state), now.action, self._own(observed)
            )
            predicting = self.predictor.update(self._own(now.predictor_state), observed, given)
            self._round = self._plan(acting, predicting, outside)
        self.rounds, self._latest = self.rounds + 1, latest
        return self.decision

    def revise(self, forecast: Any) -> Decision:
        """Decide the coming round again, on outside forecasts that have just arrived."""
        now = self._round
        outside = self._outside(forecast, now.outside)
        self._round = self._plan(now.algorithm_state, now.predictor_state, outside)
        return self.decision

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller as JSON, replacing the file in one step."""
        content = {
            "about": self.about,
            "family": self._family.name,
            "problem": self.problem,
            "algorithm": self.algorithm,
            "predictor": self.predictor,
            "inputs": self.inputs,
            "rounds": self.rounds,
            "decision": self.decision,
            "forecast": self._round.outside,
            "latest": self._latest,
            "algorithm_state": self._round.algorithm_state,
            "predictor_state": self._round.predictor_state,
        }
        files.write(Path(path), encode(content))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Controller":
        """Read a saved controller. If it names a class of the user's, that file is run."""
        try:
            return cls._restore(files.read(Path(path)), Path(path).parent)
        except SettingError as error:
            raise SettingError(f"{path}: {error}") from error
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise SettingError(
                f"{path}: it does not fit the classes that it names ({error!r}). If one of yours "
                "has changed, restore it or tune again."
            ) from error

    @classmethod
    def _restore(cls, saved: dict[str, Any], folder: Path) -> "Controller":
        problem = decode(saved["problem"], folder)
        family = family_of(problem)
        algorithm = decode(saved["algorithm"], folder, kinds=family.algorithms)
        predictor = decode(saved["predictor"], folder, kinds=PREDICTORS)
        acting = family(problem, algorithm).first_state(saved["inputs"])
        predicting = predictor.init(torch.zeros(saved["inputs"], dtype=torch.float64))
        return cls(
            problem,
            algorithm,
            predictor,
            decode(saved["algorithm_state"], folder, acting),
            decode(saved["predictor_state"], folder, predicting),
            forecast=decode(saved["forecast"], folder),
            latest=decode(saved.get("latest"), folder),
            rounds=saved["rounds"],
            about=saved["about"],
        )

    def _plan(self, acting: Any, predicting: Any, outside: Tensor | None) -> Round:
        leads = self._family.leads
        given = None if outside is None else outside[:leads]
        forecast = self.predictor.forecast(self._own(predicting), leads, self._own(given))
        if not math.isfinite(forecast.sum() if given is None else forecast.nansum()):
            raise SolverError(f"the forecasts of {self.predictor} are not finite.")
        action, decided = self._family.decide(self._own(acting), self._own(forecast))
        if action.dim() != 1:
            raise SettingError(
                f"the action has shape {tuple(action.shape)}, but a controller runs one lane. "
                "Take its states from a simulation of a signal shaped (rounds, n)."
            )
        decision = action.tolist()
        if not all(map(math.isfinite, decision)):
            raise SolverError(f"{self.algorithm} diverged, or could not certify its decision.")
        return Round(acting, predicting, outside, action, decision, decided)

    def _own(self, value: Any) -> Any:
        """A copy for a user's class, which may work in place and then fail."""
        return value if self._is_ours else copy.deepcopy(value)

    def _signal_like(self, state: Any) -> Tensor:
        """A tensor with the signal's width and device."""
        if self.predictor.outside == "none":
            return self.predictor.forecast(self._own(state), 1)
        while not isinstance(state, Tensor):
            state = state[0]
        return state

    def _observed(self, observation: Any) -> Tensor:
        numbers = _numbers("observation", observation)
        if numbers.ndim == 0 and math.isnan(numbers):
            numbers = np.full(self.inputs, math.nan)
        if numbers.size != self.inputs:
            raise SettingError(
                f"the observation has {numbers.size} numbers, but must have {self.inputs}."
            )
        return self._like.new_tensor(numbers.reshape(-1))

    def _outside(self, forecast: Any, earlier: Tensor | None) -> Tensor | None:
        """The outside forecasts for the coming round, where the newer cover the earlier."""
        if not self.leads:
            return None
        numbers = _numbers("forecast", [] if forecast is None else forecast)
        if numbers.ndim < 2 and (self.inputs == 1 or numbers.size in (0, self.inputs)):
            numbers = numbers.reshape(-1, self.inputs)
        if numbers.ndim != 2 or numbers.shape[1] != self.inputs:
            raise SettingError(
                f"the forecast has shape {numbers.shape}, but must have a row of {self.inputs} "
                "for each round ahead."
            )
        newer = self._like.new_tensor(numbers[:MAX_LOOKAHEAD])
        earlier = newer[:0] if earlier is None else earlier
        merged = newer.new_full((max(self.leads, len(newer), len(earlier)), self.inputs), math.nan)
        merged[: len(earlier)] = earlier
        merged[: len(newer)] = torch.where(newer.isnan(), merged[: len(newer)], newer)
        return merged


def _numbers(what: str, given: Any) -> np.ndarray:
    try:
        numbers = np.array(given.tolist() if isinstance(given, Tensor) else given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise SettingError(f"the {what} is {given!r:.80}, but must be numbers.") from None
    if np.isinf(numbers).any():
        raise SettingError(f"the {what} is infinite. Mark a missing value with None or NaN.")
    return numbers
