import pytest
import torch

from oco_core import Controller
from oco_core.predictors import PREDICTORS
from oco_core.smoothed import MPC, Tracking


@pytest.fixture
def make():
    """A scalar controller before round one. By default it moves to within 1 of the last value."""

    def controller(predictor=None, algorithm=None, size=1):
        problem, start = Tracking(1.0), torch.zeros(size, dtype=torch.float64)
        algorithm = algorithm or MPC(lookahead=1)
        predictor = predictor or PREDICTORS["last-value"]()
        states = algorithm.init(problem, start), predictor.init(start)
        return Controller(problem, algorithm, predictor, *states)

    return controller
