"""What a user's subclass changes, and therefore which shortcuts remain valid for it.

These questions are answered on use rather than in `__init_subclass__`, because a class that is
sent to a worker by value is created empty and receives its methods afterwards.
"""

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor

from oco_core.errors import SettingError


def is_built_in(cls: type) -> bool:
    """Whether the class is defined in this library."""
    return cls.__module__.startswith("oco_core.")


def has_user_code(instance: object) -> bool:
    """Whether a user wrote any of the object's methods. Other defaults alone do not count."""
    return any(map(_defines_user_methods, type(instance).__mro__))


def is_batched(cls: type) -> bool:
    """Whether the class's methods may be given a whole batch of lanes at once.

    The built-in classes may. A user's class opts in with `batched = True`, which a subclass
    inherits only if it defines no methods.
    """
    return declares(cls, "batched", default=True)


def declares(cls: type, flag: str, default: bool = False) -> bool:
    """Whether a class sets `flag` to True, or inherits that and has no methods of a user's."""
    for ancestor in cls.__mro__:
        if flag in vars(ancestor) or _defines_user_methods(ancestor):
            return vars(ancestor).get(flag) is True
    return default


def catches_errors(instance: object) -> bool:
    """Whether the user's methods of an object, or the functions that they name, have `except`.

    In a batch, such code would take the fallback in every lane for an error in one of them.
    """
    return any(map(_has_handlers, filter(_defines_user_methods, type(instance).__mro__)))


@lru_cache(maxsize=256)
def _has_handlers(cls: type) -> bool:
    # The `__repr__` that a dataclass is given has a handler, but no rollout calls it.
    functions = [
        getattr(one, "__func__", one) for name, one in vars(cls).items() if name != "__repr__"
    ]
    functions = [function for function in functions if isinstance(function, FunctionType)]
    for function in functions:
        codes = [function.__code__]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            steps = pairwise(step.opname for step in dis.get_instructions(code))
            handlers = [after for step, after in steps if step == "PUSH_EXC_INFO"]
            if "suppress" in code.co_names or set(handlers) - {"WITH_EXCEPT_START"}:
                return True
            named = map(function.__globals__.get, code.co_names)
            own = (f for f in named if getattr(f, "__globals__", None) is function.__globals__)
            functions += [helper for helper in own if helper and helper not in functions]
    return False


def refuse_overrides(instance: object, remedy: str) -> None:
    """Refuse a subclass that replaces a method which the solvers do not call.

    The solvers work from the fields of domains, constraints and costs, so they would solve the
    built-in problem whatever such a method said.
    """
    ancestors = type(instance).__mro__
    base = next(filter(is_built_in, ancestors), type(instance))
    for cls in ancestors[: ancestors.index(base)]:
        for name in vars(cls):
            if not name.startswith("__") and _is_method(getattr(base, name, None)):
                raise SettingError(
                    f"{cls.__name__} overrides {base.__name__}.{name}, which the solvers would "
                    f"ignore, so its results would be wrong. {remedy}."
                )


def checked_result(
    result: Any, owner: object, method: str, batch: tuple[int, ...] | None, shape: tuple[int, ...]
) -> Tensor:
    """A float64 copy of what a user's method returned, with the shape `(*batch, *shape)`.

    The result may leave out the batch dimensions. A `batch` of None accepts any.
    """
    if isinstance(result, Tensor):
        leading = result.shape[: max(result.dim() - len(shape), 0)]
        if result.shape[len(leading) :] == shape and (batch is None or leading in ((), batch)):
            whole = result.expand((*batch, *shape)) if batch else result
            return whole.to(torch.float64, copy=True)
    given = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
    wanted = f"of shape {shape}" if shape else "that holds one number, as from .sum()"
    each = ", for each lane" * is_batched(type(owner))
    raise SettingError(
        f"{type(owner).__name__}.{method} gave {given}, but must give a tensor {wanted}{each}."
    )


@lru_cache(maxsize=256)
def _defines_user_methods(cls: type) -> bool:
    """The methods that a base class lists as `hooks` do not count: its shortcuts call them."""
    return not is_built_in(cls) and any(
        _is_method(member) and (name == "__post_init__" or not name.startswith("__"))
        for name, member in vars(cls).items()
        if name not in getattr(cls, "hooks", ())
    )


def _is_method(member: Any) -> bool:
    """Whether a class attribute is a function, a property or another descriptor."""
    return callable(member) or hasattr(member, "__get__")
