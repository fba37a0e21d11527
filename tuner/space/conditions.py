"""When a parameter is active: its `when`, resolved into the codes of its parents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from tuner.errors import nearest
from tuner.space.choice import MAX_OPTIONS, Choice
from tuner.space.parameters import Parameter

Clause = dict[str, frozenset[float]]
"""Holds when every parent named is active with one of the codes listed."""


def resolve(parameter: Parameter, parameters: Mapping[str, Parameter]) -> list[Clause]:
    """The clauses of which any one makes `parameter` active; [{}] if it always is."""
    when = parameter.when
    if not when:
        return [{}]
    clauses = [when] if isinstance(when, Mapping) else when
    if not isinstance(clauses, Sequence) or not all(isinstance(c, Mapping) for c in clauses):
        raise ValueError(f'when = {when!r} is not a condition. Write when={{"rule": "afhc"}}.')
    return [
        {parent: _codes(parent, wanted, parameters) for parent, wanted in clause.items()}
        for clause in clauses
    ]


def _codes(name: str, wanted: Any, parameters: Mapping[str, Parameter]) -> frozenset[float]:
    parent = parameters.get(name)
    if parent is None:
        remedy = nearest(str(name), parameters).strip() or "Name a choice or an integer."
        raise ValueError(f"its condition names {name!r}, which is not in the space. {remedy}")
    if parent.size is None:
        raise ValueError(
            f"its condition names {name!r}, a real range, which hardly ever takes one exact "
            "value. Name a choice or an integer."
        )
    values = list(islice(wanted, MAX_OPTIONS + 1)) if _several(wanted, parent) else [wanted]
    if not 1 <= len(values) <= MAX_OPTIONS:
        raise ValueError(f"its condition on {name!r} must list 1 to {MAX_OPTIONS:,} values.")
    try:
        return frozenset(parent.encode(parent.check(value)) for value in values)
    except ValueError as error:
        raise ValueError(f"its condition on {name!r} can never hold: {error}") from None


def _several(wanted: Any, parent: Parameter) -> bool:
    """Whether `wanted` lists values, rather than being one option that is a tuple."""
    if isinstance(wanted, tuple) and isinstance(parent, Choice):
        return not any(isinstance(option, tuple) and option == wanted for option in parent.options)
    return isinstance(wanted, list | tuple | set | frozenset | range)
