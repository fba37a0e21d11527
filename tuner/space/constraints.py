"""Constraints between parameters, each written as text or as a function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.space.choice import Choice
from tuner.space.expressions import Columns, Expression
from tuner.space.labels import label
from tuner.space.parameters import Array, Parameter
from tuner.trial import Params

MAX_CONSTRAINTS = 1_000

Constraints = str | Callable[[Params], bool] | Sequence[str | Callable[[Params], bool]] | None
"""What a user may give as `constraints`."""


class Constraint(ABC):
    """A condition on a setting. An inactive parameter is never the reason that it is broken.

    Attributes:
        given: The text or the function.
        names: The parameters that it may read.
    """

    given: Any
    names: list[str]

    def __str__(self) -> str:
        return repr(label(self.given))

    @abstractmethod
    def violation(self, values: Mapping[str, np.ndarray], active: Mapping[str, Any]) -> Array:
        """(m,) zero for each setting that keeps it, else positive.

        Both arguments hold an (m,) array for each parameter: its values, and where it is active.
        """


class _Written(Constraint):
    def __init__(self, text: str, parameters: Mapping[str, Parameter]) -> None:
        self.given = text
        try:
            self._expression = Expression(text, parameters)
        except ValueError as error:
            raise InputError(f"Constraint {text[:200]!r}: {error}") from None
        self.names = sorted(self._expression.names)
        self._labelled = {
            name: np.frompyfunc(label, 1, 1)
            for name in self.names
            if isinstance(choice := parameters[name], Choice)
            if not all(isinstance(option, int | float) for option in choice.options)
        }

    def violation(self, values: Mapping[str, np.ndarray], active: Mapping[str, Any]) -> Array:
        read = {name: self._labelled.get(name, _as_floats)(values[name]) for name in self.names}
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._expression.violation(Columns(read, active)))
        except (TypeError, ArithmeticError, RecursionError) as error:
            raise InputError(
                f"Constraint {self} cannot be computed: {error}. Compare options that are not "
                "numbers with == or !=, or give a function of the parameters."
            ) from None


def _as_floats(values: np.ndarray) -> Array:
    return values.astype(float)


class _Predicate(Constraint):
    def __init__(self, function: Callable[[Params], bool], names: Iterable[str]) -> None:
        self.given, self.names = function, list(names)

    def violation(self, values: Mapping[str, np.ndarray], active: Mapping[str, Any]) -> Array:
        rows = zip(*(values[name].tolist() for name in self.names), strict=True)
        settings = [dict(zip(self.names, row, strict=True)) for row in rows]
        for name in self.names:
            for row in np.flatnonzero(~active[name]):
                del settings[row][name]
        return np.array([not self._holds(params) for params in settings], dtype=float)

    def _holds(self, params: Params) -> bool:
        try:
            holds = self.given(params)
        except Exception as error:
            missing = error.args[0] if isinstance(error, KeyError) and error.args else None
            if missing in self.names and missing not in params:
                return True
            raise InputError(
                f"Constraint {self} failed on {params} with {type(error).__name__}: {error}. "
                "It must take a dict of parameters, and return True or False for any setting."
            ) from error
        if not isinstance(holds, bool | np.bool_):
            raise InputError(
                f"Constraint {self} returned {holds!r}. Return True for a setting that may be "
                'run and False otherwise, as in lambda p: p["a"] + p["b"] <= 1.'
            )
        return bool(holds)


def read_constraints(given: Constraints, parameters: Mapping[str, Parameter]) -> list[Constraint]:
    """The constraints that a user gave, checked against the parameters."""
    if given is None:
        return []
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if len(listed) > MAX_CONSTRAINTS:
        raise InputError(
            f"There are {len(listed):,} constraints, and the limit is {MAX_CONSTRAINTS:,}. "
            "Combine them in one function."
        )
    for one in listed:
        if not isinstance(one, str) and not callable(one):
            raise InputError(
                f'constraints holds {one!r}. Give a list of conditions such as "a + b <= 1", or '
                "of functions from the parameters to True or False. To bound a metric, use limits."
            )
    return [
        _Written(one, parameters) if isinstance(one, str) else _Predicate(one, parameters)
        for one in listed
    ]
