"""A validated set of parameters, and the passage between settings and rows of codes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice, product
from typing import Any

import numpy as np

from tuner.errors import InputError, nearest
from tuner.redaction import secrets_in
from tuner.space.choice import Choice, option_key
from tuner.space.conditions import Clause, resolve
from tuner.space.constraints import Constraint
from tuner.space.distributions import rebuild
from tuner.space.foreign import is_foreign, translate
from tuner.space.labels import holds, label
from tuner.space.parameters import Array, Parameter
from tuner.trial import Params

MAX_PARAMETERS = 1_000
MAX_BRANCHES = 10_000


class Space:
    """The parameters of a study.

    A setting is a dict of the active parameters' values. Samplers see it as a row of codes,
    one for each of `names`, with NaN where a parameter is inactive.

    Attributes:
        parameters: Each by name, as declared. A constant is a choice of one option.
        options: The options of its choices that are objects, which a trial might change.
        names: The order of the codes, in which parents come before their dependants.
        conditions: For each name, the clauses of which any one makes it active.
        notes: What the user should hear before the first trial.
        constraints: What every setting must keep. Only a `ConstrainedSpace` has any.
    """

    constraints: Sequence[Constraint] = ()

    def __init__(self, declared: Mapping[str, Any]) -> None:
        if len(declared) > MAX_PARAMETERS:
            raise InputError(
                f"The space has {len(declared):,} parameters, and the limit is "
                f"{MAX_PARAMETERS:,}. Fix those that matter least inside the objective."
            )
        self.parameters = {name: _parameter(name, given) for name, given in declared.items()}
        self.options = [
            option
            for name, parameter in self.parameters.items()
            if isinstance(parameter, Choice) and (parameter.size > 1 or parameter is declared[name])
            for option in parameter.options
            if not isinstance(option, str | int | float)
        ]
        self.conditions: dict[str, list[Clause]] = {}
        for name, parameter in self.parameters.items():
            with blaming(name):
                self.conditions[name] = resolve(parameter, self.parameters)
        self.names = _parents_first(self.conditions)
        self.notes = [
            f"Parameter {name!r} is a plain {type(given).__name__}, so every trial gets all of it. "
            "To search it, use tuner.Choice, tuner.Real or tuner.Int."
            for name, given in declared.items()
            if isinstance(given, list | tuple | range | set) and list(islice(given, 1, 2))
        ]

    @staticmethod
    def from_description(described: Mapping[str, Any]) -> Space:
        """The space that `describe` gave, with each option as its label."""
        return Space({name: rebuild(entry) for name, entry in described.items()})

    def defaults(self) -> Params:
        """The setting to try first, or {} if no parameter was given a default."""
        given = any(parameter.default is not None for parameter in self.parameters.values())
        return self.complete({}) if given else {}

    def complete(self, partial: Mapping[str, Any]) -> Params:
        """The active part of `partial`, with each other active parameter at its usual value."""
        return self.walk(lambda name, p: p.check(partial[name]) if name in partial else p.usual())

    def check(self, params: Mapping[str, Any]) -> Params:
        """`params` as a setting of this space, in proper types; also the inverse of `to_json`.

        Constants may be left out. Values of inactive parameters are dropped.
        """
        if not isinstance(params, Mapping):
            raise InputError(f"A setting is a dict from names to values, not {params!r}.")
        for name in params:
            if name not in self.parameters:
                remedy = nearest(str(name), self.names).strip() or "Remove it."
                raise InputError(f"The space has no parameter {name!r}. {remedy}")

        def given(name: str, parameter: Parameter) -> Any:
            if name in params:
                hidden = self._hidden.get(name)
                index = hidden.get(option_key(params[name])) if hidden else None
                return parameter.check(params[name]) if index is None else parameter.decode(index)
            if parameter.size != 1:
                raise ValueError("the setting has no value for it. Add one.")
            return parameter.usual()

        return self.walk(given)

    def broken_by(self, params: Params) -> Constraint | None:
        """The first constraint that a setting breaks, if any."""
        if not self.constraints:
            return None
        values = {name: np.fromiter([params.get(name)], object) for name in self.names}
        active = {name: np.array([name in params]) for name in self.names}
        return next((one for one in self.constraints if one.violation(values, active)[0]), None)

    def check_feasible(self, params: Mapping[str, Any]) -> Params:
        """As `check`, and refuse a setting that breaks a constraint."""
        if broken := self.broken_by(setting := self.check(params)):
            raise InputError(
                f"The setting {self.to_json(setting)} breaks the constraint {broken}. "
                "Give values that keep it."
            )
        return setting

    def nearest_feasible(self, params: Params) -> Params:
        """The setting itself if it keeps the constraints, and else one near it that does."""
        return params

    def confine(self, positions: Array) -> Array:
        """(m, d) positions in [0, 1], moved where need be so that they keep the constraints."""
        return positions

    @property
    def unconstrained(self) -> Space:
        """The same parameters with no constraints."""
        return self

    def to_json(self, params: Mapping[str, Any]) -> Params:
        """The setting with each option as its label, for journals and MLflow."""
        return {name: self._shown(name, value) for name, value in params.items()}

    def argument(self, params: Params) -> Any:
        """What the objective is called with for a setting."""
        return params

    def describe(self, *, secrets: bool = False) -> dict[str, Any]:
        """The space as JSON. With its `secrets`, that changes whenever the space does."""

        def shown(name: str, codes: Iterable[float]) -> list[Any]:
            values = map(self.parameters[name].decode, sorted(codes))
            return [self._shown(name, value, secrets) for value in values]

        described = {}
        for name, parameter in self.parameters.items():
            entry = described[name] = parameter.describe()
            if isinstance(parameter, Choice):
                entry["options"] = shown(name, range(parameter.size))
            if parameter.default is not None:
                entry["default"] = self._shown(name, parameter.usual(), secrets)
            if self.conditions[name] != [{}]:
                clauses = self.conditions[name]
                entry["when"] = [{p: shown(p, codes) for p, codes in c.items()} for c in clauses]
        return described

    @cached_property
    def secrets(self) -> list[str]:
        """The passwords and keys among the options and constants."""
        labelled = ((name, shown) for name, p in self._choices.items() for shown in p.labels)
        return [secret for name, shown in labelled for secret in secrets_in(shown, name)]

    @property
    def _choices(self) -> dict[str, Choice]:
        return {name: p for name, p in self.parameters.items() if isinstance(p, Choice)}

    @cached_property
    def _public_labels(self) -> dict[str, list[Any]]:
        return {name: choice.public_labels(name) for name, choice in self._choices.items()}

    @cached_property
    def _hidden(self) -> dict[str, dict[str, int]]:
        """For each choice that has secrets, the index of the option behind each public label."""
        return {
            name: {option_key(shown): index for index, shown in enumerate(public)}
            for name, public in self._public_labels.items()
            if public != self._choices[name].labels
        }

    @cached_property
    def size(self) -> int | None:
        """The number of settings; None if a real range is searched or branches are too many."""
        if any(parameter.size is None for parameter in self.parameters.values()):
            return None
        branches = list(islice(self._branches(), MAX_BRANCHES + 1))
        if len(branches) > MAX_BRANCHES:
            return None
        return sum(
            math.prod(self.parameters[name].size or 1 for name in free) for _, free in branches
        )

    def grid(self) -> Iterator[Params]:
        """Every setting of a space that has a `size`."""
        for fixed, free in self._branches():
            for values in product(*(self.parameters[name].values() for name in free)):
                yield self.complete({**fixed, **dict(zip(free, values, strict=True))})

    def encode(self, params: Mapping[str, Any]) -> Array:
        """The (d,) codes of a setting."""
        codes = [
            self.parameters[name].encode(params[name]) if name in params else math.nan
            for name in self.names
        ]
        return np.array(codes, dtype=np.float64)

    def decode(self, codes: Array) -> Params:
        """The setting for (d,) codes."""
        by_name = dict(zip(self.names, codes.tolist(), strict=True))
        return {
            name: parameter.decode(by_name[name])
            for name, parameter in self.parameters.items()
            if not math.isnan(by_name[name])
        }

    def draw(self, uniform: Array) -> Array:
        """The (m, d) codes of random feasible settings, from (m, d) uniform draws in [0, 1]."""
        return self._masked([self.parameters[name].draw for name in self.names], uniform)

    def snap(self, positions: Array) -> Array:
        """The (m, d) codes of the settings that lie at (m, d) positions in [0, 1]."""
        return self._masked([self.parameters[name].snap for name in self.names], positions)

    def _masked(self, coders: list[Callable[[Array], Array]], cube: Array) -> Array:
        codes = np.empty_like(cube)
        for column, coder in enumerate(coders):
            codes[:, column] = coder(cube[:, column])
        columns = dict(zip(self.names, codes.T, strict=True))
        for name in self.names:
            if self.conditions[name] == [{}]:
                continue
            active = np.zeros(len(codes), dtype=bool)
            for clause in self.conditions[name]:
                holds = np.ones(len(codes), dtype=bool)
                for parent, wanted in clause.items():
                    holds &= (columns[parent][:, None] == list(wanted)).any(axis=1)
                active |= holds
            columns[name][~active] = np.nan
        return codes

    @cached_property
    def parents(self) -> frozenset[str]:
        """The parameters that some condition names."""
        return frozenset(p for clauses in self.conditions.values() for c in clauses for p in c)

    def _active(self, name: str, codes: Mapping[str, float]) -> bool:
        return any(
            all(codes.get(parent) in wanted for parent, wanted in clause.items())
            for clause in self.conditions[name]
        )

    def walk(self, value_of: Callable[[str, Parameter], Any]) -> Params:
        """Build a setting, asking for the value of each parameter that turns out active."""
        values, codes = {}, dict[str, float]()
        for name in self.names:
            if self._active(name, codes):
                with blaming(name):
                    values[name] = value_of(name, self.parameters[name])
                if name in self.parents:
                    codes[name] = self.parameters[name].encode(values[name])
        return {name: values[name] for name in self.parameters if name in values}

    def _branches(self) -> Iterator[tuple[Params, list[str]]]:
        """Each assignment of the parents, with the other parameters that it leaves active."""
        parents = [name for name in self.names if name in self.parents]
        stack: list[Iterator[tuple[int, Params]]] = [iter([(0, {})])]
        while stack:
            depth, fixed = next(stack[-1], (-1, {}))
            if depth < 0:
                stack.pop()
                continue
            codes = {name: self.parameters[name].encode(value) for name, value in fixed.items()}
            while depth < len(parents) and not self._active(parents[depth], codes):
                depth += 1
            if depth < len(parents):
                stack.append(self._extensions(fixed, parents[depth], depth + 1))
            else:
                others = (name for name in self.names if name not in self.parents)
                yield fixed, [name for name in others if self._active(name, codes)]

    def _extensions(self, fixed: Params, name: str, depth: int) -> Iterator[tuple[int, Params]]:
        return ((depth, {**fixed, name: value}) for value in self.parameters[name].values())

    def _shown(self, name: str, value: Any, secrets: bool = False) -> Any:
        parameter = self.parameters[name]
        if not isinstance(parameter, Choice):
            return label(value)
        labels = parameter.labels if secrets else self._public_labels[name]
        return labels[int(parameter.encode(value))]


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn a parameter's ValueError into an InputError that names it."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"Parameter {name!r}: {error}") from None


def _parameter(name: Any, given: Any) -> Parameter:
    if not isinstance(name, str) or not name:
        raise InputError(f"A parameter is named {name!r}. Name it with a non-empty string.")
    with blaming(name):
        if not isinstance(given, Parameter):
            given = translate(given) or given
        if not isinstance(given, Parameter):
            if holds(given, lambda item: isinstance(item, Parameter) or is_foreign(item)):
                raise ValueError(
                    "it holds parameters inside it, but a space is flat. Give each its own name, "
                    "with when={...} where it belongs to one option of a choice."
                )
            given = Choice([given])
        given.validate()
        try:
            given.usual()
        except ValueError as error:
            raise ValueError(f"its default cannot be used: {error}") from None
    parameter: Parameter = given
    return parameter


def _parents_first(conditions: Mapping[str, list[Clause]]) -> list[str]:
    # Sorted, so that the order in which a space is written never changes a study.
    graph = {name: sorted({p for c in conditions[name] for p in c}) for name in sorted(conditions)}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(f"The conditions run in a circle: {circle}. Remove one.") from None
