"""Hyperparameters, each declared on its field with a default, valid values and a search range."""

import dataclasses
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from oco_core.errors import SettingError
from oco_core.subclasses import is_batched


@dataclass(frozen=True)
class Between:
    """An interval of valid finite numbers. `above` excludes `low`, and `below` excludes `high`."""

    low: float = -math.inf
    high: float = math.inf
    above: bool = False
    below: bool = False
    whole: bool = False

    def holds(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return self.holds(value.min().item()) and self.holds(value.max().item())
        if isinstance(value, bool) or not isinstance(value, Integral if self.whole else Real):
            return False
        number: Any = value
        return bool(
            abs(number) <= sys.float_info.max  # This also refuses a huge integer.
            and (number > self.low if self.above else number >= self.low)
            and (number < self.high if self.below else number <= self.high)
        )

    def __str__(self) -> str:
        ends = []
        if self.low > -math.inf:
            ends.append(f"{'above' if self.above else 'at least'} {self.low:.10g}")
        if self.high < math.inf:
            ends.append(f"{'below' if self.below else 'at most'} {self.high:.10g}")
        return " ".join(
            ["a whole number" if self.whole else "a number", " and ".join(ends)]
        ).strip()


@dataclass(frozen=True, init=False)
class Options:
    """A list of values: the valid ones if given as `valid`, or those to try if as `search`."""

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        object.__setattr__(self, "values", values)

    def holds(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return "one of " + ", ".join(map(repr, self.values))


@dataclass(frozen=True)
class Vector:
    """The valid values of an action: one number, one for each coordinate, or None."""

    def holds(self, value: Any) -> bool:
        entries = value if isinstance(value, list | tuple) else [value]
        return value is None or all(map(ANY_NUMBER.holds, entries))

    def __str__(self) -> str:
        return "a number, or one for each coordinate"


ANY_NUMBER = Between()
POSITIVE = Between(0, above=True)
NON_NEGATIVE = Between(0)
UNIT = Between(0, 1)


@dataclass(frozen=True)
class Linear:
    """A search range that includes both ends. It holds whole numbers if `valid` requires them."""

    low: float
    high: float


@dataclass(frozen=True)
class Log:
    """A search range on a logarithmic scale."""

    low: float
    high: float


@dataclass(frozen=True)
class Times:
    """A logarithmic search range, as multiples of the default."""

    low: float = 0.01
    high: float = 100.0


Search = Linear | Log | Times | Options


@dataclass(frozen=True)
class Hyper:
    """One hyperparameter's declaration. `default` and `search` may be functions of the context."""

    default: Any
    valid: Between | Options | Vector
    search: Search | Callable[..., Search | None] | None
    doc: str

    @property
    def real(self) -> bool:
        """Whether it is a real number, which may differ between the lanes of one rollout."""
        return isinstance(self.valid, Between) and not self.valid.whole

    def range(self, context: Any, default: Any) -> Linear | Log | Options | None:
        """The range to search in this context, or None if the default is to be kept."""
        search = self.search(context) if callable(self.search) else self.search
        if isinstance(search, Times):
            high = self.valid.high if isinstance(self.valid, Between) else math.inf
            return Log(default * search.low, min(default * search.high, high))
        return search


def hyper(
    default: Any,
    *,
    valid: Between | Options | Vector = ANY_NUMBER,
    search: Search | Callable[..., Search | None] | None = None,
    doc: str = "",
) -> Any:
    """Declare a hyperparameter. `valid` is enforced, while `search` only suggests a range.

    The context is the problem for an algorithm, and a `History` for a predictor. A `default` that
    is a function takes it, and then any earlier fields by name, as in `lambda setting, step:
    step**-0.5`.
    """
    return dataclasses.field(
        default=None if callable(default) else default,
        metadata={"hyper": Hyper(default, valid, search, doc)},
    )


def inherited(base: type, name: str, default: Any) -> Any:
    """Declare a hyperparameter of a base class again, with another default."""
    own = hypers(base)[name]
    return hyper(default, valid=own.valid, search=own.search, doc=own.doc)


@dataclass(frozen=True, kw_only=True)
class Tunable:
    """A frozen dataclass whose `hyper` fields are checked when it is made."""

    kind: ClassVar[str]
    """Its name in study files and saved controllers."""

    def __post_init__(self) -> None:
        for name, declared in hypers(type(self)).items():
            value = getattr(self, name)
            if value is None and callable(declared.default):
                raise SettingError(
                    f"{type(self).__name__} needs {name}, whose default depends on the problem. "
                    f"Give it, or call oco_core.hyper.build({type(self).__name__}, context)."
                )
            if not declared.valid.holds(value):
                raise SettingError(f"{name} = {value!r} cannot work: it must be {declared.valid}.")
            if isinstance(value, Tensor) and value.dim() and not is_batched(type(self)):
                raise SettingError(
                    f"{type(self).__name__} was given a tensor for {name}. Give a plain number, or "
                    "set `batched = True` in a class that is written for one value a lane."
                )


T = TypeVar("T", bound=Tunable)


def hypers(cls: type[Tunable]) -> dict[str, Hyper]:
    """The hyperparameters that a class declares, in order."""
    return _declared(cls)  # type: ignore[arg-type]  # (a class is hashable)


@cache
def _declared(cls: type[Tunable]) -> dict[str, Hyper]:
    return {f.name: f.metadata["hyper"] for f in dataclasses.fields(cls) if "hyper" in f.metadata}


def fill(cls: type[Tunable], context: Any, **values: Any) -> dict[str, Any]:
    """Every hyperparameter's value: as given, or else its default in this context."""
    filled = dict(values)
    for name, declared in hypers(cls).items():
        if name in filled:
            continue
        if callable(declared.default):
            needs = list(inspect.signature(declared.default).parameters)[1:]
            earlier = {key: filled[key] for key in needs if key in filled}
            filled[name] = declared.default(context, **earlier)
        else:
            filled[name] = declared.default
    return filled


def build(cls: type[T], context: Any, **values: Any) -> T:
    """An instance with the given values, and this context's defaults for the rest."""
    return cls(**fill(cls, context, **values))


def structure(instance: Tunable) -> tuple[Any, ...]:
    """What instances must share to be stacked. Only a batched class's real fields may differ."""
    declared, batched = hypers(type(instance)), is_batched(type(instance))
    fixed = (getattr(instance, name) for name in declared if not (batched and declared[name].real))
    return (type(instance), *fixed)


def stack(instances: Sequence[T], device: torch.device | str | None = None) -> T:
    """Merge instances of one `structure` into one whose differing fields are (lanes,) tensors."""
    first = instances[0]
    if any(structure(other) != structure(first) for other in instances):
        raise SettingError("only the real hyperparameters of one batched class can be stacked.")
    columns = {name: [getattr(one, name) for one in instances] for name in hypers(type(first))}
    differing: dict[str, Any] = {
        name: torch.tensor(column, dtype=torch.float64, device=device)
        for name, column in columns.items()
        if len(set(column)) > 1
    }
    return dataclasses.replace(first, **differing)


def lanewise(value: Any, like: Tensor) -> Any:
    """Reshape a stacked hyperparameter so that it broadcasts along `like`'s first dimension."""
    if isinstance(value, Tensor) and value.dim() == 1:
        return value.view(-1, *[1] * (like.dim() - 1))
    return value
