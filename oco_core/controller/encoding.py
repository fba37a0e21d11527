"""Problems, settings and states as plain JSON, and back, with every number exact."""

import dataclasses
import inspect
import math
from collections import namedtuple
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oco_core import constrained
from oco_core.errors import SettingError
from oco_core.kinds import Kinds, load_class
from oco_core.smoothed import Tracking

_PARTS: dict[str, type] = {
    cls.__name__: cls
    for cls in (Tracking, *(getattr(constrained, name) for name in constrained.__all__))
    if inspect.isclass(cls) and dataclasses.is_dataclass(cls)
}


def is_ours(instance: object) -> bool:
    return type(instance).__module__.startswith("oco_core.")


def encode(value: Any) -> Any:
    """`value` as JSON. An instance of a dataclass names its `kind`; a state names only fields."""
    if isinstance(value, Tensor):
        numbers = value.flatten().tolist()
        if not value.isfinite().all():
            numbers = [number if math.isfinite(number) else str(number) for number in numbers]
        dtype = str(value.dtype).removeprefix("torch.")
        return {"dtype": dtype, "shape": list(value.shape), "values": numbers}
    if isinstance(value, np.generic):
        return encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, int | float | str | None):
        return value
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return {
            "kind": _kind(value),
            "fields": {name: encode(getattr(value, name)) for name in names},
        }
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [encode(inner) for inner in value]
    raise SettingError(
        f"a controller cannot save a {type(value).__name__}. Keep tensors and numbers in a "
        "NamedTuple, and settings in the fields of a dataclass."
    )


def decode(data: Any, folder: Path, like: Any = None, kinds: Kinds[Any] | None = None) -> Any:
    """Undo `encode`. `like`, a state before round one, supplies the classes of a state's parts."""
    if isinstance(data, list):
        first = like[0] if isinstance(like, list | tuple) and like else None
        items = [decode(inner, folder, first) for inner in data]
        return items if isinstance(like, list) else tuple(items)
    if not isinstance(data, dict):
        return data
    if data.keys() == {"dtype", "shape", "values"}:
        numbers = [
            float(number) if isinstance(number, str) else number for number in data["values"]
        ]
        return torch.tensor(numbers, dtype=getattr(torch, data["dtype"])).reshape(data["shape"])
    if data.keys() == {"float"}:
        return float(data["float"])
    if data.keys() == {"kind", "fields"}:
        return _class(data["kind"], folder, kinds)(**decode(data["fields"], folder, {}))
    parts = like if isinstance(like, dict) else like._asdict() if hasattr(like, "_asdict") else {}
    fields = {key: decode(inner, folder, parts.get(key)) for key, inner in data.items()}
    if isinstance(like, dict):
        return fields
    return (type(like) if parts else namedtuple("State", fields))(**fields)


def _kind(instance: Any) -> str:
    cls = type(instance)
    if is_ours(instance):
        return str(vars(cls).get("kind", cls.__name__))
    file = getattr(inspect.getmodule(cls), "__file__", None)
    if file is None or cls.__module__ == "__main__" or "." in cls.__qualname__:
        raise SettingError(
            f"a controller that uses {cls.__name__} cannot be saved, since loading could not find "
            "the class again. Define it at the top level of a file of its own."
        )
    return f"{Path(file).resolve()}:{cls.__name__}"


def _class(kind: str, folder: Path, kinds: Kinds[Any] | None) -> Any:
    if ":" not in kind:
        return _PARTS[kind] if kinds is None else kinds.find(kind)
    file, _, name = kind.rpartition(":")
    beside = folder / PureWindowsPath(file).name  # which splits at either kind of slash
    path = next((path for path in (beside, Path(file)) if path.is_file()), None)
    if path is None:
        raise SettingError(f"it uses {name} from {file}, which is gone. Copy that to {beside}.")
    return load_class(f"{path}:{name}", Path(), object if kinds is None else kinds.base)
