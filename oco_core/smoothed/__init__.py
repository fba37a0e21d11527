"""Smoothed online convex optimisation: track a signal from forecasts, and pay for every move."""

from oco_core.kinds import Kinds
from oco_core.smoothed.adversarial import adversarial_signals
from oco_core.smoothed.algorithms.balanced import ROBD
from oco_core.smoothed.algorithms.base import Algorithm
from oco_core.smoothed.algorithms.commitment import AFHC, CHC, FHC, MPC, OpenLoop
from oco_core.smoothed.algorithms.constant import Constant
from oco_core.smoothed.algorithms.gradient import RHAG, RHGD
from oco_core.smoothed.algorithms.hedged import HedgedMPC
from oco_core.smoothed.algorithms.lazy import Lazy
from oco_core.smoothed.hitting import HittingCost
from oco_core.smoothed.offline import best_static, offline_optimum
from oco_core.smoothed.player import Player
from oco_core.smoothed.problem import Tracking
from oco_core.smoothed.simulation import Rollout, simulate
from oco_core.smoothed.solvers.windows import plan_window
from oco_core.smoothed.training import train

ALGORITHMS: Kinds[Algorithm] = Kinds("oco_core.smoothed.algorithms", Algorithm)

__all__ = [
    "AFHC",
    "ALGORITHMS",
    "CHC",
    "FHC",
    "MPC",
    "RHAG",
    "RHGD",
    "ROBD",
    "Algorithm",
    "Constant",
    "HedgedMPC",
    "HittingCost",
    "Lazy",
    "OpenLoop",
    "Player",
    "Rollout",
    "Tracking",
    "adversarial_signals",
    "best_static",
    "offline_optimum",
    "plan_window",
    "simulate",
    "train",
]
