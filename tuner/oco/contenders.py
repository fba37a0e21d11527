"""Who takes part in a verdict, and which of them to deploy, as chosen on the tuning data."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oco_core.controller import Controller
from oco_core.errors import OcoError, SettingError
from oco_core.hyper import hypers
from tuner.findings import standing
from tuner.oco.evidence import Evidence
from tuner.oco.family import Contender, Family
from tuner.trial import Params

LARGE_GAIN = 0.05


@dataclass(frozen=True)
class Choice:
    """The keys of what to deploy, and of the strongest other contender that needs no search."""

    deploy: str
    rival: str


def contenders(family: Family, tuned: Params, trials: int) -> dict[str, Contender]:
    return {
        "tuned": Contender("tuned", tuned),
        "default": Contender(family.default_label, family.setting({}), deployable=True),
        **family.baselines(tuned, trials),
    }


def choose(evidence: Evidence[Any], entries: dict[str, Contender]) -> Choice:
    """Choose on the tuning data alone, so that the held-out data is a fair measure of the choice.

    A load drifts, so on a trace the default stands unless the tuned setting is clearly or far
    ahead of it. A baseline must be clearly ahead of both, since it adapts less. A user who has
    stated kinds, values or goals of their own gets the winner of that search.
    """
    family = evidence.family
    simple = [key for key, entry in entries.items() if entry.deployable]
    if family.is_prescribed or len(simple) < 2:
        return Choice("tuned", "default")
    tuning, outcomes = evidence.on_tuning_data, {}
    for key in ("tuned", *simple):
        with suppress(OcoError):
            outcomes[key] = tuning.hold_out(entries[key].params)
    if not outcomes.keys() >= {"tuned", "default"}:
        return Choice("tuned", "default")
    values = {key: family.value(tuning.score(entries[key].params)) for key in outcomes}

    def beats(ours: str, other: str) -> bool:
        first, second = outcomes[ours], outcomes[other]
        if first.flaw and not second.flaw:
            return False
        is_clear = (
            bool(second.flaw) or standing(tuning.saving(second, first), second.loss) == "ahead"
        )
        return values[ours] < values[other] and is_clear

    gains = values["tuned"] < (1 - LARGE_GAIN) * values["default"] or beats("tuned", "default")
    deploy = "tuned" if family.split.trace is None or gains else "default"
    strongest, *others = sorted((key for key in simple if key in outcomes), key=values.__getitem__)
    deploy = strongest if beats(strongest, deploy) and beats(strongest, "tuned") else deploy
    return Choice(deploy, next((key for key in (strongest, *others) if key != deploy), "tuned"))


def read_incumbent(family: Family, path: Path) -> Contender:
    """The design of a saved controller, to be played from round one like any other contender."""
    controller, size = Controller.load(path), family.split.whole.signal.shape[-1]
    if type(controller.problem) is not type(family.problem) or controller.inputs != size:
        raise SettingError(
            f"the incumbent {path} controls another kind of problem, or another number of series. "
            "Name the controller that serves this trace."
        )
    if controller.leads and family.split.whole.outside is None:
        raise SettingError(
            f"the incumbent {path} works on outside forecasts, and this study has none. Add the "
            "[forecast] table that it was tuned with."
        )
    params: Params = {}
    for section, part in (("algorithm", controller.algorithm), ("predictor", controller.predictor)):
        values = {"kind": part.kind, **{key: getattr(part, key) for key in hypers(type(part))}}
        params |= {f"{section}.{key}": value for key, value in values.items()}
    if (own := family.planning_for(controller.problem)) is family:
        return Contender("incumbent", params)
    return Contender("incumbent", params | {"problem": "its own costs and limits"}, family=own)
