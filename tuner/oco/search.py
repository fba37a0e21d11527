"""A search space, derived from a study file's table and the classes' own declarations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from oco_core.errors import SettingError
from oco_core.hyper import ANY_NUMBER, Between, Hyper, Linear, Log, Options, Tunable, fill, hypers
from oco_core.kinds import Kinds
from oco_core.predictors import PREDICTORS, History, Predictor
from tuner.errors import InputError
from tuner.oco.problems import blaming
from tuner.space import Choice, Int, Real
from tuner.studyfile.document import Head, StudyFile
from tuner.studyfile.ranges import read_parameter
from tuner.studyfile.tables import unknown_key
from tuner.trial import Params

T = TypeVar("T", bound=Tunable)
Parameter = Real | Int | Choice


class Component(Generic[T]):
    """`[algorithm]` or `[predictor]`: its kinds, what is fixed and what is searched.

    Args:
        section: The table's name, which begins the name of each parameter.
        context: What the classes' defaults and ranges are functions of.
        usual: The kinds to search if the table names none.
        check: Raises SettingError for an instance that the problem cannot take.
        unsearched: Why the hyperparameters stay at their defaults, if they do.
        where: The place that errors name, if the user wrote the table somewhere else.

    Attributes:
        classes: The kinds in play, by the name shown in results. The first is the default.
        fixed: The values that the table fixes, by key.
        space: The searched parameters, by full name.
    """

    def __init__(
        self,
        file: StudyFile,
        section: str,
        kinds: Kinds[T],
        context: Any,
        usual: Sequence[str],
        check: Callable[[T], object] = lambda instance: None,
        unsearched: str = "",
        where: str | None = None,
    ) -> None:
        self.section, self.context, self.kinds = section, context, kinds
        self._where = where or file.where(section)
        table = file.table(section)
        with blaming(self._where):
            self.classes = self._read_kinds(table.pop("kind", list(usual)), file.folder)
            self.fixed: Params = {}
            self._stated: dict[str, Parameter] = {}
            for key, given in table.items():
                self._read_key(key, given)
            for key in self._stated if unsearched else ():
                raise InputError(f"{self._where} {key} cannot be searched {unsearched}. Fix it.")
            for kind in self.classes:
                check(self.build({self.name("kind"): kind}))
            self.space = self._space([] if unsearched else self.keys)

    def name(self, key: str) -> str:
        return f"{self.section}.{key}"

    @property
    def keys(self) -> list[str]:
        """Every key that some kind in play takes."""
        return list(dict.fromkeys(key for cls in self.classes.values() for key in hypers(cls)))

    def values(self, params: Mapping[str, Any]) -> tuple[str, Params]:
        """The kind and all its hyperparameters: from `params`, else fixed, else the default.

        `params` may name a kind that is not in play, to which the table then does not apply.
        """
        kind = params.get(self.name("kind"), next(iter(self.classes)))
        cls, own = self._class(kind), kind in self.classes
        given = {key: value for key, value in self.fixed.items() if own and key in hypers(cls)}
        given |= {key: params[self.name(key)] for key in hypers(cls) if self.name(key) in params}
        for key, parameter in self._stated.items():
            if own and key in hypers(cls) and key not in given:
                given[key] = _start(parameter, fill(cls, self.context, **given)[key])
        return kind, fill(cls, self.context, **given)

    def build(self, params: Mapping[str, Any]) -> T:
        """The instance for a setting."""
        kind, values = self.values(params)
        return self._class(kind)(**values)

    def setting(self, params: Mapping[str, Any]) -> Params:
        """`values`, by full name."""
        kind, values = self.values(params)
        return {self.name(key): value for key, value in {"kind": kind, **values}.items()}

    def given(self, context: Any) -> Self:
        """The same table, with its defaults taken from another context."""
        part = copy(self)
        part.context = context
        return part

    @property
    def users_files(self) -> list[Path]:
        """The files of the user's own classes."""
        kinds = (cls.kind for cls in self.classes.values())
        return [Path(kind.rpartition(":")[0]) for kind in kinds if ":" in kind]

    def _class(self, kind: str) -> type[T]:
        return self.classes.get(kind) or self.kinds.find(kind)

    def _read_kinds(self, given: Any, folder: Path) -> dict[str, type[T]]:
        names = [given] if isinstance(given, str) else given
        if not (isinstance(names, list) and names and all(isinstance(n, str) for n in names)):
            raise InputError(
                f"{self._where} has kind = {given!r}. Give a name or a list of names, from "
                f"{', '.join(self.kinds)}."
            )
        classes = [self.kinds.find(name, folder) for name in names]
        return {n if ":" in n else cls.kind: cls for n, cls in zip(names, classes, strict=True)}

    def _declarations(self, key: str) -> dict[str, Hyper]:
        return {kind: hypers(cls)[key] for kind, cls in self.classes.items() if key in hypers(cls)}

    def _read_key(self, key: str, given: Any) -> None:
        declared = self._declarations(key)
        is_table = self._where.endswith(f"[{self.section}]")
        if not declared and is_table and key in Head.model_fields:
            raise InputError(f"{self._where} holds {key}. Move that line above the first table.")
        if not declared:
            kinds = " or ".join(self.classes)
            raise InputError(
                f"{self._where}, for {kinds}, {unknown_key(key, ['kind', *self.keys])}"
            )
        first = next(iter(declared.values()))
        where = f"{self._where} {key}"
        if isinstance(given, Mapping) and "when" in given:
            raise InputError(f"{where} has a condition, but applies to its kinds. Remove `when`.")
        log = not isinstance(first.search, Linear)
        parameter = read_parameter(given, where, whole=not first.real, log=log)
        if parameter is None:
            given = self.fixed[key] = _typed(first, given)
        elif isinstance(parameter, Choice):
            options = [_typed(first, option) for option in parameter.options]
            parameter = self._stated[key] = replace(parameter, options=options)
        else:
            self._stated[key] = parameter
        for kind, declaration in declared.items():
            for value in [given] if parameter is None else _extremes(parameter):
                if not declaration.valid.holds(value):
                    raise InputError(
                        f"{where} {'is' if parameter is None else 'includes'} {value!r}, but for "
                        f"{kind} it must be {declaration.valid}."
                    )

    def _space(self, keys: list[str]) -> dict[str, Parameter]:
        kinds = list(self.classes)
        defaults = {kind: self.values({self.name("kind"): kind})[1] for kind in kinds}
        space: dict[str, Parameter] = {}
        if len(kinds) > 1:
            space[self.name("kind")] = Choice(kinds, default=kinds[0])
        for key in keys:
            if key in self.fixed:
                continue
            declared = self._declarations(key)
            parameter, users = self._stated.get(key), list(declared)
            if parameter is None:
                ranges = {k: declared[k].range(self.context, defaults[k][key]) for k in declared}
                users = [kind for kind in declared if ranges[kind] is not None]
                if not users:
                    continue
                parameter = self._hull(
                    key, [ranges[kind] for kind in users], [defaults[kind][key] for kind in users]
                )
            when = None if len(users) == len(kinds) else {self.name("kind"): users}
            space[self.name(key)] = replace(parameter, default=defaults[users[0]][key], when=when)
        return space

    def _hull(self, key: str, ranges: list[Any], defaults: list[Any]) -> Parameter:
        """The least parameter that covers the kinds' ranges and their defaults."""
        declared = self._declarations(key)
        parameter: Parameter
        if all(isinstance(search, Options) for search in ranges):
            options = (*(value for search in ranges for value in search.values), *defaults)
            parameter = Choice(list(dict.fromkeys(options)))
        else:
            ends = [*defaults, *(end for search in ranges for end in _ends(search))]
            log = min(ends) > 0 and any(isinstance(search, Log) for search in ranges)
            if all(declaration.real for declaration in declared.values()):
                parameter = Real(float(min(ends)), float(max(ends)), log=log)
            else:
                parameter = Int(round(min(ends)), round(max(ends)), log=log)
        for kind, declaration in declared.items():
            if not all(map(declaration.valid.holds, _extremes(parameter))):
                raise InputError(
                    f"{self._where}: the usual range of {key} does not suit {kind}, where it must "
                    f"be {declaration.valid}. Give a range, as in {key} = {{ low = , high = }}."
                )
        return parameter


def read_predictors(
    file: StudyFile, history: History, usual: Sequence[str], unsearched: str = ""
) -> Component[Predictor]:
    """Read `[predictor]`, for a signal whose tuning data is `history`."""

    def check(predictor: Predictor) -> None:
        if predictor.outside == "supplied" and history.outside is None:
            raise SettingError(
                f"the predictor {predictor.kind!r} works on forecasts from elsewhere, and the "
                "study has none. Add a [forecast] or a [noise] table."
            )

    return Component(file, "predictor", PREDICTORS, history, usual, check, unsearched)


def code_hash(files: Iterable[Path]) -> str | None:
    """A hash of the user's own source files; None if there are none."""
    sources = [file.read_text(encoding="utf-8", errors="replace") for file in files]
    return sha256(repr(sources).encode()).hexdigest()[:12] if sources else None


def _typed(declaration: Hyper, value: Any) -> Any:
    """2 as 2.0 for a real, and 2.0 as 2 for a whole number."""
    if not isinstance(declaration.valid, Between) or type(value) not in (int, float):
        return value
    if not ANY_NUMBER.holds(value):
        return value
    if declaration.real:
        return float(value)
    return int(value) if float(value).is_integer() else value


def _ends(search: Linear | Log | Options) -> tuple[Any, ...]:
    return search.values if isinstance(search, Options) else (search.low, search.high)


def _extremes(parameter: Parameter) -> Sequence[Any]:
    if isinstance(parameter, Choice):
        return parameter.options
    return parameter.check(parameter.low), parameter.check(parameter.high)


def _start(parameter: Parameter, default: Any) -> Any:
    """The value to try first in a user's range: theirs, or the nearest to the class's own."""
    if parameter.default is not None:
        return parameter.usual()
    if isinstance(parameter, Choice):
        return default if default in parameter.options else parameter.options[0]
    return parameter.check(min(max(default, parameter.low), parameter.high))
