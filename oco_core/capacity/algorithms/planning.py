"""Model predictive control of capacity, on the expected cost and under a service level."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from oco_core import uncertainty
from oco_core.capacity.algorithms.base import Algorithm, Workload, reachable
from oco_core.capacity.problem import MAX_UNITS, Capacity
from oco_core.hyper import NON_NEGATIVE, POSITIVE, UNIT, Between, Linear, Log, hyper, inherited
from oco_core.limits import MAX_LOOKAHEAD
from oco_core.scans import carry_forward, prepend
from oco_core.smoothed.solvers.convex.bands import hold_bands
from oco_core.smoothed.solvers.convex.chain import Chain

AIM = 0.85
"""The share of the allowed shortfalls that is aimed at, so that chance seldom breaks the limit."""
LEAST_MULTIPLIER, MOST_MULTIPLIER = -3.0, 6.0
_HEAVIEST_TAIL = 0.3
"""The errors' tail scale is at most this share of their quantile, or a few large errors would widen
the margin twice: through that quantile, and through the multiplier."""
_SLOW_RAMP = 8  # Beyond this many rounds, planning again comes too late to mend a miss.
_FINE = 8  # Under a service level, bands are found to this fraction of a unit.


class State(NamedTuple):
    orders: Tensor  # (..., delay + 1) the latest orders
    multiplier: Tensor  # (...,)
    forecast: Tensor  # (..., leads, 1) the latest forecast
    latest: Tensor  # (...,) the latest load
    errors: uncertainty.ErrorState


def _usual_lookahead(workload: Workload) -> int:
    """Twice the rounds of idling that cost as much as a boot, or else the rounds of a ramp."""
    problem = workload.problem
    hold = round(2 * problem.boot_cost / problem.unit_cost)
    return min(max(hold, _ramp_rounds(workload), 2), 48)


def _ramp_rounds(workload: Workload) -> int:
    """How many rounds `max_step_up` takes to climb from a low load to a high one."""
    problem = workload.problem
    if problem.max_step_up is None:
        return 0
    load = workload.load[workload.load.isfinite()].sort().values
    rise = float(load[-1 - len(load) // 100] - load[len(load) // 100]) if len(load) else 0.0
    return int(rise / problem.unit_capacity / problem.max_step_up)


@dataclass(frozen=True, kw_only=True)
class MPC(uncertainty.ErrorAware, Algorithm):
    """Plan a window every round at the least expected cost, and order for its first round.

    The plan has a hold band. Its low end is the most units that are worth starting now, to serve
    after the delay. Its high end is the most that are worth keeping.

    A service level is a long-term constraint. The plan prices the chance of a shortfall so as to
    meet it, and a multiplier corrects the plan: it widens the margin after each short round, and
    narrows it slowly otherwise. This is adaptive conformal inference (Gibbs and Candes 2021,
    "Adaptive Conformal Inference Under Distribution Shift"). While the multiplier is below its cap,
    the share of T rounds that are short is at most its aim plus that cap / (step T).
    """

    kind: ClassVar[str] = "mpc"

    error_memory: float = inherited(uncertainty.ErrorAware, "error_memory", 1000.0)
    volatility: float = inherited(uncertainty.ErrorAware, "volatility", 0.3)
    lead_growth: float = hyper(
        lambda workload: 1.0 if _ramp_rounds(workload) > _SLOW_RAMP else 0.2,
        valid=UNIT,
        search=lambda workload: Linear(
            *(0.4, 1) if _ramp_rounds(workload) > _SLOW_RAMP else (0, 0.6)
        ),
        doc="how much the larger errors of later leads count; fully, where a ramp is slow",
    )
    lookahead: int = hyper(
        _usual_lookahead,
        valid=Between(1, MAX_LOOKAHEAD // 2, whole=True),
        search=lambda workload: Log(1, 2 * _usual_lookahead(workload)),
        doc="rounds planned, from the first that a new unit can serve",
    )
    caution: float = hyper(
        1.0,
        valid=NON_NEGATIVE,
        search=Log(0.4, 3.0),
        doc="the cost of a boot used in planning, as a multiple of the true one",
    )
    headroom: float = hyper(
        1.0,
        valid=POSITIVE,
        search=lambda workload: None if workload.problem.max_shortfall_rate else Linear(0.7, 1.3),
        doc="the size of errors used in planning, as a multiple of that measured",
    )
    step: float = hyper(
        0.15,
        valid=NON_NEGATIVE,
        search=lambda workload: Log(0.08, 0.5) if workload.problem.max_shortfall_rate else None,
        doc="how far a short round raises the service level's multiplier",
    )

    def leads(self, problem: Capacity) -> int:
        return problem.delay + self.lookahead

    def init(self, problem: Capacity, start: Tensor) -> State:
        load = start * problem.unit_capacity
        return State(
            start.repeat_interleave(problem.delay + 1, -1),
            torch.zeros_like(start[..., 0]),
            load.unsqueeze(-2).repeat_interleave(self.leads(problem), -2),
            load[..., 0],
            self.no_errors(load, problem.delay),
        )

    def decide(self, problem: Capacity, state: State, forecast: Tensor) -> tuple[Tensor, State]:
        forecasts = _completed(forecast, state.latest)[..., None, :, :]
        known = self.distribution(state.errors, forecasts, problem.delay)
        unseen = torch.full_like(state.orders[..., :1], math.nan)
        orders, state = self._follow(problem, state, forecasts, known, unseen)
        return orders, state._replace(forecast=forecast)

    def update(self, problem: Capacity, state: State, observed: Tensor) -> State:
        state = self._observe(problem, state, state.forecast.unsqueeze(-3), observed)[2]
        short = problem.needed(observed[..., 0]) - state.orders.amin(-1)
        pairs = zip(state.multiplier.flatten().tolist(), short.flatten().tolist(), strict=True)
        multipliers = observed.new_tensor([self._corrected(problem, *pair) for pair in pairs])
        return state._replace(multiplier=multipliers.view(short.shape))

    def run(
        self, problem: Capacity, state: State, forecasts: Tensor, observed: Tensor
    ) -> tuple[Tensor, State]:
        forecasts, known, state = self._observe(problem, state, forecasts, observed[..., 0])
        needed = problem.needed(observed[..., 0])
        orders, state = self._follow(problem, state, forecasts, known, needed)
        return orders.unsqueeze(-1), state

    def _observe(
        self, problem: Capacity, state: State, forecasts: Tensor, loads: Tensor
    ) -> tuple[Tensor, uncertainty.Distribution, State]:
        """The forecasts (..., 1, leads, T), their errors' distribution, and the state after."""
        latest = carry_forward(prepend(state.latest, loads))
        forecasts = _completed(forecasts[..., 0].mT, latest[..., :-1]).unsqueeze(-3)
        known, errors = self.observe(state.errors, forecasts, loads.unsqueeze(-2), problem.delay)
        return forecasts, known, state._replace(errors=errors, latest=latest[..., -1])

    def _corrected(self, problem: Capacity, multiplier: float, short: float) -> float:
        """The multiplier after a round that lacked `short` units, which is NaN with no reading."""
        if problem.max_shortfall_rate is None or short != short:
            return multiplier
        multiplier += self.step * ((short > 0) - AIM * problem.max_shortfall_rate)
        return min(max(multiplier, LEAST_MULTIPLIER), MOST_MULTIPLIER)

    def _follow(
        self,
        problem: Capacity,
        state: State,
        forecasts: Tensor,
        known: uncertainty.Distribution,
        needed: Tensor,
    ) -> tuple[Tensor, State]:
        """The orders (..., T). The multiplier makes each depend on the last, so this is a loop."""
        plans = torch.cat([self._bands(problem, forecasts, known), needed.reshape(1, -1)])
        lanes = plans.view(4, -1, needed.shape[-1]).permute(1, 0, 2).tolist()
        made = state.orders.reshape(len(lanes), -1).tolist()
        multipliers, booting = state.multiplier.flatten().tolist(), problem.delay + 1
        limited = problem.max_shortfall_rate is not None
        for lane, (orders, rounds) in enumerate(zip(made, lanes, strict=True)):
            multiplier, last = multipliers[lane], orders[-1]
            for low, high, tail, need in zip(*rounds, strict=True):
                margin = multiplier * tail
                if last < low + margin:
                    last = reachable(problem, last, math.ceil(low + margin))
                elif last - 1 >= high + margin and last > problem.lower:
                    last = reachable(problem, last, math.ceil(max(low, high) + margin))
                orders.append(last)
                if limited:
                    short = need - min(orders[-booting:])
                    multiplier = self._corrected(problem, multiplier, short)
            multipliers[lane] = multiplier
        every = needed.new_tensor(made).view(*needed.shape[:-1], -1)
        multiplier = needed.new_tensor(multipliers).view(needed.shape[:-1])
        after = state._replace(orders=every[..., -booting:].clone(), multiplier=multiplier)
        return every[..., booting:], after

    def _bands(
        self, problem: Capacity, forecasts: Tensor, known: uncertainty.Distribution
    ) -> Tensor:
        """For each round of each lane, (3, rounds), in units: the band, and the errors' tail scale.

        The multiplier moves the band by multiples of that scale.
        """
        rate, delay, leads = problem.max_shortfall_rate, problem.delay, forecasts.shape[-2]
        fine = _FINE if rate else 1
        aim = AIM * rate if rate else problem.unit_cost / problem.unit_value
        histograms = known.histograms.reshape(-1, *known.histograms.shape[-2:])
        lanes = torch.arange(len(histograms), device=forecasts.device)[:, None]
        rows = (lanes * histograms.shape[1] + known.block).flatten()
        survival = uncertainty.survival(histograms).flatten(0, 1)
        chances = uncertainty.pieces(survival) if rate else None
        excess = uncertainty.pieces(uncertainty.expected_excess(histograms), -1.0)

        def by_round(values: Tensor) -> Tensor:
            return values.reshape(-1, leads, values.shape[-1]).transpose(0, 1).flatten(1)

        means = by_round(forecasts) / problem.unit_capacity
        scales = (by_round(known.scales) * (self.headroom / problem.unit_capacity)).clamp(min=1e-6)

        def slope(steps: Tensor, data: Tensor) -> Tensor:
            """What one more unit costs in a round, less what it can expect to save."""
            mean, scale, row = data.unbind(-1)
            z, saved = (steps / fine - mean).div_(scale), torch.zeros_like(mean)
            if chances is not None:
                saved = uncertainty.looked_up(chances, row, z).mul_(problem.unit_cost / aim)
            if problem.shortfall_cost:
                served = uncertainty.looked_up(excess, row, z)
                served -= uncertainty.looked_up(excess, row, z.add_(1 / scale))
                saved = saved + served.mul_(scale).clamp_(0, 1).mul_(problem.unit_value)
            return problem.unit_cost - saved

        data = torch.stack([means, scales, rows.expand_as(means)]).movedim(0, -1)
        quantiles = [uncertainty.root(share - survival)[rows] for share in (aim / 2, aim, 2 * aim)]
        guesses = (means + scales * quantiles[1]) * fine
        never = 2 * leads * (problem.unit_cost / aim + problem.unit_value)
        most, (up, down) = 2.0 * fine * MAX_UNITS, (fine * limit for limit in problem.steps)

        def band(first: int, end: int) -> Tensor:
            """One end of the band of lead `first`. A price of `never` spares a search."""
            boots, stops = means.new_zeros(2, leads - first)
            boots[:] = self.caution * problem.boot_cost
            boots[: delay - first] = (boots if end else stops)[0] = never
            near = guesses[first : delay + 2].amax(0) if end else guesses[first]
            marks = torch.stack([near - (2 - end) * fine, near + fine * end])
            chain = Chain(slope, data[first:], marks, boots, stops, 0.0, most, up, down, whole=True)
            return hold_bands(chain, 1)[end, 0] / fine

        tail = ((quantiles[0] - quantiles[2]) / math.log(4)).minimum(_HEAVIEST_TAIL * quantiles[1])
        tails = scales[delay] * tail.clamp(min=0.5)
        return torch.stack([band(delay, 0), band(0, 1), tails])


def _completed(forecasts: Tensor, latest: Tensor) -> Tensor:
    """Forecasts (..., leads, T), where any that have run out repeat the one before, or the load."""
    if not forecasts.isnan().any():
        return forecasts
    latest = latest.reshape(*forecasts.shape[:-2], -1)
    return carry_forward(prepend(latest, forecasts.mT))[..., 1:].mT
