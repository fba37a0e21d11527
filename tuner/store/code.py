"""A hash of an objective's code, by which a resumed study notices that it was edited."""

from __future__ import annotations

import ast
import dis
import functools
import hashlib
import inspect
import linecache
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from tuner.running.command import Command
from tuner.running.jobs import is_batched


def code_of(objective: Any) -> str | None:
    """`BODY-CONSTANTS`: what a function and its module's helpers do, and with which constants.

    The body is taken from the compiled code, which notebook cells and lambdas have too, and which
    comments and layout do not change. None for a batch objective, which says what it is through
    `About`, and for a callable that is not written in Python.
    """
    if is_batched(objective):
        return None
    if isinstance(objective, Command):
        return objective.code
    bound: list[tuple[int | str, object]] = []
    while isinstance(objective, functools.partial):
        bound += [*enumerate(objective.args), *sorted(objective.keywords.items())]
        objective = objective.func
    root = inspect.unwrap(getattr(objective, "__func__", objective))
    if not isinstance(root, FunctionType):
        root = getattr(type(objective), "__call__", None)  # noqa: B004 (the method is wanted)
    if not isinstance(root, FunctionType):
        return None
    body, functions, names = list[str | bytes](), [root], set[str]()
    for function in functions:
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        body.append(repr(list(filter(_plain, defaults))))
        for code in _nested(function.__code__):
            constants = [_stable(c) for c in code.co_consts if not isinstance(c, CodeType)]
            body += [code.co_code, repr((constants, code.co_names))]
            names.update(_globals_read(code))
            for helper in map(function.__globals__.get, code.co_names):
                if not isinstance(helper, FunctionType) or helper in functions:
                    continue
                if helper.__globals__ is root.__globals__:
                    functions.append(helper)
    arguments = [repr(pair) for pair in bound if _plain(pair[1])]
    return f"{_digest(body)}-{_digest([*arguments, *_assignments(root, names)])}"


def unedited(stored: str | None, code: str) -> bool:
    """Whether `code` agrees with all that a journal says of it, which may be the body alone."""
    return stored in (None, code, code.partition("-")[0])


def _assignments(function: FunctionType, names: set[str]) -> list[str]:
    """The top-level statements of a function's file that set these names, or what those read.

    Their text counts and their values do not, so that a clock or a temporary folder is no edit.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # The file has had its warnings.
            linecache.checkcache(file := function.__code__.co_filename)
            statements = ast.parse("".join(linecache.getlines(file))).body
    except SyntaxError:  # A notebook's cell may hold more than Python.
        return []
    found = []
    for statement in reversed(statements):
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if not names.isdisjoint(_names(targets)):
                names = names | _names([statement])
                found.append(ast.unparse(statement))
    return sorted(found)


def _globals_read(code: CodeType) -> Iterator[str]:
    return (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _plain(value: object) -> bool:
    return type(value) in (bool, int, float, str)


def _digest(parts: Iterable[str | bytes]) -> str:
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(data).hexdigest()[:12]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _stable(constant: Any) -> Any:
    # A set of strings is printed in a different order by every process.
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
