"""Conditions written as text, such as "a + b <= 1", evaluated on many settings at once.

The text is parsed as Python and never run: only the operators and functions listed here exist.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import nearest
from tuner.space.choice import Choice
from tuner.space.parameters import Parameter

MAX_LENGTH = 2_000


class Columns(NamedTuple):
    """For each parameter, its (m,) values in m settings, and in which of them it is active."""

    values: Mapping[str, Any]
    active: Mapping[str, Any]


Term = Callable[[Columns], Any]
"""Gives the (m,) values of a part of the expression."""

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
}
_FUNCTIONS = {name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log2", "log10")}
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_EXAMPLE = 'Write a condition such as "a + b <= 1", or give a function of the parameters.'
_BACKTICKS = "Put a name such as `lambda` or `max-depth` in backticks."


class Expression:
    """A parsed condition. Faults raise ValueError.

    Attributes:
        names: The parameters that it reads.
        violation: Gives zero where the condition holds. Elsewhere it is positive, and grows with
            the difference between the two sides of a comparison. A comparison that reads an
            inactive parameter is never the cause of a violation, but the others still count.
    """

    def __init__(self, text: str, parameters: Mapping[str, Parameter]) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"it has over {MAX_LENGTH:,} characters. Give a function.")
        self._parameters, self.names = parameters, set[str]()
        self._quoted = {f"_{name.encode().hex()}": name for name in re.findall("`(.*?)`", text)}
        plain = re.sub("`(.*?)`", lambda found: f"_{found[1].encode().hex()}", text)
        try:
            self.violation = self._condition(ast.parse(f"({plain}\n)", mode="eval").body)
        except (SyntaxError, RecursionError):
            raise ValueError(f"it cannot be read. {_EXAMPLE} {_BACKTICKS}") from None
        if not self.names:
            raise ValueError(f"it names no parameter. {_EXAMPLE}")

    def _condition(self, node: ast.expr, wanted: bool = True) -> Term:
        """The violation of "`node` is `wanted`". Each `not` is passed down to the comparisons."""
        match node:
            case ast.BoolOp(op, values):
                join = np.add if isinstance(op, ast.And) == wanted else np.minimum
                return _joined(join, [self._condition(value, wanted) for value in values])
            case ast.UnaryOp(ast.Not(), operand):
                return self._condition(operand, not wanted)
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as op], [ast.List(of) | ast.Tuple(of) | ast.Set(of)]
            ) if of:
                among = ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [one]) for one in of])
                return self._condition(among, isinstance(op, ast.In) == wanted)
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                pairs = zip(ops, pairwise([left, *others]), strict=True)
                links = [self._comparison(_COMPARISONS[type(op)], wanted, *of) for op, of in pairs]
                return _joined(np.add if wanted else np.minimum, links)
            case ast.Name() | ast.Attribute() if _is_switch(self._parameters[self._name(node)]):
                return self._comparison(operator.eq, wanted, node, ast.Constant(True))
        raise ValueError(f"{ast.unparse(node)!r} is neither true nor false. {_EXAMPLE}")

    def _comparison(self, compare: Callable[..., Any], wanted: bool, *nodes: ast.expr) -> Term:
        outer, self.names = self.names, set()
        left, right = map(self._value, nodes)
        own, self.names = self.names, outer | self.names
        named = [self._parameters[name] for name in own]
        if compare is operator.eq and any(parameter.size is None for parameter in named):
            raise ValueError(
                "real ranges hardly ever make an exact equality. Compute one parameter from the "
                'others: for a + b + c = 1, search a and b under "a + b <= 1", and let c be the '
                "rest."
            )
        for node in nodes:
            options = [label for one in named if isinstance(one, Choice) for label in one.labels]
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            if is_text and (text := ast.literal_eval(node)) not in options:
                remedy = nearest(text, map(str, options)).strip() or "Name one of its options."
                raise ValueError(f"{text!r} is no option of what it is compared with. {remedy}")

        def violation(columns: Columns) -> Any:
            first, second = np.asarray(left(columns)), np.asarray(right(columns))
            applies = np.all([columns.active[name] for name in own], axis=0)
            numeric = first.dtype == second.dtype == float
            gap = np.fmin(np.log1p(abs(first - second)), 1e3) + 1e-9 if numeric else 1.0
            return np.where(applies & (compare(first, second) != wanted), gap, 0.0)

        return violation

    def _value(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number):
                constant = np.float64(repr(number + 0))
                return lambda columns: constant
            case ast.Constant(str() | None as option):
                return lambda columns: np.array(option, dtype=object)
            case ast.Name() | ast.Attribute():
                self.names.add(name := self._name(node))
                return lambda columns: columns.values[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                sign = -1 if isinstance(op, ast.USub) else 1
                return self._value(ast.BinOp(ast.Constant(sign), ast.Mult(), operand))
            case ast.BinOp(first, op, second) if type(op) in _ARITHMETIC:
                apply, left, right = _ARITHMETIC[type(op)], self._value(first), self._value(second)
                return lambda columns: apply(left(columns), right(columns))
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                inner = self._value(argument)
                return lambda columns: _FUNCTIONS[name](inner(columns))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _EXTREMES:
                return _joined(_EXTREMES[name], [self._value(one) for one in arguments])
        raise ValueError(
            f"{ast.unparse(node)!r} is not understood. Use + - * / // % ** and the functions "
            f"{', '.join([*_FUNCTIONS, *_EXTREMES])}, or give a function of the parameters."
        )

    def _name(self, node: ast.expr) -> str:
        name = self._quoted.get(written := ast.unparse(node), written)
        if name not in self._parameters:
            raise ValueError(
                f"the space has no parameter {name!r}. {nearest(name, self._parameters)}"
                f"Put an option in quotes. {_BACKTICKS}"
            )
        return name


def _is_switch(parameter: Parameter) -> bool:
    return isinstance(parameter, Choice) and all(type(one) is bool for one in parameter.options)


def _joined(join: Callable[[Any, Any], Any], terms: list[Term]) -> Term:
    return lambda columns: reduce(join, (term(columns) for term in terms))
