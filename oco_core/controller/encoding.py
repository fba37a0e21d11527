"""Converting problems, hyperparameters and states to JSON and back, with every number exact."""

import dataclasses
import inspect
import math
from collections import namedtuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oco_core import constrained
from oco_core.capacity import Capacity
from oco_core.controller.clock import Clock
from oco_core.controller.monitors import CostAlarm, PhaseCheck
from oco_core.controller.user_code import UserCode
from oco_core.errors import SettingError
from oco_core.kinds import Kinds, load_class
from oco_core.screen import Screen
from oco_core.smoothed import Tracking
from oco_core.subclasses import is_built_in

_PARTS: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(Tracking, Capacity, Screen, Clock, CostAlarm, PhaseCheck),
        *(getattr(constrained, name) for name in constrained.__all__),
    )
    if inspect.isclass(cls) and dataclasses.is_dataclass(cls)
}


def encode(value: Any, *, in_state: bool = False) -> Any:
    """`value` as JSON. An instance of a dataclass names its `kind`; a state names only fields.

    Within a state, lists and dicts are marked, to tell them from tuples and NamedTuples.
    """
    inner = partial(encode, in_state=in_state)
    if isinstance(value, Tensor):
        numbers = value.flatten().tolist()
        if not value.isfinite().all():
            numbers = [number if math.isfinite(number) else str(number) for number in numbers]
        dtype = str(value.dtype).removeprefix("torch.")
        tensor = {"dtype": dtype, "shape": list(value.shape), "values": numbers}
        return tensor | {"requires_grad": True} if value.requires_grad else tensor
    if isinstance(value, np.ndarray):
        return {"array": encode(torch.tensor(value.copy()))}
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, int | float | str | None):
        return value
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        fields = {name: encode(getattr(value, name), in_state=True) for name in names}
        return {"kind": _kind(type(value)), "fields": fields}
    if hasattr(value, "_asdict"):
        return {key: inner(part) for key, part in value._asdict().items()}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        parts = {key: inner(part) for key, part in value.items()}
        return {"{}": parts} if in_state else parts
    if isinstance(value, list | tuple):
        items = list(map(inner, value))
        return {"[]": items} if in_state and isinstance(value, list) else items
    raise SettingError(
        f"a controller cannot save a {type(value).__name__}. Keep tensors and numbers in a "
        "NamedTuple, and hyperparameters in the fields of a dataclass."
    )


def decode(data: Any, code: UserCode, like: Any = None, kinds: Kinds[Any] | None = None) -> Any:
    """Undo `encode`. `like`, a state before round one, supplies the classes of a state's parts."""
    if isinstance(data, list):
        known = like if isinstance(like, list | tuple) and like else [None]
        items = [decode(part, code, known[min(at, len(known) - 1)]) for at, part in enumerate(data)]
        return items if isinstance(like, list) else tuple(items)
    if not isinstance(data, dict):
        return data
    if data.keys() - {"requires_grad"} == {"dtype", "shape", "values"}:
        numbers = [
            float(number) if isinstance(number, str) else number for number in data["values"]
        ]
        tensor = torch.tensor(numbers, dtype=getattr(torch, data["dtype"])).reshape(data["shape"])
        return tensor.requires_grad_("requires_grad" in data)
    if data.keys() == {"array"} and not hasattr(like, "_asdict"):
        return decode(data["array"], code).numpy()
    if data.keys() == {"float"}:
        return float(data["float"])
    if data.keys() == {"[]"}:
        return list(decode(data["[]"], code, like))
    if data.keys() == {"kind", "fields"}:
        return _class(data["kind"], code, kinds)(**decode({"{}": data["fields"]}, code))
    parts = like if isinstance(like, dict) else like._asdict() if hasattr(like, "_asdict") else {}
    fields = {key: decode(part, code, parts.get(key)) for key, part in data.get("{}", data).items()}
    if "{}" in data or isinstance(like, dict):
        return fields
    return (type(like) if parts else namedtuple("State", fields))(**fields)


def user_files(data: Any) -> set[Path]:
    """The files of the user's classes that the result of `encode` names."""
    if isinstance(data, list):
        return set().union(*map(user_files, data))
    if not isinstance(data, dict) or "dtype" in data:
        return set()
    file = data["kind"].rpartition(":")[0] if data.keys() == {"kind", "fields"} else ""
    return user_files(list(data.values())) | ({Path(file)} if file else set())


def _kind(cls: type) -> str:
    if is_built_in(cls):
        return str(vars(cls).get("kind", cls.__name__))
    file = getattr(inspect.getmodule(cls), "__file__", None)
    if file is None or cls.__module__ == "__main__" or "." in cls.__qualname__:
        raise SettingError(
            f"a controller that uses {cls.__name__} cannot be saved, since loading could not find "
            "the class again. Define it at the top level of a file of its own."
        )
    return f"{Path(file).resolve()}:{cls.__name__}"


def _class(kind: str, code: UserCode, kinds: Kinds[Any] | None) -> Any:
    if ":" not in kind:
        return _PARTS[kind] if kinds is None else kinds.find(kind)
    file, _, name = kind.rpartition(":")
    path = code.locate(file, name)
    return load_class(f"{path}:{name}", Path(), object if kinds is None else kinds.base)
