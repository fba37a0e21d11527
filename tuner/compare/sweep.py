"""The `[sweep]` table: keys of other tables, and the values to tune afresh at."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

from tuner.errors import InputError, nearest
from tuner.findings import number
from tuner.space.labels import label
from tuner.studyfile.document import StudyFile

SWEPT_TABLES = ("problem", "noise", "forecast", "algorithm", "predictor")
HORIZONS = ("problem.rounds", "noise.rounds")
MAX_STUDIES = 500
MAX_LISTED = 6

Point = dict[str, Any]  # A point of the sweep has a value for each swept key.


@dataclass(frozen=True)
class Sweep:
    """The values of each key, such as "problem.rounds". With no key, its one point is empty."""

    values: dict[str, list[Any]]

    @classmethod
    def read(cls, file: StudyFile) -> Self:
        where, values = file.where("sweep"), {}
        for key, given in _dotted(file.table("sweep")):
            if key in values:
                raise InputError(f"{where} gives {key} twice. Remove one.")
            _check_key(key, file)
            values[key] = _checked_values(given, f"{where} {key}")
            if key in HORIZONS and not all(type(value) in (int, float) for value in values[key]):
                raise InputError(f"{where} {key} must list numbers, such as [250, 1000, 4000].")
        return cls(values)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    @property
    def points(self) -> list[Point]:
        """Every combination, with the horizon changing fastest."""
        keys = sorted(self.values, key=lambda key: key == self.horizon)
        combinations = product(*(self.values[key] for key in keys))
        return [dict(zip(keys, values, strict=True)) for values in combinations]

    @property
    def horizon(self) -> str | None:
        """The key that sets the number of rounds, if one is swept."""
        return next((key for key in self.values if key in HORIZONS), None)


def without(point: Point, key: str) -> Point:
    return {other: value for other, value in point.items() if other != key}


def value_text(value: Any) -> str:
    """Write a swept value in full, since two that differ must not read alike."""
    if type(value) in (int, float):
        short = number(value)
        return short if float(short.replace(",", "")) == value else repr(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def point_text(point: Point) -> str:
    """Write a point as in "rounds = 1,000, sigma = 0.5"."""
    return ", ".join(f"{short_key(key)} = {value_text(value)}" for key, value in point.items())


def short_key(key: str) -> str:
    return key.removeprefix("problem.")


def joined(items: Sequence[str], most: int = MAX_LISTED) -> str:
    """Write a list as in "a, b and c", or "a, b and 5 more" if it is longer than `most`."""
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten the keys, since TOML reads an unquoted `problem.rounds` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, Mapping) and not prefix and "." not in key:
            yield from _dotted(value, f"{key}.")
        else:
            yield prefix + key, value


def _check_key(key: str, file: StudyFile) -> None:
    section, _, rest = key.partition(".")
    if section in SWEPT_TABLES and rest and "." not in rest:
        file.table(section)  # Refuses a section that is not a table.
        return
    known = [f"{table}.{name}" for table in SWEPT_TABLES for name in file.table(table)]
    near = nearest(key if rest else f"problem.{key}", known)
    raise InputError(
        f"{file.where('sweep')} has the key {key!r}. {near}Name a table and one of its keys, as "
        f"in problem.switching_cost = [1.0, 10.0]. The tables are {', '.join(SWEPT_TABLES)}."
    )


def _checked_values(given: Any, where: str) -> list[Any]:
    values = label(given.tolist() if hasattr(given, "tolist") else given)
    if isinstance(given, range):
        values = list(given[: MAX_STUDIES + 1])
    if not isinstance(values, list) or not 1 <= len(values) <= MAX_STUDIES:
        raise InputError(f"{where} must be a list of 1 to {MAX_STUDIES} values, such as [1, 2, 4].")
    for at, value in enumerate(values):
        if value in values[:at]:
            raise InputError(f"{where} lists {value!r} twice. Remove one.")
    return values
