"""An OCO study as a task: the search space of a family, its objective and its controller."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oco_core.controller import Controller
from oco_core.predictors.neural import Network
from tuner.errors import InputError, nearest
from tuner.findings import Findings
from tuner.oco import verdict
from tuner.oco.contenders import read_incumbent
from tuner.oco.deployment import controller_for
from tuner.oco.evidence import Evidence
from tuner.oco.family import Family, Simulation
from tuner.oco.problems import blaming, located
from tuner.oco.search import code_hash
from tuner.storage.header import About
from tuner.study import Study
from tuner.studyfile.task import Task
from tuner.trial import Params, Result

_DATA_KEYS = ("trace", "file", "incumbent", "current_rule", "current_column")


class OcoTask(Task):
    """An algorithm and a predictor on a problem of any family."""

    noisy = False

    def __init__(self, family: Family, evidence: type[Evidence[Any]]) -> None:
        super().__init__(family.file)
        self.family, self._evidence = family, evidence
        self.notes = family.notes
        if any(issubclass(cls, Network) for cls in family.predictors.classes.values()):
            with blaming(self.file.where("predictor")):
                family.check_trainable()
        self._incumbent = None
        if path := family.keys.incumbent:
            self._incumbent = read_incumbent(family, located(path, family.file.folder))
        self.space = {name: p for part in family.components for name, p in part.space.items()}
        # Every other kind gets a trial at its own defaults, so that none is judged by chance.
        kinds = ({part.name("kind"): k} for part in family.components for k in [*part.classes][1:])
        starts = (self._searched(self.setting(kind)) for kind in kinds)
        self.starts = [start for start in starts if start != self.defaults]

    @cached_property
    def defaults(self) -> Params:
        return self._searched(self.setting({}))

    @property
    def objective(self) -> Family:
        return self.family

    @property
    def objectives(self) -> list[str] | dict[str, str] | None:
        """A violation goes first, since the least regret on a front is its worst cheat."""
        given = self.file.head.objectives
        names = sorted(given or (), key=lambda name: "violation" not in name)
        return {name: given[name] for name in names} if isinstance(given, dict) else names or None

    @property
    def look_share(self) -> float | None:
        return self.family.look_share

    @cached_property
    def evidence(self) -> Evidence[Any]:
        """The rollouts on the held-out data."""
        return self._evidence(self.family)

    def setting(self, params: Mapping[str, Any]) -> Params:
        """`params` with the kinds, fixed values and defaults that it leaves out."""
        return self.family.setting(params)

    def measure(self, settings: Sequence[Params], share: float = 1.0) -> list[Result | Exception]:
        """Score settings on `share` of the tuning data. One failure spares the rest."""
        return self.family.measure(settings, share)

    def evaluate(self, params: Mapping[str, Any]) -> float:
        known = [part.name(key) for part in self.family.components for key in ("kind", *part.keys)]
        known += self.setting({name: params[name] for name in params if name.endswith(".kind")})
        for name in params:
            if name not in known:
                raise InputError(f"There is no parameter {name!r}. {nearest(name, known)}".strip())
        self.check_tunable()
        (outcome,) = self.measure([dict(params)])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.value

    def simulate(self, params: Mapping[str, Any]) -> Simulation:
        """Run a setting over all the data, with no decision resting on a later round."""
        family = self.family
        with family.users_errors():
            rollout = family.rollout(*family.build_causally(params), family.split.whole)
        return family.summary(rollout.decisions)

    def controller(self, params: Mapping[str, Any]) -> Controller | None:
        """A setting, ready for the round after the data; None if it cannot run live."""
        return controller_for(self.family, params)

    def judge(self, study: Study) -> tuple[Findings, list[Path]]:
        return verdict.judge(self.evidence, study, self._incumbent)

    def check_tunable(self) -> None:
        with blaming(self.file.where("problem")):
            self.family.check_tunable()
        for kind in self._unrepeatable_kinds:
            raise InputError(
                f"{self.file.place}: {kind} scored differently in two runs on the same data, so "
                "its trials could not be compared or repeated. Keep all that changes in the state, "
                "and seed random draws by a round count kept there: np.random.default_rng(count)."
            )

    @property
    def about(self) -> About:
        family = self.family
        fixed = {p.name(key): value for p in family.components for key, value in p.fixed.items()}
        for part in family.components:
            if len(part.classes) == 1:
                fixed[part.name("kind")] = next(iter(part.classes))
        # The data is known by its hash, so that a study may be moved, or its trace renamed.
        tables = {
            section: {k: v for k, v in self.file.table(section).items() if k not in _DATA_KEYS}
            for section in ("problem", "noise", "forecast")
            if section in self.file.content
        }
        digests = {key: value for key, value in family.data.items() if key != "name"}
        return About(
            identity={**_plain(tables), "fixed": fixed, "data": digests, **family.identity},
            source=self.file.source,
            path=str(self.file.path) if self.file.path else None,
            data=family.data,
            code=code_hash(family.users_files),
            fixed=fixed,
        )

    @cached_property
    def _unrepeatable_kinds(self) -> list[str]:
        """The user's classes that are not pure functions, found by scoring each of them twice."""
        found = []
        for part in self.family.components:
            for kind in (kind for kind in part.classes if ":" in kind):
                with suppress(Exception):  # A class that fails does so in its own trials.
                    first, second = (
                        self.measure([{part.name("kind"): kind}], 0.1)[0] for _ in "12"
                    )
                    if isinstance(first, Result) and isinstance(second, Result):
                        found += [] if math.isclose(first.value, second.value) else [kind]
        return found

    def _searched(self, setting: Params) -> Params:
        """The part of a whole setting that is in the search space."""
        kinds = {name: setting[name] for name in setting if name.endswith(".kind")}
        return {
            name: setting[name]
            for name, parameter in self.space.items()
            if all(kinds[parent] in users for parent, users in (parameter.when or {}).items())
        }


def _plain(value: Any) -> Any:
    """As JSON, with arrays as lists and numbers as floats, so that 2000 equals 2000.0."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if type(value) in (int, float):
        return float(value) if np.isfinite(value) else str(value)
    return value if isinstance(value, str | bool | None) else str(value)
