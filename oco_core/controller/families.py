"""How one live round is played, for each family of problems."""

from typing import Any

import torch
from torch import Tensor

from oco_core import capacity, constrained, smoothed
from oco_core.constrained.player import Player
from oco_core.errors import SolverError
from oco_core.kinds import Kinds
from oco_core.smoothed.simulation import without_negatives
from oco_core.subclasses import checked_result, has_user_code


class SmoothedFamily:
    """In smoothed OCO, the algorithm plans on a window of forecasts."""

    name = "smoothed"
    algorithms: Kinds[Any] = smoothed.ALGORITHMS

    def __init__(self, problem: smoothed.Tracking, algorithm: smoothed.Algorithm) -> None:
        self.problem, self.algorithm = problem, algorithm
        self._player = smoothed.Player(problem, algorithm)
        self.leads = self._player.leads
        self.inputs = None if problem.K is None else len(problem.K)

    def first_state(self, inputs: int) -> Any:
        size = inputs if self.problem.K is None else len(self.problem.K[0])
        start = self.problem.project(torch.zeros(size, dtype=torch.float64))
        return self._player.init(start)

    def decide(self, state: Any, forecast: Tensor) -> tuple[Tensor, Any]:
        return self._player.decide(state, forecast)

    def floored(self, action: Tensor, unsigned: Tensor) -> Tensor:
        return without_negatives(self.problem, action, unsigned)

    def cost(self, played: Any, coming: Any, observed: Tensor) -> float:
        """The miss in the round just played, and the move from it to the coming one."""
        now, then = (self._player.in_effect(r.after_decide, r.action) for r in (played, coming))
        hitting = self.problem.hitting_costs(now, observed)
        return float(hitting + self.problem.switching_costs(then - now))

    def fill_limits(self, observed: Tensor, latest: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return observed, None

    def update(self, state: Any, action: Tensor, observed: Tensor) -> Any:
        return self._player.update(state, observed)


class ConstrainedFamily:
    """With long-term constraints, the forecast of the coming round is the algorithm's hint."""

    name = "constrained"
    algorithms: Kinds[Any] = constrained.ALGORITHMS
    leads = 1

    def __init__(self, setting: constrained.Setting, algorithm: constrained.Algorithm) -> None:
        self.problem, self.algorithm = setting, algorithm
        self.inputs, self._player = len(setting.default_observation), Player(setting, algorithm)

    def first_state(self, inputs: int) -> Any:
        return self.algorithm.init(self.problem, self.problem.domain.middle.clone())

    def decide(self, state: Any, forecast: Tensor) -> tuple[Tensor, Any]:
        with self._player.guard():
            action, state = self._player.decide(state, self.problem.filled(forecast[0]))
        if self._player.user_code and not self.problem.domain.contains(action).all():
            raise SolverError(f"{self.algorithm} chose {action.tolist()}, outside the domain.")
        return action, state

    def fill_limits(self, observed: Tensor, latest: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Fill missing limits from `latest`, and return the observation and the new `latest`."""
        if self.problem.varying == "nothing":
            return observed, None
        if latest is not None:
            observed = self.problem.carried(torch.stack([latest, observed]))[1]
        return observed, observed

    def update(self, state: Any, action: Tensor, observed: Tensor) -> Any:
        with self._player.guard():
            return self._player.update(state, action, observed)


class CapacityFamily:
    """In capacity management, the algorithm orders whole units on a window of forecasts."""

    name = "capacity"
    algorithms: Kinds[Any] = capacity.ALGORITHMS
    inputs = 1

    def __init__(self, problem: capacity.Capacity, algorithm: capacity.Algorithm) -> None:
        self.problem, self.algorithm, self.leads = problem, algorithm, algorithm.leads(problem)

    def first_state(self, inputs: int) -> Any:
        return self.algorithm.init(self.problem, torch.tensor([self.problem.lower]).double())

    def decide(self, state: Any, forecast: Tensor) -> tuple[Tensor, Any]:
        action, state = self.algorithm.decide(self.problem, state, forecast)
        if has_user_code(self.algorithm):
            action = checked_result(action, self.algorithm, "decide", None, (1,)).detach()
            if not self.problem.project(action).equal(action):
                raise SolverError(f"{self.algorithm} chose {action.item()}, which is not allowed.")
        return action, state

    def floored(self, action: Tensor, unsigned: Tensor) -> Tensor:
        return action

    def cost(self, played: Any, coming: Any, observed: Tensor) -> float:
        """The round just played, as if all its units served, and the starts that follow it."""
        usage = self.problem.usage(played.action[None], observed[None], played.action)
        return float(usage.cost + self.problem.start_cost * (coming.action - played.action).relu())

    def fill_limits(self, observed: Tensor, latest: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return observed, None

    def update(self, state: Any, action: Tensor, observed: Tensor) -> Any:
        return self.algorithm.update(self.problem, state, observed)


def family_of(problem: Any) -> type[SmoothedFamily | ConstrainedFamily | CapacityFamily]:
    if isinstance(problem, capacity.Capacity):
        return CapacityFamily
    return SmoothedFamily if isinstance(problem, smoothed.Tracking) else ConstrainedFamily
