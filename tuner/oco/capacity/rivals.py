"""What an operator runs today: their own rule or record, and the usual rules at their best."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oco_core import capacity
from oco_core.capacity.algorithms.base import reachable
from oco_core.capacity.algorithms.rules import Rule
from oco_core.errors import SettingError
from tuner.oco import traces
from tuner.oco.capacity.keys import CapacityKeys
from tuner.oco.family import Contender, Family
from tuner.oco.search import Component
from tuner.oco.traces.cells import folded
from tuner.study import Exhausted, Study
from tuner.trial import Params

AS_RUN = {"problem": "the units that you ran"}
RULES = {"reactive": "reactive rule", "quantile": "rolling quantile", "constant": "constant"}


def tuned_rules(family: Family, trials: int) -> dict[str, Contender]:
    """Each rule after as many trials as the study had, the best on the tuning data first."""
    found = []
    for kind, label in RULES.items():
        part = _rule(family, {"kind": kind})

        def value(params: Params, part: Component[Any] = part) -> float:
            return family.result(_setting(part, params), family.split.tuning).value

        best: Params = {}
        if part.space:
            study = Study(part.space, store=None, seed=family.file.head.seed)
            with suppress(Exhausted):
                for _ in range(trials):
                    trial = study.ask()
                    study.tell(trial, value(trial.params))
            best = study.best.params
        entry = Contender(label, _setting(part, best), deployable=True, is_yardstick=True)
        found.append((value(best), kind, entry))
    return {kind: entry for _, kind, entry in sorted(found, key=lambda each: each[0])}


def current_rule(family: Family, table: dict[str, Any]) -> Contender:
    """The user's own rule, whose settings are fixed."""
    part = _rule(family, table)
    if not all(issubclass(cls, Rule) for cls in part.classes.values()):
        raise SettingError(f"current_rule must have one of the kinds {', '.join(RULES)}.")
    if len(part.classes) > 1 or any(isinstance(value, list | dict) for value in table.values()):
        raise SettingError("current_rule has a range or a list. Give each setting one value.")
    return Contender(
        "your rule", _setting(part, {}), deployable=True, is_yardstick=True, is_current=True
    )


def with_the_load_named(keys: CapacityKeys, folder: Path) -> CapacityKeys:
    """The keys with `column` set, if the trace has only one beside the units that were run."""
    if (source := keys.source(folder)) is None:
        return keys
    columns = traces.read_trace(source, keys, outliers=False).columns
    others = [name for name in columns if folded(name) != folded(keys.current_column or "")]
    return keys.model_copy(update={"column": others[0]}) if len(others) == 1 else keys


def recorded_orders(family: Family, column: str) -> Tensor:
    """The units that the user ran, (rounds, 1), held through gaps and kept within the limits."""
    keys, problem = family.keys, family.problem
    if family.split.trace is None:
        raise SettingError("current_column needs a trace that the study is judged on. Give one.")
    own = keys.model_copy(update={"column": column, "cumulative": False})
    trace = traces.read_trace(keys.source(family.file.folder), own, outliers=False)
    if trace.values.shape != family.split.trace.values.shape or np.isnan(trace.values).all():
        raise SettingError(f"current_column = {column!r} does not cover the load's rounds.")
    if trace.columns == family.split.trace.columns:
        raise SettingError(f"current_column = {column!r} is the load. Name the column of units.")
    ran = np.round(trace.values[:, 0])
    orders = [float(np.clip(ran[~np.isnan(ran)][0], problem.lower, problem.most))]
    for units in ran.tolist():
        orders.append(orders[-1] if units != units else reachable(problem, orders[-1], units))
    if changed := int((np.abs(ran - orders[1:]) > 0).sum()):
        family.notes.append(
            f"{column!r} breaks this study's limits in {changed:,} rounds, and is held to them."
        )
    return torch.tensor(orders[1:], dtype=torch.float64, device=family.device)[:, None]


def _rule(family: Family, table: dict[str, Any]) -> Component[Any]:
    file = family.file.with_values({"algorithm": None}).with_values({"algorithm": dict(table)})
    context, where = family.algorithms.context, f"{file.where('problem')} current_rule"
    return Component(file, "algorithm", capacity.ALGORITHMS, context, ["reactive"], where=where)


def _setting(part: Component[Any], params: Params) -> Params:
    return part.setting(params) | {"predictor.kind": "last-value"}
