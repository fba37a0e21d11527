"""A study file as written. Its top-level keys are checked here, and its tables by their readers."""

import copy
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from tuner.errors import InputError
from tuner.studyfile.tables import Table, read_table, unknown_key

FORMAT = 1
DEFAULT_TRIALS = 60
MAX_BYTES = 16 << 20
SECTIONS = ("problem", "algorithm", "predictor", "noise", "forecast", "objective", "space", "sweep")
# A line added at the end of a file falls into [space]. Keys such as `seed` may belong there.
_NOT_PARAMETERS = (
    "direction",
    "trials",
    "objectives",
    "trial_timeout",
    "stop_early",
    "constraints",
)


class LooksKeys(Table):
    """Low-fidelity first trials, each of which sees only a part of the data."""

    count: int = Field(ge=0, description="how many settings get a cheap look")
    share: float = Field(gt=0, lt=1, description="the part of the data that each look sees")


class Head(Table):
    """The keys above the first table."""

    name: str | None = Field(None, description="the study's name (default: the file's)")
    trials: int | None = Field(
        None,
        ge=1,
        description=f"how many trials in all, earlier ones included (default: {DEFAULT_TRIALS})",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="the seed of the search and of generated data")
    direction: Literal["minimize", "maximize"] = Field(
        "minimize", description="which way is better"
    )
    sampler: str = Field("gp", description='"gp", "gp-pi", "botorch", "tpe", "sobol" or "random"')
    objectives: list[str] | dict[str, str] | None = Field(
        None, description="metrics to trade against each other, for a Pareto front"
    )
    limits: dict[str, Any] | None = Field(
        None, description="the most that other metrics may be, as in { violation = 5 }"
    )
    constraints: list[str] | str | None = Field(
        None, description='conditions that every setting must keep, as in ["a + b <= 1"]'
    )
    noisy: bool | None = Field(
        None, description="whether one setting can score differently twice (default: noticed)"
    )
    timeout: float | None = Field(None, gt=0, description="seconds after which no trial starts")
    target: float | None = Field(None, description="stop once a trial has this value or better")
    trial_timeout: float | None = Field(None, gt=0, description="seconds that one trial may take")
    workers: int | None = Field(None, ge=1, description="how many trials run at once")
    prune: bool = Field(False, description="end trials whose intermediate values are behind")
    stop_early: bool = Field(False, description="stop when no more gain is expected")
    looks: LooksKeys | None = Field(
        None,
        description="cheap first looks, as in { count = 32, share = 0.25 }; with a count of 0, "
        "none (default: only on a long trace)",
    )
    warm_start: str | list[str] | None = Field(
        None, description="earlier studies or MLflow experiments to learn from, by name"
    )
    device: str = Field("cpu", description='where rollouts run, such as "cuda"')
    format: int = Field(FORMAT, ge=1, description="the version of the study-file format")

    @property
    def budget(self) -> int | None:
        """The number of trials to hold in the end, or None if only time limits them."""
        return self.trials or (None if self.timeout else DEFAULT_TRIALS)


@dataclass(frozen=True)
class StudyFile:
    """The parsed content, with where it came from. `path` is None for a dict."""

    content: Mapping[str, Any]
    path: Path | None = None
    text: str | None = None

    @classmethod
    def of(cls, given: "str | os.PathLike[str] | Mapping[str, Any] | StudyFile") -> "StudyFile":
        """Take a path or a dict, and check its top-level keys."""
        if not isinstance(given, StudyFile):
            given = cls(given) if isinstance(given, Mapping) else cls.read(given)
        _ = given.head  # This names a misspelt table before it is found to be missing.
        return given

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "StudyFile":
        path = Path(path).expanduser()
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(
                    f"{path} is over {MAX_BYTES >> 20} MB, the limit for a study file. "
                    "Put data in a file of its own, and name that as the trace."
                )
            text = path.read_text(encoding="utf-8-sig")
            return cls(tomllib.loads(text), path, text)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the study file's path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
        except RecursionError:
            raise InputError(f"{path} nests lists or tables too deeply. Flatten them.") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is not valid TOML: {error}. Put text in straight quotes, write numbers "
                "as 0.5, and write paths with / or in 'single quotes'."
            ) from None

    @cached_property
    def head(self) -> Head:
        version = self.content.get("format", FORMAT)
        if version not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.place} has format = {version!r}, and this release reads up to {FORMAT}. "
                "Upgrade oco-tuner, or remove that line."
            )
        keys = {key: value for key, value in self.content.items() if key not in SECTIONS}
        for key in keys.keys() - Head.model_fields.keys():
            raise InputError(f"{self.place} {unknown_key(key, [*SECTIONS, *Head.model_fields])}")
        for key, value in self.table("space").items():
            if key in _NOT_PARAMETERS and key not in keys and not isinstance(value, Mapping):
                raise InputError(
                    f"{self.where('space')} holds {key}. Move that line above the first table. "
                    f"If it is a parameter, write {key} = {{ options = [...] }}."
                )
        return read_table(Head, keys, self.place)

    @property
    def name(self) -> str:
        return self.head.name or (self.path.stem if self.path else "study")

    @property
    def place(self) -> str:
        return str(self.path) if self.path else "The study"

    @property
    def folder(self) -> Path:
        """The folder that the paths in the file are relative to."""
        return self.path.parent if self.path else Path()

    @property
    def data_files(self) -> list[Path]:
        """The traces and forecast files that the study names, the swept ones included."""
        named: list[Any] = []
        for section, key in (("problem", "trace"), ("forecast", "file")):
            sweep = self.table("sweep")
            nested = sweep[section] if isinstance(sweep.get(section), Mapping) else {}
            for given in (
                self.table(section).get(key),
                sweep.get(f"{section}.{key}"),
                nested.get(key),
            ):
                named += given if isinstance(given, list) else [given]
        return [self.folder / Path(name).expanduser() for name in named if isinstance(name, str)]

    def where(self, section: str) -> str:
        """Name the place of a table, to begin an error message with."""
        return f"{self.place}: [{section}]"

    def table(self, section: str) -> dict[str, Any]:
        """Return the keys of a table, which are none if it is absent."""
        table = self.content.get(section, {})
        if not isinstance(table, Mapping):
            raise InputError(
                f"{self.place} gives {section} as a value, but it is a table. "
                f"Write [{section}] on a line of its own, with its keys below."
            )
        return dict(table)

    def refuse(self, *sections: str, because: str) -> None:
        """Refuse tables that this kind of study would ignore."""
        for section in sections:
            if section in self.content:
                raise InputError(f"{self.where(section)} has no use {because}. Remove it.")

    def with_values(self, changes: Mapping[str, Any]) -> "StudyFile":
        """Copy the file with keys such as "trials" or "problem.rounds" set. None removes a key."""
        content = dict(self.content)
        for dotted, value in changes.items():
            *sections, key = dotted.split(".")
            table = content
            for section in sections:
                table[section] = copy.copy(table.get(section, {}))
                table = table[section]
            if value is None:
                table.pop(key, None)
            else:
                table[key] = value
        return StudyFile(content, self.path) if changes else self

    @cached_property
    def source(self) -> str | None:
        """The file's text, or TOML for the content; None if that holds arrays or data frames."""
        import tomli_w

        try:
            return self.text or tomli_w.dumps(self.content)
        except TypeError:
            return None
