"""OCO tasks of both families, over the whole ranges that algorithms and predictors declare.

The data is short, so that a trial takes milliseconds, and is the same for every seed. Each task
names all its kinds, so that its figures stay comparable when the default ones change.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import tuner
from benchmarks.trials.tasks import Task
from tuner.space import Space
from tuner.trial import Params, Result


@dataclass(frozen=True)
class OcoTask(Task):
    """A task whose `objective` can also score a share of its data."""

    objective: Any = None

    def cost(self, share: float) -> float:
        """The part of a trial's rounds that a look plays: all the warm-up, and its share after."""
        tuning = self.objective.family.split.tuning
        return float(share + (1 - share) * tuning.first / tuning.signal.shape[1])


def _task(name: str, aside: bool = False, **tables: dict[str, Any]) -> OcoTask:
    loaded: Any = tuner.load(tables)

    def loss(params: Params, seed: int) -> float:
        (outcome,) = loaded.measure([params])
        return outcome.value if isinstance(outcome, Result) else math.nan

    return OcoTask(name, Space(loaded.space), loss, aside, objective=loaded)


def _tracking(switching_cost: float, **keys: Any) -> dict[str, Any]:
    return {"kind": "tracking", "switching_cost": switching_cost, **keys}


def _kinds(*kinds: str) -> dict[str, Any]:
    return {"kind": list(kinds)}


def oco_tasks() -> list[OcoTask]:
    """Eleven tasks, of which those marked `aside` played no part in tuning the sampler."""
    daily = {"level": 200.0, "amplitude": 60.0, "period": 24, "rounds": 288, "scenarios": 1}
    short = {"rounds": 48, "scenarios": 4}
    waves = np.sin(np.arange(64)[:, None] * [0.3, 0.2, 0.45])
    costs = waves - 0.5 + np.random.default_rng(0).normal(0, 0.5, waves.shape)
    links = {"west": 0.7, "east": 0.7, "bridge": 0.3, "north": 0.7, "south": 0.7, "direct": 0.35}
    paths = [["west", "north"], ["east", "south"], ["west", "bridge", "south"], ["direct"]]
    return [
        _task(
            "daily-load",
            problem=_tracking(100.0),
            noise={"kind": "ar", "ar": 0.7, "sd": 8.0, "shocks": "heavy-tailed", **daily},
            algorithm=_kinds("mpc", "afhc", "chc"),
            predictor=_kinds("holt-winters", "seasonal-naive", "ewma"),
        ),
        _task(
            "afhc-holt-winters",
            problem=_tracking(150.0),
            noise={"kind": "arma", "ar": 0.95, "ma": 0.3, "sd": 8.0, **daily},
            algorithm=_kinds("afhc"),
            predictor=_kinds("holt-winters"),
        ),
        _task(
            "video-bitrate",
            problem=_tracking(500.0, over_weight=5.0, lower=300.0, upper=4300.0),
            noise={"kind": "arma", "ar": 0.97, "ma": -0.65, "sd": 480.0, "level": 2200.0}
            | {"rounds": 400, "scenarios": 1},
            algorithm=_kinds("mpc", "afhc"),
            predictor=_kinds("ewma"),
        ),
        _task(
            "online-lp",
            problem={"kind": "online-lp", "hint_error": 2.0, **short},
            algorithm=_kinds("predictive-queue"),
            predictor=_kinds("supplied"),
        ),
        _task(
            "online-lp-learnt-hints",
            problem={"kind": "online-lp", "instance": 1, **short},
            algorithm=_kinds("predictive-queue", "clipped-queue", "yu-neely", "mahdavi"),
            predictor=_kinds("ewma"),
        ),
        _task(
            "cyclic-costs",
            problem={"kind": "linear", "trace": costs, "lower": -1.0, "upper": 1.0}
            | {"A": [[1.0, 1.0, 1.0], [1.0, -1.0, 0.0]], "b": [0.5, 0.3]},
            algorithm=_kinds("predictive-queue"),
            predictor=_kinds("ewma"),
        ),
        _task(
            "online-lp-baselines",
            problem={"kind": "online-lp", "instance": 2, **short},
            algorithm=_kinds("yuan-lamperski", "mahdavi", "sinha-vaze"),
        ),
        _task(
            "data-centre",
            aside=True,
            problem=_tracking(90.0, switching_cost_down=10.0, under_weight=4.0, lower=0.0),
            noise={"kind": "ar", "ar": 0.8, "sd": 15.0, **daily},
            algorithm=_kinds("mpc", "afhc"),
            predictor=_kinds("holt-winters", "ewma"),
        ),
        _task(
            "chc-autoregression",
            aside=True,
            problem=_tracking(60.0),
            noise={"kind": "arma", "ar": 0.85, "ma": -0.4, "sd": 20.0, **daily},
            algorithm=_kinds("chc"),
            predictor=_kinds("ridge"),
        ),
        _task(
            "network-routing",
            aside=True,
            problem={"kind": "routing", "capacity": links, "paths": paths, **short},
            algorithm=_kinds("predictive-queue"),
            predictor=_kinds("ewma"),
        ),
        _task(
            "neyman-pearson",
            aside=True,
            problem={"kind": "neyman-pearson", "false_alarms": 0.05, "initial": 1.0, **short},
            algorithm=_kinds("clipped-queue", "yuan-lamperski", "mahdavi"),
        ),
    ]
