"""Other hitting costs, step limits and gradients, against CVXPY with Clarabel, on one thread.

The method is that of `rollouts`. One coordinate runs for 5,000 rounds at lookahead 24, and several
for 600 at lookahead 12. The figure is for `mpc`, and the detail adds `afhc` and the offline optimum
of twice as many rounds. The user's own costs are an exponential, and a dead band whose kinks are
not at the forecast. The gradient is of the cost in every forecast; cvxpylayers gets the same
windows as one batch with their starts known, and its row is left out if it is not installed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import cvxpy as cp
import torch
from torch import Tensor

from benchmarks._windows import programme, window_time, with_cvxpy
from benchmarks.harness import Figure, best_time, rounded
from benchmarks.rollouts import COUPLED, PERFECT, demand, optimum
from oco_core.predictors import PREDICTORS, future
from oco_core.smoothed import AFHC, MPC, HittingCost, Tracking, plan_window, simulate


@dataclass(frozen=True)
class Exponential(HittingCost):
    def cost(self, supply: Tensor, signal: Tensor) -> Tensor:
        short = signal - supply
        return (short.expm1() - short).sum()

    def in_cvxpy(self, miss: Any) -> Any:
        return cp.sum(cp.exp(-miss) - 1 + miss)


@dataclass(frozen=True)
class DeadBand(HittingCost):
    def cost(self, supply: Tensor, signal: Tensor) -> Tensor:
        return ((supply - signal).abs() - 0.5).relu().sum()

    def in_cvxpy(self, miss: Any) -> Any:
        return cp.sum(cp.pos(cp.abs(miss) - 0.5))


HUBER = {"hitting": "huber", "huber_delta": 1.0}
LIMITS = {"max_step_up": 0.8, "max_step_down": 0.5}
QUADRATIC = {"switching": "quadratic"}
FORMS = {
    "Absolute": (Tracking(2.0, hitting="absolute"), 100),
    "Huber": (Tracking(2.0, **HUBER), 100),
    "Own, smooth": (Tracking(2.0, hitting=Exponential()), 20),
    "Own, with kinks": (Tracking(2.0, hitting=DeadBand()), 20),
    "Step limits": (Tracking(2.0, **LIMITS), None),
    "Step limits, quadratic": (Tracking(2.0, **LIMITS, **QUADRATIC), None),
    "Step limits, coupled K": (Tracking(2.0, COUPLED, **LIMITS), None),
    "Absolute, step limits": (Tracking(2.0, hitting="absolute", **LIMITS), 100),
    "Absolute, quadratic": (Tracking(2.0, hitting="absolute", **QUADRATIC), 100),
    "Absolute, coupled K": (Tracking(2.0, COUPLED, hitting="absolute"), 100),
    "Euclidean, coupled K": (Tracking(2.0, COUPLED, switching="euclidean"), None),
    "Own, quadratic": (Tracking(2.0, hitting=Exponential(), **QUADRATIC), 20),
    "Own with kinks, quadratic": (Tracking(2.0, hitting=DeadBand(), **QUADRATIC), 20),
    "Own, two coordinates": (Tracking(2.0, COUPLED[:3, :2], hitting=Exponential()), None),
}


def one_form(name: str, problem: Tracking, target: float | None) -> Figure:
    entries = 1 if problem.K is None else len(problem.K)
    rounds, slots = (5000, 24) if entries == 1 else (600, 12)
    signal, size = demand(2 * rounds, entries), problem.action_size(entries)
    start, peer = signal.new_zeros(size), with_cvxpy(problem, slots, entries)
    theirs = rounds * window_time(peer, signal.numpy(), slots, size, 24)
    mpc, afhc = (
        best_time(partial(simulate, problem, cls(lookahead=slots), PERFECT, signal[:rounds], start))
        for cls in (MPC, AFHC)
    )
    offline = optimum(name, problem, signal[: 2 * rounds], start).value
    more = f"; `afhc` {rounded(theirs / afhc)}×, offline {rounded(offline)}×"
    return Figure.speed_up(name, mpc, "CVXPY", theirs, target, more)


def gradient(rounds: int = 5000, slots: int = 24, sample: int = 200) -> Figure:
    from cvxpylayers.torch import CvxpyLayer

    problem, signal = Tracking(2.0), demand(rounds + slots, 1)
    forecasts = future(signal)(0, rounds, slots).clone().requires_grad_()
    signal, start = signal[:rounds], signal.new_zeros(1)

    def ours() -> Tensor:
        supplied = PREDICTORS["supplied"](), signal, start, lambda a, b, _: forecasts[a:b]
        decisions = simulate(problem, MPC(lookahead=slots), *supplied).decisions
        torch.autograd.grad(problem.cost(decisions, signal, start), forecasts)
        return decisions.detach()

    window, plan, *parameters = programme(problem, slots, 1)
    layer = CvxpyLayer(window, parameters, [plan])
    windows, starts = forecasts[1 : sample + 1], ours()[:sample]

    def theirs() -> Tensor:
        firsts = layer(windows, starts[:, None])[0][:, 0]
        return torch.autograd.grad(firsts.sum(), windows)[0]

    exact = torch.autograd.grad(plan_window(problem, windows, starts, 1).sum(), windows)[0]
    if (theirs() - exact).abs().amax((1, 2)).median() > 1e-3:
        raise RuntimeError("The peer found another gradient, so it is not the same job.")
    times = best_time(ours), "cvxpylayers", best_time(theirs, 2, 5.0) * rounds / sample
    return Figure.speed_up("Forward and backward through `mpc`", *times, 100)


def run() -> Iterable[Figure]:
    for name, (problem, target) in FORMS.items():
        yield one_form(name, problem, target)
    if find_spec("cvxpylayers"):
        yield gradient()
