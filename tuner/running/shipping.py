"""Sending an objective to another process, with whatever of the user's code is missing there."""

from __future__ import annotations

import functools
import io
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from tuner.errors import InputError
from tuner.running.jobs import Job

_INSTALLED = {"site-packages", "dist-packages"}
_OURS = {"tuner", "oco_core"}
_registering = threading.Lock()


class Parcel:
    """An objective on the sending side.

    The functions among a space's options travel with it, and jobs refer to those copies, so
    that `params["activation"] is relu` holds in a worker as it does here.
    """

    def __init__(self, objective: Any, options: Sequence[Any] = ()) -> None:
        self.objective = objective
        self._options = [option for option in options if not isinstance(option, str | int | float)]
        self._places = {id(option): place for place, option in enumerate(self._options)}

    def wrap(self, shared_disk: bool = True) -> bytes:
        """The objective as bytes. Lambdas, scripts and notebook cells go by value.

        So do modules that the other side cannot import: those loaded from a path, and without
        a shared disk all loose modules, and the packages beside the objective's own file.
        """
        missing = list(_missing_modules(None if shared_disk else _folder_of(self.objective)))
        try:
            try:
                with _by_value(missing):
                    return bytes(cloudpickle.dumps((self.objective, self._options)))
            except (pickle.PicklingError, TypeError):
                # A module may hold a lock or a connection, and yet be importable over there.
                return bytes(cloudpickle.dumps((self.objective, self._options)))
        except Exception as error:
            raise InputError(
                f"The objective cannot be sent to another process: {error}. Open files, locks "
                "and connections inside it, or use a ThreadPoolExecutor as the executor."
            ) from None

    def pack(self, job: Job) -> bytes:
        """A job as bytes, for a process that has unwrapped the objective."""
        buffer = io.BytesIO()
        pickler = cloudpickle.Pickler(buffer)
        pickler.persistent_id = lambda item: self._places.get(id(item))
        pickler.dump(job)
        return buffer.getvalue()


class Delivery:
    """An objective on the receiving side."""

    def __init__(self, wrapped: bytes) -> None:
        self.objective, self._options = pickle.loads(wrapped)

    def unpack(self, packed: bytes) -> Job:
        options = self._options

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return options[place]

        job: Job = Unpickler(io.BytesIO(packed)).load()
        return job


def _folder_of(objective: Any) -> Path | None:
    while isinstance(objective, functools.partial):
        objective = objective.func
    name = getattr(objective, "__module__", None) or ""
    top = sys.modules.get(name.partition(".")[0])
    if file := getattr(top, "__file__", None):
        return Path(file).resolve().parents[1 if hasattr(top, "__path__") else 0]
    if top is None and (code := getattr(objective, "__code__", None)):
        return Path(code.co_filename).resolve().parent
    return Path.cwd()


def _missing_modules(unshared: Path | None) -> Iterator[ModuleType]:
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top in _OURS or type(module) is not ModuleType:
            continue
        file = vars(module).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py") or module.__name__ != name:
            continue
        if top == "__main__" or any(folder in file for folder in _INSTALLED):
            continue
        # A package elsewhere is likely installed for development, and so installed there too.
        loose = name == top and not hasattr(module, "__path__")
        if (
            unshared and (loose or Path(file).resolve().is_relative_to(unshared))
        ) or not _importable(top, file):
            yield module


def _importable(top: str, file: str) -> bool:
    """Whether importing `top` afresh would lead to this file."""
    editable = [finder for finder in sys.meta_path if "editable" in repr(finder).lower()]
    finders: list[Any] = [PathFinder, *editable]
    for finder in finders:
        if spec := finder.find_spec(top, None):
            places = spec.submodule_search_locations or [spec.origin or ""]
            return any(Path(file).resolve().is_relative_to(Path(p).resolve()) for p in places)
    return False


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    with _registering:
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in modules if module.__name__ not in registered]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
