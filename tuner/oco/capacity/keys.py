"""The `[problem]` table of a capacity study."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, ClassVar

from pydantic import Field

from oco_core.capacity import Capacity
from tuner.oco.problems import Problem
from tuner.oco.tracking.keys import SignalKeys


class CapacityKeys(SignalKeys, Problem):
    """Order whole units, such as servers, ahead of a load, at the least cost in money."""

    kind: ClassVar[str] = "capacity"
    example: ClassVar[dict[str, dict[str, Any]]] = {
        "problem": {
            "unit_capacity": 10.0,
            "start_cost": 1.0,
            "max_shortfall_rate": 0.01,
            "delay": 2,
        },
        "noise": {"kind": "ar", "ar": 0.8, "sd": 3.0, "level": 100.0, "amplitude": 40.0},
        "predictor": {"kind": "hedge"},
    }

    unit_capacity: float = Field(gt=0, description="the load that one unit serves")
    unit_cost: float = Field(1.0, gt=0, description="the price of each unit ordered, each round")
    start_cost: float = Field(0.0, ge=0, description="the price of each unit added")
    shortfall_cost: float = Field(
        0.0, ge=0, description="the price of each unit of load that is not served"
    )
    max_shortfall_rate: float | None = Field(
        None, gt=0, lt=1, description="the share of rounds that may be short, such as 0.01"
    )
    delay: int = Field(0, ge=0, description="the rounds from ordering a unit until it serves")
    lower: int = Field(0, ge=0, description="the fewest units")
    upper: int | None = Field(None, ge=0, description="the most units")
    max_step_up: int | None = Field(None, ge=1, description="the most units added in a round")
    max_step_down: int | None = Field(None, ge=1, description="the most units removed in a round")
    initial: int | None = Field(
        None, ge=0, description="the units serving before round 1 (default: enough for its load)"
    )
    current_rule: dict[str, Any] | None = Field(
        None,
        description='the rule that you run today, as in { kind = "reactive", target_utilisation '
        "= 0.7, window = 5 }",
    )
    current_column: str | None = Field(
        None, description="the trace's column of the units that you really ran"
    )

    def problem(self) -> Capacity:
        return Capacity(**{field.name: getattr(self, field.name) for field in fields(Capacity)})
