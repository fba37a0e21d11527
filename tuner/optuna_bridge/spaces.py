"""A search space, inferred from what the trials of a define-by-run objective have asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.space import Choice, Int, Real, Space
from tuner.space.parameters import is_finite
from tuner.trial import Params

MAX_PARENT_VALUES = 64
"""An integer with more values than this is not taken to switch other parameters on."""
FORGOTTEN_AFTER = 10
"""A parameter with no known condition is dropped once so many trials have not asked for it."""


@dataclass(frozen=True)
class Dimension:
    """One of Optuna's parameters as one of ours.

    Attributes:
        distribution: The latest that it was asked with, or None if its range depends on other
            parameters. What is searched is then its position within whatever range it is given,
            so that every proposal can be run.
    """

    distribution: Any

    @property
    def varies(self) -> bool:
        return self.distribution is None

    @cached_property
    def parameter(self) -> Choice | Int | Real:
        """A range with a step is searched as the count of steps, and a label as its index."""
        given = self.distribution
        if self.varies:
            return Real(0, 1)
        if isinstance(given, CategoricalDistribution):
            options = [given.choices[at] for at in self._places]
            return Choice(options if all(map(is_finite, options)) else list(map(str, self._places)))
        if isinstance(given, IntDistribution) and given.step == 1:
            return Int(given.low, given.high, log=given.log)
        if given.step is None:
            return Real(given.low, given.high, log=given.log)
        return Int(0, round((given.high - given.low) / given.step))

    def ours(self, value: Any, asked: BaseDistribution) -> Any:
        """Our value for one that a trial got, when it asked with that distribution."""
        given = self.distribution
        if self.varies:
            own = Dimension(asked)
            return own.parameter.encode(own.ours(value, asked))
        if isinstance(self.parameter, Choice):
            return self.parameter.decode(self._places.index(given.to_internal_repr(value)))
        return round((value - given.low) / given.step) if self._stepped else value

    def theirs(self, value: Any, asked: Any) -> Any:
        """The value in the distribution that is `asked` for which is nearest to ours."""
        given = self.distribution
        if self.varies:
            own = Dimension(asked)
            return own.theirs(own.parameter.decode(value), asked)
        if isinstance(self.parameter, Choice):
            return given.to_external_repr(self._places[int(self.parameter.encode(value))])
        value = given.low + value * given.step if self._stepped else value
        if asked.step is not None:
            value = asked.low + round((value - asked.low) / asked.step) * asked.step
        return min(max(value, asked.low), asked.high)

    @cached_property
    def _places(self) -> list[int]:
        """The indices of a choice's distinct options. Optuna reads equal ones as the first."""
        given = self.distribution
        return sorted({int(given.to_internal_repr(option)) for option in given.choices})

    @property
    def _stepped(self) -> bool:
        plain = 1 if isinstance(self.distribution, IntDistribution) else None
        return bool(self.distribution.step != plain)


@dataclass(frozen=True)
class InferredSpace:
    """The parameters seen so far, and for each conditional one its parent and when it is active."""

    dimensions: dict[str, Dimension]
    conditions: dict[str, dict[str, list[Any]]]
    latest: dict[str, BaseDistribution] = field(compare=False)

    @staticmethod
    def of(trials: Sequence[FrozenTrial]) -> InferredSpace:
        """The space that explains these finished trials."""
        latest = {name: asked for trial in trials for name, asked in trial.distributions.items()}
        trials = list(filter(InferredSpace({}, {}, latest).can_read, trials))
        asked: dict[str, list[BaseDistribution]] = {}
        for trial in trials:
            for name, distribution in trial.distributions.items():
                asked.setdefault(name, []).append(distribution)
        # A trial that failed may not have got as far as asking for everything.
        whole = [trial for trial in trials if trial.state != TrialState.FAIL] or trials
        dimensions: dict[str, Dimension] = {}
        conditions = {}
        for name, distributions in asked.items():
            if condition := _condition(name, whole, dimensions):
                conditions[name] = condition
            if condition or any(name in trial.params for trial in trials[-FORGOTTEN_AFTER:]):
                varies = _varies(distributions)
                dimensions[name] = Dimension(None if varies else distributions[-1])
        return InferredSpace(dimensions, conditions, latest)

    @cached_property
    def space(self) -> Space:
        parameters = {name: dimension.parameter for name, dimension in self.dimensions.items()}
        return Space({n: replace(p, when=self.conditions.get(n)) for n, p in parameters.items()})

    def can_read(self, trial: FrozenTrial) -> bool:
        """False for an imported trial with an option or a scale that is no longer offered."""
        return all(
            is_alike(self.latest[name], trial.distributions[name], value)
            for name, value in trial.params.items()
            if name in self.latest
        )

    def setting(self, trial: FrozenTrial, planned: Mapping[str, Any] | None = None) -> Params:
        """A trial's setting. What it has not asked for is as `planned`, or at its usual value."""

        def value(name: str, parameter: Any) -> Any:
            if name in trial.params:
                return self.dimensions[name].ours(trial.params[name], trial.distributions[name])
            return planned[name] if planned and name in planned else parameter.usual()

        return self.space.walk(value)

    def explains(self, trial: FrozenTrial) -> bool:
        """Whether a trial has asked for just what this space would have it ask for."""
        for name, asked in trial.distributions.items():
            known = self.dimensions.get(name)
            if known is None or not (known.varies or known.distribution == asked):
                return False
        return self.can_read(trial) and self.setting(trial).keys() == trial.params.keys()


def is_alike(wanted: Any, given: Any, value: Any) -> bool:
    """Whether a value from one distribution means the same in another, whatever their ranges."""
    if isinstance(wanted, CategoricalDistribution):
        return value in wanted.choices
    return type(wanted) is type(given) and wanted.log == given.log


def _varies(distributions: list[BaseDistribution]) -> bool:
    """Whether a range changes from trial to trial, and not just when the script is edited."""
    if isinstance(distributions[-1], CategoricalDistribution):
        return False
    spells = [distribution for distribution, _ in groupby(distributions)]
    return len(spells) > len(set(spells)) or len(spells) > max(3, len(distributions) / 4)


def _condition(
    name: str, trials: Sequence[FrozenTrial], earlier: Mapping[str, Dimension]
) -> dict[str, list[Any]] | None:
    """The earlier parameter whose value tells whether `name` is asked for, with those values.

    Of several that would, it is the one with the fewest values, and then the one asked for last.
    """
    if len({name in trial.params for trial in trials}) == 1:
        return None
    found = []
    for parent, dimension in reversed(list(earlier.items())):
        parameter = dimension.parameter
        if isinstance(parameter, Real) or not 1 < parameter.size <= MAX_PARENT_VALUES:
            continue
        on, off = set[Any](), set[Any]()
        for trial in trials:
            given = trial.distributions.get(parent)
            value = dimension.ours(trial.params[parent], given) if given else None
            (on if name in trial.params else off).add(value)
        if None in on or on & off:
            continue
        if isinstance(parameter, Int):  # Such as the number of layers, for the third one's width.
            if any(value is not None and value > min(on) for value in off):
                continue
            on = {value for value in parameter.values() if value >= min(on)}
        if on:
            found.append((isinstance(parameter, Int), parameter.size, {parent: sorted(on)}))
    return min(found, key=lambda candidate: candidate[:2])[2] if found else None
